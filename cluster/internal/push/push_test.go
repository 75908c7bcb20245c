package push

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/allowlist"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/webhook"
)

func TestGuardChecksTheAddressOfEveryConnection(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	byAddress := server.Listener.Addr().String()
	byName := strings.Replace(byAddress, "127.0.0.1", "localhost", 1)
	for _, c := range []struct {
		allow, cluster []string
		address, want  string
	}{
		{nil, nil, byAddress, "broker 7 may not connect: --push-allow does not list " + byAddress},
		{[]string{byAddress}, []string{"unix:///etcd.sock", "http://localhost"}, byAddress, ""},
		{[]string{byAddress}, nil, byName, "does not list " + byName},
		{[]string{byName}, nil, byName, "must list it as well"},
		{[]string{byName, byAddress}, nil, byName, ""},
		{[]string{byName, byAddress}, []string{server.URL}, byName, "of the cluster itself"},
		{[]string{byAddress}, []string{byName}, byAddress, "of the cluster itself"},
		{[]string{byAddress}, []string{strings.Replace(byAddress, "127.0.0.1", "[::]", 1)}, byAddress, "of the cluster itself"},
	} {
		g := Guard{Broker: 7, Allow: rulesFor(t, c.allow...), ClusterAddresses: func() []string { return c.cluster }}
		conn, err := g.Dial(t.Context(), "tcp4", c.address)
		if err == nil {
			_ = conn.Close()
		}
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %q and the cluster at %q, dialling %s gives %v, want %q", c.allow, c.cluster, c.address, err, c.want)
		}
	}
}

func TestGuardClosesAConnectionFromConnectThatLeadsToAnUnlistedAddress(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	var opened net.Conn
	g := Guard{Allow: rulesFor(t, "a.example"), ClusterAddresses: func() []string { return nil }}
	g.Connect = func(context.Context, string, string) (_ net.Conn, err error) {
		opened, err = net.Dial("tcp", server.Listener.Addr().String())
		return opened, err
	}
	if _, err := g.Dial(t.Context(), "tcp", "b.example:80"); err == nil || opened != nil {
		t.Fatalf("an unlisted name gives %v, and the connection %v", err, opened)
	}
	if _, err := g.Dial(t.Context(), "tcp", "a.example:80"); err == nil || !strings.Contains(err.Error(), "must list it as well") {
		t.Fatalf("a name that leads to an unlisted loopback address gives %v", err)
	}
	if err := opened.Close(); !errors.Is(err, net.ErrClosed) {
		t.Error("the refused connection was left open")
	}
	g.Allow = rulesFor(t, "a.example", server.Listener.Addr().String())
	conn, err := g.Dial(t.Context(), "tcp", "a.example:80")
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.Close()
}

func rulesFor(t *testing.T, entries ...string) []allowlist.Rule {
	rules := make([]allowlist.Rule, len(entries))
	for i, entry := range entries {
		if err := rules[i].UnmarshalText([]byte(entry)); err != nil {
			t.Fatal(err)
		}
	}
	return rules
}

// sendOnce sends one message to the URL.
func sendOnce(t *testing.T, rawURL string, timeout time.Duration, dial DialFunc) result {
	q := meta.Queue{Push: &meta.Push{URL: rawURL, Secret: webhook.NewSecret(), TimeoutMS: timeout.Milliseconds(), Concurrency: 1}}
	e := newEndpoint(Config{Dial: dial, Now: time.Now}, q)
	defer e.transport.CloseIdleConnections()
	return e.send(t.Context(), message{id: "id", body: []byte("1")})
}

func TestWhatEachKindOfReplyCountsAs(t *testing.T) {
	raw := func(text string, thenHang bool) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			conn, _, _ := http.NewResponseController(w).Hijack()
			if _, _ = io.WriteString(conn, text); thenHang {
				_, _ = io.Copy(io.Discard, conn)
			}
			_ = conn.Close()
		}
	}
	status := func(line string) http.HandlerFunc { return raw("HTTP/1.1 "+line+"\r\nLocation: /other\r\n\r\n", false) }
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		kind    OutcomeKind
		text    string
	}{
		"204":          {status("204 No Content"), Success, ""},
		"299":          {status("299 Odd"), Success, ""},
		"redirect":     {status("307 Over There"), Failure, "307 Temporary Redirect"},
		"404":          {raw("HTTP/1.1 404 Not Found\r\n\r\nno such\nhook", false), Failure, "404 Not Found: no such hook"},
		"410":          {status("410 Gone"), Gone, "410 Gone"},
		"429":          {status("429 Slow"), Unavailable, "429 Too Many Requests"},
		"500":          {status("500 Oops"), Failure, "500 Internal Server Error"},
		"502":          {status("502 Oops"), Unavailable, "502 Bad Gateway"},
		"503":          {status("503 Oops"), Unavailable, "503 Service Unavailable"},
		"504":          {status("504 Oops"), Unavailable, "504 Gateway Timeout"},
		"closed":       {raw("", false), Unavailable, "no reply: EOF"},
		"echo":         {raw("hunter2\r\n\r\n", false), Unavailable, `malformed HTTP response "REDACTED"`},
		"hang":         {raw("", true), Failure, "no reply within 1.5s"},
		"hanging body": {raw("HTTP/1.1 200 OK\r\n\r\n", true), Success, ""},
		"upgrade":      {raw("HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n", true), Failure, "101 Switching Protocols"},
		"long headers": {status("200 OK\r\nA: " + strings.Repeat("a", 2*maxReplyHeaderBytes)), Unavailable, "exceeded"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(c.handler)
			defer server.Close()
			timeout := time.Minute
			if strings.HasPrefix(name, "hang") {
				timeout = 1500 * time.Millisecond
			}
			r := sendOnce(t, "http://me:hunter2@"+server.Listener.Addr().String(), timeout, new(net.Dialer).DialContext)
			if r.kind != c.kind || !strings.Contains(r.errorText, c.text) {
				t.Errorf("got the kind %d and %q, want %d and %q", r.kind, r.errorText, c.kind, c.text)
			}
		})
	}
}

func TestAConnectionThatNeverOpensIsAnOutage(t *testing.T) {
	t.Parallel()
	r := sendOnce(t, "http://a.example", 500*time.Millisecond, func(context.Context, string, string) (net.Conn, error) {
		<-t.Context().Done()
		return nil, t.Context().Err()
	})
	if r.kind != Unavailable || r.errorText != "no connection within 500ms" {
		t.Errorf("got the kind %d and %q", r.kind, r.errorText)
	}
}

func TestAnUnknownCertificateIsAnOutage(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	if r := sendOnce(t, server.URL, time.Minute, new(net.Dialer).DialContext); r.kind != Unavailable || !strings.Contains(r.errorText, "certificate") {
		t.Errorf("got the kind %d and %q", r.kind, r.errorText)
	}
}

type countingConn struct {
	net.Conn
	read *atomic.Int64
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func TestAnEndlessReplyIsCutOffAndProxyVariablesAreIgnored(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, strings.Repeat("x", 4096))
		}
	}))
	defer server.Close()
	t.Setenv("HTTP_PROXY", server.URL)
	var read atomic.Int64
	r := sendOnce(t, "http://a.example", 10*time.Second, func(_ context.Context, network, address string) (net.Conn, error) {
		if address != "a.example:80" {
			return nil, errors.New("the transport has dialled " + address)
		}
		conn, err := net.Dial(network, server.Listener.Addr().String())
		return countingConn{conn, &read}, err
	})
	if want := "500 Internal Server Error: " + strings.Repeat("x", 512); r.errorText != want {
		t.Errorf("the error is %q", r.errorText)
	}
	if read.Load() > 512<<10 {
		t.Errorf("%d bytes were read", read.Load())
	}
}

func TestTheWaitsOfAnOutage(t *testing.T) {
	q, now := meta.Queue{BackoffMinMS: 1000, BackoffMaxMS: 300_000}, time.UnixMilli(1798200000000)
	var o outage
	fail := func(startedAgo time.Duration, retryAfter string, want time.Duration) {
		t.Helper()
		r := result{started: now.Add(-startedAgo), ended: now, retryAfter: parseRetryAfter(retryAfter, now)}
		if got := o.extend(&r, &q); got != want || !o.nextTry.Equal(now.Add(want)) {
			t.Errorf("the wait is %s, until %s; want %s", got, o.nextTry.Sub(now), want)
		}
		now = o.nextTry
	}
	fail(0, "", time.Second)
	fail(time.Minute, "", time.Second) // This request was under way when the outage began.
	fail(0, "soon", 2*time.Second)
	fail(0, "-1", 4*time.Second)
	fail(0, "3", 3*time.Second)
	fail(0, now.Add(7*time.Second).UTC().Format(http.TimeFormat), 7*time.Second)
	fail(0, "3600", 10*time.Second)
	for range 100 {
		fail(0, "", 10*time.Second)
	}
	q = meta.Queue{}
	fail(0, "0", minOutageWait)
}
