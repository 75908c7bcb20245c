// Package endpoint has what every endpoint of the HTTP API needs: the server's
// shared state and limits, reading the path and the request document, checking
// the caller's rights, and writing documents and errors.
package endpoint

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
)

// Handler answers a request, or returns an error without having sent anything.
// The router turns that error into the reply.
type Handler func(w http.ResponseWriter, r *http.Request) error

// Env is what the endpoints of one server share. Its fields do not change once
// the server has been created.
type Env struct {
	Broker *cluster.Broker
	Limits Limits
	// Tokens is nil if the server asks for no tokens.
	Tokens *access.Keyring
	Logger *slog.Logger
	// RequestBudget bounds the memory of request bodies, and ReplyBudget that of
	// replies. They are separate so that slow consumers cannot block producers.
	RequestBudget, ReplyBudget *memory.Budget
	// Stopping is done once the server has begun to shut down. Requests that wait
	// or stream must end then.
	Stopping context.Context
}

// UntilStopping returns a context that ends when ctx does or when the server begins to shut
// down.
func (e *Env) UntilStopping(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if e.Stopping.Err() != nil {
		cancel() // AfterFunc would cancel it only later, in another goroutine.
	}
	forget := context.AfterFunc(e.Stopping, cancel)
	return ctx, func() {
		forget()
		cancel()
	}
}
