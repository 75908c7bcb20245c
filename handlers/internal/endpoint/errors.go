package endpoint

import (
	"errors"
	"net/http"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// ErrClientGone means that a reply could not be written, because the client
// disconnected or stopped reading.
var ErrClientGone = errors.New("the client stopped reading")

// DetailedError is an error that fills in more fields of the error reply than
// the code and the message.
type DetailedError interface {
	error
	AddDetails(document *openapi.Error)
}

func ErrorDocument(err error) openapi.Error {
	cause := apierr.From(err)
	failure := openapi.Error{Code: cause.Code, Message: cause.Message, Retryable: cause.Code.Retryable()}
	if cause.Range != nil {
		failure.StartOffset, failure.EndOffset = &cause.Range.Start, &cause.Range.End
	}
	if detailed, ok := errors.AsType[DetailedError](err); ok {
		detailed.AddDetails(&failure)
	}
	return failure
}

// Abort breaks off a reply that has begun, so that it does not look complete.
// It does not return.
func (e *Env) Abort(r *http.Request, err error) {
	e.LogFailure(r, err)
	panic(http.ErrAbortHandler)
}

// LogFailure logs the failures that are neither passing nor the client's doing.
func (e *Env) LogFailure(r *http.Request, err error) {
	code := apierr.From(err).Code
	if code.Status() == http.StatusInternalServerError && r.Context().Err() == nil && !errors.Is(err, ErrClientGone) {
		e.Logger.Error("request failed", "method", r.Method, "path", r.URL.Path, "code", code, "error", err)
	}
}
