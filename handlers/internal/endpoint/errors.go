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

// ErrorDocument returns the error as clients receive it.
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

// LogAndAbort logs err and breaks off a reply that has already begun, so that the client cannot
// mistake it for a complete one. It panics with http.ErrAbortHandler.
func (e *Env) LogAndAbort(r *http.Request, err error) {
	e.LogIfInternalError(r, err)
	panic(http.ErrAbortHandler)
}

// LogIfInternalError logs err if it is an internal error (status 500) and the client is still
// connected. Other errors are temporary or are the client's fault.
func (e *Env) LogIfInternalError(r *http.Request, err error) {
	code := apierr.From(err).Code
	if code.Status() == http.StatusInternalServerError && r.Context().Err() == nil && !errors.Is(err, ErrClientGone) {
		e.Logger.Error("request failed", "method", r.Method, "path", r.URL.Path, "code", code, "error", err)
	}
}
