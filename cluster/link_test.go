package cluster

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
)

// link is a loopback TCP proxy whose connections a test can cut and allow again. Its address
// stays the same when the server behind it restarts.
type link struct {
	listener net.Listener
	mu       sync.Mutex
	target   string
	ctx      context.Context
	cancel   func()
}

func newLink(t testing.TB, target string) *link {
	t.Helper()
	l := &link{listener: listen(t), target: target}
	l.heal()
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := l.listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { l.carry(conn) })
		}
	})
	t.Cleanup(func() {
		_ = l.listener.Close()
		l.cut()
		running.Wait()
	})
	return l
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func (l *link) url() string { return "http://" + l.listener.Addr().String() }

func (l *link) carry(in net.Conn) {
	defer func() { _ = in.Close() }()
	l.mu.Lock()
	ctx, target := l.ctx, l.target
	l.mu.Unlock()
	out, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	hangUp := func() { _, _ = in.Close(), out.Close() }
	defer context.AfterFunc(ctx, hangUp)()
	var copies sync.WaitGroup
	copies.Go(func() { _, _ = io.Copy(in, out); hangUp() })
	copies.Go(func() { _, _ = io.Copy(out, in); hangUp() })
	copies.Wait()
}

func (l *link) point(target string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = target
}

func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cancel()
}

func (l *link) heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx == nil || l.ctx.Err() != nil {
		l.ctx, l.cancel = context.WithCancel(context.Background())
	}
}
