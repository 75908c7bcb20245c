package simnet

import (
	"context"
	"net"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// connectTimeout is how long Linux waits for a host that does not answer.
const connectTimeout = 127 * time.Second

// Dial connects to an address such as "etcd:2379". It is refused if nothing listens there, also
// if no such host has been started yet. If the host cannot be reached, Dial waits until it can be,
// until ctx ends, or for 127 seconds. Every error is a *net.OpError whose Op is "dial".
func (h *Host) Dial(ctx context.Context, network, hostPort string) (net.Conn, error) {
	if network != "tcp" {
		return nil, &net.OpError{Op: "dial", Net: network, Err: net.UnknownNetworkError(network)}
	}
	name, portText, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	port, err := strconv.Atoi(portText)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: &net.AddrError{Err: "invalid port", Addr: hostPort}}
	}
	c, err := h.connect(ctx, address{name, port})
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: address{name, port}, Err: err}
	}
	return c, nil
}

func (h *Host) connect(ctx context.Context, to address) (*conn, error) {
	n := h.network
	defer context.AfterFunc(ctx, func() { wake(&n.changed) })()
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := h.awaitHandshake(ctx, to.host); err != nil {
		return nil, err
	}
	target := n.machines[to.host]
	if target == nil || target.listeners[to.port] == nil || n.refuses(h.machine.name, to.host) {
		return nil, os.NewSyscallError("connect", syscall.ECONNREFUSED)
	}
	l := target.listeners[to.port]
	n.lastPort++
	client := &conn{host: h, local: address{h.machine.name, n.lastPort}, isDialer: true}
	server := &conn{host: l.host, local: to, peer: client}
	client.peer, client.changed.L, server.changed.L = server, &n.mu, &n.mu
	n.conns = append(slices.DeleteFunc(n.conns, (*conn).isFinished), client, server)
	l.backlog = append(l.backlog, server)
	n.changed.Broadcast()
	return client, nil
}

// awaitHandshake waits until the path to a host has been open in both directions for a round trip.
func (h *Host) awaitHandshake(ctx context.Context, to string) error {
	n, from := h.network, h.machine.name
	giveUpAt := time.Now().Add(connectTimeout)
	var doneAt time.Time
	for {
		switch {
		case h.isDead():
			return net.ErrClosed
		case ctx.Err() != nil:
			return ctx.Err()
		case hasPassed(giveUpAt):
			return os.NewSyscallError("connect", syscall.ETIMEDOUT)
		case h.pauses > 0 || !n.carries(from, to, true) || !n.carries(to, from, false):
			doneAt = time.Time{}
			wait(&n.changed, giveUpAt)
		case doneAt.IsZero():
			doneAt = time.Now().Add(n.latency(from, to) + n.latency(to, from))
		case hasPassed(doneAt):
			return nil
		default:
			wait(&n.changed, doneAt)
		}
	}
}

type listener struct {
	host  *Host
	local address
	// backlog holds the connections that are established but not accepted yet.
	backlog []*conn
	closed  bool
}

// Listen opens a port, which must be above 0. A dial connects without waiting for Accept.
func (h *Host) Listen(port int) (net.Listener, error) {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	l := &listener{host: h, local: address{h.machine.name, port}}
	switch {
	case h.isDead():
		return nil, l.opError("listen", net.ErrClosed)
	case port <= 0:
		return nil, l.opError("listen", &net.AddrError{Err: "invalid port", Addr: l.local.String()})
	case h.machine.listeners[port] != nil:
		return nil, l.opError("listen", os.NewSyscallError("bind", syscall.EADDRINUSE))
	}
	h.machine.listeners[port] = l
	return l, nil
}

func (l *listener) Accept() (net.Conn, error) {
	n := l.host.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for !l.closed && !l.host.isDead() {
		if len(l.backlog) > 0 && l.host.pauses == 0 {
			c := l.backlog[0]
			l.backlog = l.backlog[1:]
			return c, nil
		}
		n.changed.Wait()
	}
	return nil, l.opError("accept", net.ErrClosed)
}

func (l *listener) Close() error {
	n := l.host.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.closed || l.host.isDead() {
		return l.opError("close", net.ErrClosed)
	}
	l.closed = true
	delete(l.host.machine.listeners, l.local.port)
	for _, c := range l.backlog {
		c.close()
	}
	n.changed.Broadcast()
	return nil
}

func (l *listener) Addr() net.Addr { return l.local }

func (l *listener) opError(op string, cause error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: l.local, Err: cause}
}
