package handlers

import (
	"bufio"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestErrorReachesAClientThatSendsItsWholeBodyBeforeReading(t *testing.T) {
	g := newTestServer(t, Config{})
	body := strings.Repeat(" ", 17<<20) // This is over the size limit, and more than the socket buffers hold.
	for topic, status := range map[string]int{g.topic(): http.StatusRequestEntityTooLarge, "/v1/topics/absent": http.StatusNotFound} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, g.web.URL+topic+"/values", strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		equal(t, statusAfterSending(t, request), status)
	}
}

// statusAfterSending writes the whole request before it reads anything, and returns the
// reply's status.
func statusAfterSending(t *testing.T, request *http.Request) int {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", request.URL.Host)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(testTimeout))
	if err := request.Write(conn); err != nil {
		t.Fatal(err)
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode
}
