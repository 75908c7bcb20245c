package handlers

import (
	"net/http"

	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/timing"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const retryAfterSeconds = "1"

// toHTTPHandler adapts an endpoint's handler to net/http. If the handler returns an error, the adapter
// sends it to the client as a JSON error reply.
func (s *Server) toHTTPHandler(h endpoint.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		timing.SetRouteLabels(w, r)
		err := h(w, r)
		if err == nil {
			return
		}
		s.env.LogIfInternalError(r, err)
		failure := endpoint.ErrorDocument(err)
		if failure.Retryable {
			w.Header().Set("Retry-After", retryAfterSeconds)
		}
		if failure.Code == apierr.Unauthorized || failure.Code == apierr.Forbidden {
			shortenReadDeadline(w, r)
		}
		if r.ProtoMajor == 1 && r.ContentLength > maxUnreadBytes {
			w.Header().Set("Connection", "close")
			defer flushAndDiscardBody(w, r)
			// The body's length is unknown. net/http closes the connection by itself if much of it
			// is unread.
		} else if r.ProtoMajor == 1 && r.ContentLength < 0 {
			defer flushAndDiscardBody(w, r)
		}
		if err := endpoint.WriteDocument(w, r, failure.Code.Status(), openapi.ErrorReply{Error: failure}); err != nil {
			s.env.LogAndAbort(r, err)
		}
	}
}
