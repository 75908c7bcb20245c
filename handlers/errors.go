package handlers

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	retryAfterSeconds = "1"
	// The rest of a refused body is read for at most lingerTime, and up to
	// lingerBodies times the size limit.
	lingerTime, lingerBodies = 5 * time.Second, 4
)

// handler either answers a request or, having sent nothing, returns an error.
type handler func(w http.ResponseWriter, r *http.Request) error

// handle answers for a handler that returns an error.
func (s *Server) handle(h handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err := h(w, r)
		if err == nil {
			return
		}
		s.logFailure(r, err)
		failure := errorDocument(err)
		if failure.Retryable {
			w.Header().Set("Retry-After", retryAfterSeconds)
		}
		if r.ProtoMajor == 1 && r.ContentLength > maxUnreadBytes {
			w.Header().Set("Connection", "close")
			defer linger(w, r)
		}
		if err := writeDocument(w, r, failure.Code.Status(), openapi.ErrorReply{Error: failure}); err != nil {
			s.abort(r, err)
		}
		s.linger(w, r, failure.Code)
	}
}

// linger sends a refusal off and discards the rest of the request's body. Many
// HTTP/1 clients read nothing until they have sent everything, and would see a
// broken connection in place of the cause.
func (s *Server) linger(w http.ResponseWriter, r *http.Request, code apierr.Code) {
	turnedAway := code == apierr.Unauthorized || code == apierr.Forbidden || code == apierr.Overloaded || code == apierr.Timeout
	if turnedAway || r.ProtoMajor != 1 || r.ContentLength == 0 {
		return
	}
	conn := http.NewResponseController(w)
	if conn.SetReadDeadline(time.Now().Add(lingerTime)) == nil && conn.Flush() == nil {
		_, _ = io.CopyN(io.Discard, r.Body, lingerBodies*s.config.Limits.RequestBytes)
	}
}

// abort breaks off a reply that has begun, so that it does not look complete.
// It does not return.
func (s *Server) abort(r *http.Request, err error) {
	s.logFailure(r, err)
	panic(http.ErrAbortHandler)
}

// logFailure logs the failures that are neither passing nor the client's doing.
func (s *Server) logFailure(r *http.Request, err error) {
	code := apierr.From(err).Code
	if code.Status() == http.StatusInternalServerError && r.Context().Err() == nil && !errors.Is(err, errClientGone) {
		s.config.Logger.Error("request failed", "method", r.Method, "path", r.URL.Path, "code", code, "error", err)
	}
}

func errorDocument(err error) openapi.Error {
	cause := apierr.From(err)
	failure := openapi.Error{Code: cause.Code, Message: cause.Message, Retryable: cause.Code.Retryable()}
	if cause.Range != nil {
		failure.StartOffset, failure.EndOffset = &cause.Range.Start, &cause.Range.End
	}
	if produce, ok := errors.AsType[*produceError](err); ok {
		failure.Partitions = produce.outcomes
	}
	if stale, ok := errors.AsType[*staleAckError](err); ok {
		failure.Rejected = stale.rejected
	}
	return failure
}
