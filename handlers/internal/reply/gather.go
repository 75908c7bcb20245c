package reply

import (
	"context"
	"io"
	"net"
	"net/http"

	"github.com/millrace-mq/millrace/handlers/internal/memory"
)

// connBufferBytes is the size of net/http's write buffer for an HTTP/1 connection. net/http sends a longer
// body in two writes: first this buffer, with the headers and the start of the body, and then the rest.
// That costs a second system call, and wakes the client for a part that it cannot use yet.
const connBufferBytes = 4 << 10

// GatherWrites makes server send those two writes as one. The server must serve the returned listener
// instead of the given one. Connections that use HTTP/2 or TLS are not affected.
func GatherWrites(server *http.Server, listener net.Listener) net.Listener {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if conn, ok := conn.(*gatheringConn); ok {
			return context.WithValue(ctx, gatheringConnKey{}, conn)
		}
		return ctx
	}
	return gatheringListener{listener}
}

type gatheringConnKey struct{}

type gatheringListener struct{ net.Listener }

func (l gatheringListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		return &gatheringConn{TCPConn: tcp}, err
	}
	return conn, err
}

// gatheringConn is a connection that can hold a short write back, to send it together with the next.
// Only an HTTP/1 handler makes it do so, and nothing else writes to the connection while that runs.
type gatheringConn struct {
	*net.TCPConn
	// held is nil except during writeGathered.
	held *memory.Buffer
}

func (c *gatheringConn) Write(p []byte) (int, error) {
	switch {
	case c.held == nil:
		return c.TCPConn.Write(p)
	case len(c.held.B)+len(p) <= connBufferBytes:
		c.held.B = append(c.held.B, p...)
		return len(p), nil
	}
	held := c.held.B
	c.held.B = held[:0]
	n, err := (&net.Buffers{held, p}).WriteTo(c.TCPConn)
	return max(int(n)-len(held), 0), err
}

// writeGathered writes part to body, which is that of the reply to r. No bytes remain held back afterwards.
func writeGathered(r *http.Request, body io.Writer, part []byte) error {
	var c *gatheringConn
	if r.ProtoMajor == 1 && len(part) > connBufferBytes {
		c, _ = r.Context().Value(gatheringConnKey{}).(*gatheringConn)
	}
	if c == nil {
		_, err := body.Write(part)
		return err
	}
	held := memory.GetSized(connBufferBytes)
	defer held.Free()
	c.held = held
	_, err := body.Write(part)
	if c.held = nil; err == nil && len(held.B) > 0 {
		if _, err = c.Write(held.B); err != nil {
			_ = c.Close() // net/http takes these bytes as sent, so it must not reuse the connection.
		}
	}
	return err
}
