package handlers

import (
	"errors"
	"net/http"

	"github.com/millrace-mq/millrace/handlers/internal/timing"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const retryAfterSeconds = "1"

// handler either answers a request or, having sent nothing, returns an error.
type handler func(w http.ResponseWriter, r *http.Request) error

// handle answers for a handler that returns an error.
func (s *Server) handle(h handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		timing.Routed(w, r)
		err := h(w, r)
		if err == nil {
			return
		}
		s.logFailure(r, err)
		failure := errorDocument(err)
		if failure.Retryable {
			w.Header().Set("Retry-After", retryAfterSeconds)
		}
		if failure.Code == apierr.Unauthorized || failure.Code == apierr.Forbidden {
			dismiss(w, r)
		}
		if r.ProtoMajor == 1 && r.ContentLength > maxUnreadBytes {
			w.Header().Set("Connection", "close")
			defer linger(w, r)
		} else if r.ProtoMajor == 1 && r.ContentLength < 0 { // net/http closes the connection if much of it is left
			defer linger(w, r)
		}
		if err := writeDocument(w, r, failure.Code.Status(), openapi.ErrorReply{Error: failure}); err != nil {
			s.abort(r, err)
		}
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
