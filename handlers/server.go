package handlers

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/handlers/internal/timing"
)

// Server is a broker's http.Handler. The http.Server around it should set
// ReadHeaderTimeout and IdleTimeout only: each request sets its own deadlines.
type Server struct {
	config Config
	env    *endpoint.Env
	stop   context.CancelFunc // Cancels env.Stopping.

	peers, clients http.Handler

	inProgress atomic.Int64 // The number of client requests in progress, not counting health checks.
	timer      *timing.Timer
}

// New returns the handler for all of a broker's routes. Those under /internal/
// go to its PeerHandler, outside every check and budget for clients.
func New(b *cluster.Broker, c Config) *Server {
	c = c.withDefaults()
	stopping, stop := context.WithCancel(context.Background())
	env := &endpoint.Env{
		Broker:        b,
		Limits:        c.Limits,
		Tokens:        c.Tokens,
		Logger:        c.Logger,
		RequestBudget: memory.NewBudget(c.Limits.InFlightBytes, c.Limits.RequestBytes),
		ReplyBudget:   memory.NewBudget(c.Limits.InFlightBytes, c.Limits.RequestBytes),
		Stopping:      stopping,
	}
	s := &Server{config: c, env: env, stop: stop, peers: b.PeerHandler(), timer: timing.New()}
	s.clients = s.timer.Around(s.guard(s.admit(s.routes())))
	return s
}

var noSniff = []string{"nosniff"}

// ServeHTTP implements http.Handler.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/internal/") {
		s.peers.ServeHTTP(w, r)
		return
	}
	if r.ContentLength != 0 {
		// The server waits for a body even if the handler answers without it.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(endpoint.ReadStallTimeout))
	}
	w.Header()["X-Content-Type-Options"] = noSniff
	s.clients.ServeHTTP(w, r)
}

// Drain ends the requests that would keep http.Server.Shutdown waiting, now
// and from now on: a waiting fetch answers with what it has, an event stream
// closes so that its client reconnects, and an unfinished NDJSON stream aborts.
func (s *Server) Drain() { s.stop() }
