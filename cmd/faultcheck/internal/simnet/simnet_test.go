package simnet

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// pair is a connection that host a has dialled to port 80 of host b.
type pair struct {
	*testing.T
	*Network
	a, b           *Host
	listener       net.Listener
	client, server net.Conn
}

func withPair(t *testing.T, test func(p pair)) {
	synctest.Test(t, func(t *testing.T) {
		n := New(1)
		defer n.Close()
		p := pair{T: t, Network: n, a: n.Host("a"), b: n.Host("b")}
		p.listener = must(p.b.Listen(80))
		p.client = must(p.a.Dial(t.Context(), "tcp", "b:80"))
		p.server = must(p.listener.Accept())
		test(p)
	})
}

func write(c net.Conn, text string) { must(io.WriteString(c, text)) }

var errSilent = os.ErrDeadlineExceeded

// reads checks what c delivers within a second, and the error after it, which is nil for EOF.
func (p pair) reads(c net.Conn, want string, wantErr error) {
	p.Helper()
	_ = c.SetReadDeadline(time.Now().Add(time.Second))
	if got, err := io.ReadAll(c); string(got) != want || !errors.Is(err, wantErr) {
		p.Fatalf("read %q, %v; want %q, %v", got, err, want, wantErr)
	}
}

func (p pair) dials(h *Host, to string, want error) {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.Context(), time.Second)
	defer cancel()
	_, err := h.Dial(ctx, "tcp", to)
	if op, ok := errors.AsType[*net.OpError](err); !errors.Is(err, want) || err != nil && (!ok || op.Op != "dial") {
		p.Fatalf("dialling %s gave %v, want %v", to, err, want)
	}
}

func TestFaults(t *testing.T) {
	for name, test := range map[string]func(p pair){
		"a closed port refuses": func(p pair) {
			p.dials(p.a, "b:81", syscall.ECONNREFUSED)
			_ = p.listener.Close()
			p.dials(p.a, "b:80", syscall.ECONNREFUSED)
		},
		"a full window blocks the writer": func(p pair) {
			_ = p.client.SetWriteDeadline(time.Now().Add(time.Second))
			if n, err := p.client.Write(make([]byte, 2*windowBytes)); n != windowBytes || !errors.Is(err, errSilent) {
				p.Fatal(n, err)
			}
		},
		"a killed process's bytes arrive": func(p pair) {
			write(p.server, "last")
			p.b.Kill()
			if _, err := p.server.Write([]byte("more")); !errors.Is(err, net.ErrClosed) {
				p.Fatal(err)
			}
			p.reads(p.client, "last", nil)
			p.dials(p.a, "b:80", syscall.ECONNREFUSED)
			p.dials(p.b, "a:80", net.ErrClosed)
			must(p.Host("b").Listen(80))
			p.dials(p.a, "b:80", nil)
		},
		"power loss is silent until the host boots": func(p pair) {
			idle := must(p.a.Dial(p.Context(), "tcp", "b:80"))
			write(p.server, "lost")
			p.b.PowerOff()
			write(p.client, "hello")
			p.reads(p.client, "", errSilent)
			p.dials(p.a, "b:80", context.DeadlineExceeded)
			p.Host("b")
			p.reads(p.client, "", syscall.ECONNRESET)
			p.reads(idle, "", errSilent)
			time.Sleep(keepAliveTime)
			p.reads(idle, "", syscall.ECONNRESET)
		},
		"a pause holds both directions": func(p pair) {
			resume := p.b.Pause()
			write(p.server, "out")
			write(p.client, "in")
			p.reads(p.client, "", errSilent)
			p.reads(p.server, "", errSilent)
			p.dials(p.a, "b:80", nil)
			p.dials(p.b, "a:80", context.DeadlineExceeded)
			resume()
			p.reads(p.client, "out", errSilent)
			p.reads(p.server, "in", errSilent)
		},
		"a process killed in a pause sends nothing more": func(p pair) {
			write(p.server, "before")
			resume := p.b.Pause()
			write(p.server, "during")
			p.b.Kill()
			resume()
			p.reads(p.client, "before", nil)
		},
		"a write arrives after the last cut heals": func(p pair) {
			first, second := p.Cut("a", "b"), p.Cut("a", "b")
			write(p.client, "late")
			write(p.server, "back")
			p.reads(p.client, "back", errSilent)
			_ = p.client.Close()
			p.dials(p.a, "b:80", context.DeadlineExceeded)
			p.dials(p.b, "a:80", context.DeadlineExceeded)
			first()
			first()
			p.reads(p.server, "", errSilent)
			time.AfterFunc(time.Second/2, second)
			p.dials(p.a, "b:80", nil)
			p.reads(p.server, "late", nil)
		},
		"cut calls leave the other host's calls alone": func(p pair) {
			heal := p.CutCalls("a", "b")
			write(p.server, "reply")
			p.reads(p.client, "", errSilent)
			p.dials(p.a, "b:80", context.DeadlineExceeded)
			l := must(p.a.Listen(80))
			back := must(p.b.Dial(p.Context(), "tcp", "a:80"))
			write(must(l.Accept()), "works")
			p.reads(back, "works", errSilent)
			heal()
			p.reads(p.client, "reply", errSilent)
		},
		"a reset drops bytes in flight": func(p pair) {
			write(p.server, "reply")
			p.Reset("b", "a")
			p.reads(p.client, "", syscall.ECONNRESET)
			p.reads(p.server, "", syscall.ECONNRESET)
		},
		"delayed bytes stay in order": func(p pair) {
			p.Delay("a", "b", time.Second)
			want, start := make([]byte, 3*windowBytes), time.Now()
			must(rand.NewChaCha8([32]byte{}).Read(want))
			go func() {
				must(io.Copy(p.client, io.LimitReader(bytes.NewReader(want), int64(len(want)))))
				_ = p.client.Close()
			}()
			if got := must(io.ReadAll(p.server)); !bytes.Equal(got, want) || time.Since(start) < time.Second {
				p.Fatalf("got %d bytes after %v", len(got), time.Since(start))
			}
		},
		"closing the network ends blocked calls": func(p pair) {
			time.AfterFunc(time.Millisecond, p.Close)
			accepted := make(chan error)
			go func() {
				_, err := p.listener.Accept()
				accepted <- err
			}()
			p.reads(p.client, "", net.ErrClosed)
			if err := <-accepted; !errors.Is(err, net.ErrClosed) {
				p.Fatal(err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) { withPair(t, test) })
	}
}

func TestHTTPUpgrade(t *testing.T) {
	withPair(t, func(p pair) {
		echo := func(w http.ResponseWriter, _ *http.Request) {
			c, buffered, _ := http.NewResponseController(w).Hijack()
			write(c, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			must(io.CopyN(c, buffered, 4))
			_ = c.Close()
		}
		go func() { _ = http.Serve(must(p.b.Listen(81)), http.HandlerFunc(echo)) }()
		synctest.Wait()
		request := must(http.NewRequestWithContext(p.Context(), http.MethodGet, "http://b:81/", nil))
		request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
		reply, err := (&http.Transport{DialContext: p.a.Dial}).RoundTrip(request)
		if err != nil {
			p.Fatal(err)
		}
		defer func() { _ = reply.Body.Close() }()
		must(io.WriteString(reply.Body.(io.Writer), "ping"))
		if got := must(io.ReadAll(reply.Body)); string(got) != "ping" {
			p.Fatalf("got %q", got)
		}
	})
}

func TestARefusingFirewallResetsOnlyTheDialersEnd(t *testing.T) {
	withPair(t, func(p pair) {
		heal := p.Refuse("a", "b")
		p.reads(p.client, "", syscall.ECONNRESET)
		p.reads(p.server, "", errSilent)
		p.dials(p.a, "b:80", syscall.ECONNREFUSED)
		p.dials(p.Host("c"), "b:80", nil)
		heal()
		p.dials(p.a, "b:80", nil)
	})
}
