package detector

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// port says what a dial to the watched broker does.
type port func(context.Context) (net.Conn, error)

func refuses(context.Context) (net.Conn, error) {
	return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
}

func unroutable(context.Context) (net.Conn, error) {
	return nil, &net.OpError{Op: "dial", Err: syscall.EHOSTUNREACH}
}

func silent(ctx context.Context) (net.Conn, error) {
	<-ctx.Done()
	return nil, &net.OpError{Op: "dial", Err: ctx.Err()}
}

// opensAndCloses accepts the watch, and then closes the connection.
func opensAndCloses(context.Context) (net.Conn, error) {
	client, server := net.Pipe()
	go func() {
		if _, err := http.ReadRequest(bufio.NewReader(server)); err == nil {
			_, _ = io.WriteString(server, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+watchStream.Protocol+"\r\n\r\n")
		}
		_ = server.Close()
	}()
	return client, nil
}

func TestOnlyARefusalAfterAnOpenWatchIsEvidence(t *testing.T) {
	for name, c := range map[string]struct {
		// dials holds the result of each dial. The last one repeats.
		dials []port
		want  bool
	}{
		"the process dies":                    {[]port{opensAndCloses, refuses}, true},
		"its port closes a moment later":      {[]port{opensAndCloses, opensAndCloses, refuses}, true},
		"its address then disappears":         {[]port{opensAndCloses, refuses, silent}, true},
		"the machine falls silent":            {[]port{opensAndCloses, silent}, false},
		"the route is lost":                   {[]port{opensAndCloses, unroutable}, false},
		"the port has refused from the start": {[]port{refuses}, false},
		"the port accepts again":              {[]port{opensAndCloses, refuses, opensAndCloses, silent}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			dials := make(chan port, len(c.dials))
			for _, p := range c.dials {
				dials <- p
			}
			client := peer.NewClient("secret", nil, func(ctx context.Context, _, _ string) (net.Conn, error) {
				select {
				case p := <-dials:
					return p(ctx)
				default:
					return c.dials[len(c.dials)-1](ctx)
				}
			})
			w := &watch{remote: client.Remote(2, "http://broker2:8470"), logger: slog.New(slog.DiscardHandler), refused: make(chan struct{})}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			w.run(ctx)

			ctx, cancel = context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			if got := w.awaitEvidence(ctx); got != c.want {
				t.Errorf("%s: evidence is %t", name, got)
			}
			<-ctx.Done() // The virtual clock lets the last dial time out.
		})
	}
}
