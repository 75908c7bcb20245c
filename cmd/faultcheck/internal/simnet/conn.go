package simnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// windowBytes is how much one end may have written that the other has not read.
const windowBytes = 1 << 20

// conn is one end of a connection.
type conn struct {
	host     *Host
	peer     *conn
	local    address
	isDialer bool

	// changed wakes the callers of Read and Write.
	changed                     sync.Cond
	readDeadline, writeDeadline time.Time
	// inbox holds the bytes that have arrived, and outbox the packets on their way to the peer.
	inbox  bytes.Buffer
	outbox []packet
	// unread counts the bytes written here that the peer has not read.
	unread int
	// timer runs deliver. It is nil when the outbox is empty or is waiting for a fault to end.
	timer *time.Timer

	closed, gotEOF, gotReset bool
}

func (c *conn) Read(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case hasPassed(c.readDeadline):
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case len(p) == 0:
			return 0, nil
		case c.host.pauses > 0:
		case c.inbox.Len() > 0:
			if c.peer.unread >= windowBytes {
				c.peer.changed.Broadcast()
			}
			c.peer.unread -= min(len(p), c.inbox.Len())
			return c.inbox.Read(p)
		case c.gotEOF:
			return 0, io.EOF
		case c.gotReset:
			return 0, c.opError("read", os.NewSyscallError("read", syscall.ECONNRESET))
		}
		wait(&c.changed, c.readDeadline)
	}
}

func (c *conn) Write(p []byte) (written int, err error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for {
		switch {
		case c.closed:
			return written, c.opError("write", net.ErrClosed)
		case hasPassed(c.writeDeadline):
			return written, c.opError("write", os.ErrDeadlineExceeded)
		case c.gotReset:
			return written, c.opError("write", os.NewSyscallError("write", syscall.ECONNRESET))
		}
		if size := min(len(p)-written, windowBytes-c.unread); size > 0 {
			c.send(dataPacket, bytes.Clone(p[written:written+size]))
			c.unread += size
			written += size
		}
		if written == len(p) {
			return written, nil
		}
		wait(&c.changed, c.writeDeadline)
	}
}

func (c *conn) Close() error { return c.update("close", c.close) }

// close sends an end of file after the bytes in flight or, like TCP, a reset if some of the
// peer's bytes were never read.
func (c *conn) close() {
	if c.closed {
		return
	}
	c.closed = true
	if c.inbox.Len() > 0 {
		c.send(resetPacket, nil)
	} else {
		c.send(eofPacket, nil)
	}
	c.inbox = bytes.Buffer{}
}

// isFinished reports whether neither end can send or receive anything more.
func (c *conn) isFinished() bool {
	return c.closed && c.peer.closed && len(c.outbox)+len(c.peer.outbox) == 0
}

func (c *conn) SetDeadline(t time.Time) error {
	return c.update("set", func() { c.readDeadline, c.writeDeadline = t, t })
}

func (c *conn) SetReadDeadline(t time.Time) error {
	return c.update("set", func() { c.readDeadline = t })
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	return c.update("set", func() { c.writeDeadline = t })
}

// update changes an open connection under the mutex, and wakes the calls that are blocked on it.
func (c *conn) update(op string, change func()) error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	if c.closed {
		return c.opError(op, net.ErrClosed)
	}
	change()
	c.changed.Broadcast()
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.peer.local }

func (c *conn) opError(op string, cause error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.local, Addr: c.peer.local, Err: cause}
}
