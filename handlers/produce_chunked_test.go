package handlers

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"testing"
	"time"
)

// Many clients read nothing until they have sent everything.
func TestSenderOfALargeChunkedBodyGetsToReadItsRefusal(t *testing.T) {
	g := newTestServer(t, Config{Limits: Limits{RequestBytes: 1 << 20}})
	for path, want := range map[string]int{"/v1/topics/nowhere": http.StatusNotFound, g.topic(): http.StatusRequestEntityTooLarge} {
		conn, err := net.Dial("tcp", g.addr())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(testTimeout))
		_, _ = fmt.Fprintf(conn, "POST %s/values HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n", path)
		if _, err := httputil.NewChunkedWriter(conn).Write(make([]byte, 32<<20)); err != nil {
			t.Fatal(err)
		}
		_, _ = fmt.Fprint(conn, "0\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		equal(t, response.StatusCode, want)
		_ = response.Body.Close()
	}
}
