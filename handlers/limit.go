package handlers

import (
	"io"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/fetch"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// unreadBodyTimeout is how long a client may keep sending a body that the server is not
	// going to use.
	unreadBodyTimeout = 2 * time.Second
	// maxUnreadBytes is how much of an unread body net/http discards in order to reuse the
	// connection. If more is left, it closes the connection.
	maxUnreadBytes = 256 << 10
)

// limitRequests refuses requests while the limit on requests in progress is reached. Health
// checks are exempt, so that a busy broker is not mistaken for a dead one.
func (s *Server) limitRequests(next http.Handler) http.Handler {
	limit := int64(s.config.Limits.Requests)
	refuse := s.toHTTPHandler(func(w http.ResponseWriter, r *http.Request) error {
		shortenReadDeadline(w, r)
		err := apierr.New(apierr.Overloaded, "the broker is at its limit of %d requests in progress; try again shortly", limit)
		if fetch.ReplyType(r, endpoint.QueryOf(r)) == endpoint.TypeEvents {
			return fetch.EmptyStreamIfRetryable(w, r, err)
		}
		return err
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/healthz" || r.URL.Path == "/readyz" {
			shortenReadDeadline(w, r)
			next.ServeHTTP(w, r)
			return
		}
		defer s.inProgress.Add(-1)
		if s.inProgress.Add(1) > limit {
			refuse(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// shortenReadDeadline is called for a request whose body will not be used. It stops a client
// from keeping the connection open by sending that body slowly.
func shortenReadDeadline(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		// This fails only on a closed connection.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(unreadBodyTimeout))
	}
}

// flushAndDiscardBody sends the error reply and then reads the rest of the request body. If
// the server closed the connection while the client was still sending, the client would see a
// connection reset instead of the reply.
func flushAndDiscardBody(w http.ResponseWriter, r *http.Request) {
	if http.NewResponseController(w).Flush() == nil {
		_, _ = io.Copy(io.Discard, r.Body) // The request's read deadline limits how long this takes.
	}
}
