package reply

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestPreferredRanksByWeightThenByOfferOrder(t *testing.T) {
	for header, want := range map[string]string{
		"":                        "",
		"*":                       "",
		"br, deflate":             "",
		"GZIP":                    "gzip",
		"gzip, deflate, br, zstd": "zstd",
		"zstd;q=0.5, gzip":        "gzip",
		"zstd; q=0, gzip;q=0.1":   "gzip",
		"gzip;q=0":                "",
	} {
		if got := PreferredOffer([]string{header}, "zstd", "gzip"); got != want {
			t.Errorf("%q: got %q, want %q", header, got, want)
		}
	}
}

const stall = 100 * time.Millisecond

func liveWriter(w http.ResponseWriter, r *http.Request) Writer {
	return New(w, r, Options{Status: http.StatusOK, ContentType: "text/plain", Live: true, StallTimeout: stall})
}

func TestWriteToAClientThatNeverReadsTimesOut(t *testing.T) {
	cutOff := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(cutOff)
		out, part := liveWriter(w, r), make([]byte, chunkBytes)
		for out.Send(part) == nil {
			continue
		}
	}))
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	select {
	case <-cutOff:
	case <-time.After(time.Minute):
		t.Fatal("the handler is still writing")
	}
}

func TestIdleStreamOutlivesItsWriteDeadlineOverHTTP2(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out := liveWriter(w, r)
		_ = out.Send([]byte("before "))
		<-time.After(3 * stall)
		_ = out.Finish([]byte("after"))
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	response, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if got, err := io.ReadAll(response.Body); err != nil || string(got) != "before after" || response.ProtoMajor != 2 {
		t.Fatalf("got %q and %v over %s", got, err, response.Proto)
	}
}
