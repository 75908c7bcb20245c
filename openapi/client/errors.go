package client

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// ErrUncertain matches the error of a produce that may have stored some or all
// of its records. After any other error, none were stored.
var ErrUncertain = errors.New("records may have been stored")

// Error is a broker's refusal.
type Error openapi.Error

func (e *Error) Error() string { return e.Message }

// Unwrap gives apierr.Is and apierr.From the code.
func (e *Error) Unwrap() error { return &apierr.Error{Code: e.Code, Message: e.Message} }

// uncertainError is its cause, and matches ErrUncertain as well.
type uncertainError struct{ error }

func (e uncertainError) Unwrap() []error { return []error{e.error, ErrUncertain} }

// foreignError is an error status from something other than a broker, such as
// a proxy in front of one.
type foreignError struct {
	url    string
	status int
}

func (e *foreignError) Error() string {
	text := fmt.Sprintf("%s answered %d %s, which is no broker's reply", e.url, e.status, http.StatusText(e.status))
	if e.status == http.StatusBadRequest && strings.HasPrefix(e.url, "http:") {
		text += "; a broker with TLS needs an https URL"
	}
	return text
}

// readError turns a reply with an error status into an error.
func readError(resp *http.Response) error {
	const maxErrorBytes = 1 << 20
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
	if err != nil {
		return err
	}
	var reply openapi.ErrorReply
	if json.Unmarshal(body, &reply, decoding) != nil || reply.Error.Code == "" {
		return &foreignError{url: resp.Request.URL.Redacted(), status: resp.StatusCode}
	}
	return (*Error)(&reply.Error)
}

// unsent reports whether the request never left this machine.
func unsent(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return ok && op.Op == "dial" || distrusted || errors.Is(err, http.ErrSchemeMismatch)
}

// passing reports whether the same request may yet succeed.
func passing(err error) bool {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Retryable
	}
	if foreign, ok := errors.AsType[*foreignError](err); ok {
		return foreign.status >= http.StatusInternalServerError || foreign.status == http.StatusTooManyRequests
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, errCutShort)
}

// mayHaveWritten reports whether a failed request may have reached a log.
func mayHaveWritten(err error) bool {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return slices.ContainsFunc(refusal.Partitions, func(p openapi.PartitionOutcome) bool {
			return p.Outcome != openapi.OutcomeRejected
		})
	}
	if foreign, ok := errors.AsType[*foreignError](err); ok {
		return foreign.status >= http.StatusInternalServerError
	}
	return !unsent(err)
}
