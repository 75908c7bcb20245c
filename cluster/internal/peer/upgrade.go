package peer

import (
	"context"
	"io"
	"net/http"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Upgrade is a route on which an HTTP/1.1 connection becomes a stream of bytes in both directions.
type Upgrade struct {
	// Name is the last part of the route's path, and Protocol is the value of the Upgrade header.
	Name, Protocol string
}

// Open opens a stream to another broker. ctx limits only the opening. Errors are as for Method.Call.
func (u Upgrade) Open(ctx context.Context, r Remote) (io.ReadWriteCloser, error) {
	return u.open(ctx, r, http.Header{})
}

func (u Upgrade) open(ctx context.Context, r Remote, header http.Header) (io.ReadWriteCloser, error) {
	ctx, cancel := context.WithTimeout(ctx, idleTimeout)
	defer cancel()
	header.Set("Connection", "Upgrade")
	header.Set("Upgrade", u.Protocol)
	stream, err := r.send(ctx, u.Name, nil, header, http.StatusSwitchingProtocols)
	if err != nil {
		return nil, err
	}
	// net/http guarantees that the body of a 101 response is writable.
	return stream.(io.ReadWriteCloser), nil
}

// Handle returns a Route that passes each stream to serve, and closes it when serve returns. The
// HTTP server's shutdown neither waits for a stream nor closes it.
func (u Upgrade) Handle(serve func(io.ReadWriteCloser)) Route {
	return Route{name: u.Name, serve: func(w http.ResponseWriter, r *http.Request) { u.accept(w, r, serve) }}
}

func (u Upgrade) accept(w http.ResponseWriter, r *http.Request, serve func(io.ReadWriteCloser)) {
	if r.Header.Get("Upgrade") != u.Protocol {
		writeError(w, apierr.New(apierr.InvalidRequest, "this route needs an upgrade to %s", u.Protocol))
		return
	}
	// The caller sends nothing before it has the response, so Hijack's buffer is empty and can be
	// ignored.
	stream, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		writeError(w, apierr.New(apierr.InvalidRequest, "this route needs HTTP/1.1: %v", err))
		return
	}
	defer stream.Close() //nolint:errcheck // serve may have closed it already.
	if _, err := io.WriteString(stream, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+u.Protocol+"\r\n\r\n"); err == nil {
		serve(stream)
	}
}
