package handlers

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/handlers/internal/timing"
)

// Server is a broker's http.Handler. The http.Server around it should set
// ReadHeaderTimeout and IdleTimeout only: each request sets its own deadlines.
type Server struct {
	broker *cluster.Broker
	config Config

	peers, clients http.Handler

	// Slow readers draw on a budget of their own, so they cannot stop writers.
	requestBudget, replyBudget *memory.Budget
	rotation                   rotation
	inProgress                 atomic.Int64 // requests, but for health checks
	timer                      *timing.Timer

	draining context.Context
	drain    context.CancelFunc
}

// New returns the handler for all of a broker's routes. Those under /internal/
// go to its PeerHandler, outside every check and budget for clients.
func New(b *cluster.Broker, c Config) *Server {
	c = c.withDefaults()
	s := &Server{
		broker:        b,
		config:        c,
		timer:         timing.New(),
		peers:         b.PeerHandler(),
		requestBudget: memory.NewBudget(c.Limits.InFlightBytes, c.Limits.RequestBytes),
		replyBudget:   memory.NewBudget(c.Limits.InFlightBytes, c.Limits.RequestBytes),
	}
	s.draining, s.drain = context.WithCancel(context.Background())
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
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(senderStall))
	}
	w.Header()["X-Content-Type-Options"] = noSniff
	s.clients.ServeHTTP(w, r)
}

// Drain ends the requests that would keep http.Server.Shutdown waiting, now
// and from now on: a waiting fetch answers with what it has, an event stream
// closes so that its client reconnects, and an unfinished NDJSON stream aborts.
func (s *Server) Drain() { s.drain() }

// untilDrained returns a context that also ends with Drain.
func (s *Server) untilDrained(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if s.draining.Err() != nil {
		cancel() // at once, which AfterFunc would not
	}
	forget := context.AfterFunc(s.draining, cancel)
	return ctx, func() {
		forget()
		cancel()
	}
}
