package serve

import (
	"net/http"

	"github.com/millrace-mq/millrace/cluster"
)

// startingHandler answers brokers that want to join while this one is still starting. All other
// requests wait for the start, as they would if the port were bound but not yet served.
type startingHandler struct {
	join http.Handler
	// api is set before started is closed.
	api     http.Handler
	started chan struct{}
}

func (h *startingHandler) finish(api http.Handler) {
	h.api = api
	close(h.started)
}

func (h *startingHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == cluster.JoinPath {
		h.join.ServeHTTP(w, r)
		return
	}
	select {
	case <-h.started:
		h.api.ServeHTTP(w, r)
	case <-r.Context().Done():
		panic(http.ErrAbortHandler) // Returning would answer 200.
	}
}
