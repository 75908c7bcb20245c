package handlers

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/handlers/internal/reply"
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

// New returns the handler for all of a broker's routes. Requests under /internal/ come from
// other brokers. They go to the broker's PeerHandler and skip the checks and limits that apply
// to clients.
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
	s.clients = s.timer.Middleware(s.checkHostAndOrigin(s.limitRequests(s.newRouter())))
	return s
}

// GatherWrites lets server send a large reply with fewer system calls. It sets server.ConnContext, and
// returns the listener to serve instead of the given one.
func GatherWrites(server *http.Server, listener net.Listener) net.Listener {
	return reply.GatherWrites(server, listener)
}

var noSniff = []string{"nosniff"}

// ServeHTTP implements http.Handler.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/internal/") {
		s.peers.ServeHTTP(w, r)
		return
	}
	if r.ContentLength != 0 {
		// net/http reads the body even if the handler answers without it, so every body needs
		// a deadline.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(endpoint.ReadStallTimeout))
	}
	w.Header()["X-Content-Type-Options"] = noSniff
	s.clients.ServeHTTP(w, r)
}

// Drain ends the current and future requests that would keep http.Server.Shutdown waiting. A
// waiting fetch answers with the records it has, an event stream closes so that its client
// reconnects, and an unfinished NDJSON stream is aborted.
func (s *Server) Drain() { s.stop() }
