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
	// dismissalGrace is how long a client that was turned away may go on sending.
	dismissalGrace = 2 * time.Second
	// maxUnreadBytes is how much of a body net/http reads for a handler that did not.
	maxUnreadBytes = 256 << 10
)

// admit bounds the requests in progress. Health checks are not counted, so that
// a broker that is merely busy is not taken for dead.
func (s *Server) admit(next http.Handler) http.Handler {
	limit := int64(s.config.Limits.Requests)
	refuse := s.handle(func(w http.ResponseWriter, r *http.Request) error {
		dismiss(w, r)
		err := apierr.New(apierr.Overloaded, "the broker is at its limit of %d requests in progress; try again shortly", limit)
		if fetch.ReplyType(r, endpoint.QueryOf(r)) == endpoint.TypeEvents {
			return fetch.RefuseEvents(w, r, err)
		}
		return err
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/healthz" || r.URL.Path == "/readyz" {
			dismiss(w, r)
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

// dismiss keeps a body that will not be read from holding its connection.
func dismiss(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(dismissalGrace)) // it fails only on a closed connection
	}
}

// linger sends a refusal on its way and then takes the rest of the body. Closing
// on a client that is still sending would show it a reset in place of the reply.
func linger(w http.ResponseWriter, r *http.Request) {
	if http.NewResponseController(w).Flush() == nil {
		_, _ = io.Copy(io.Discard, r.Body) // it ends at the request's read deadline, if not before
	}
}
