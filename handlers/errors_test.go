package handlers

import (
	"bufio"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestRefusalReachesAClientThatSendsAllBeforeItReads(t *testing.T) {
	g := newRig(t, Config{})
	body := strings.Repeat(" ", 17<<20) // over the limit, and more than a connection buffers
	for topic, status := range map[string]int{g.topic(): http.StatusRequestEntityTooLarge, "/v1/topics/absent": http.StatusNotFound} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, g.web.URL+topic+"/values", strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		equal(t, statusAfterSending(t, request), status)
	}
}

// statusAfterSending reads nothing until the whole request has been written.
func statusAfterSending(t *testing.T, request *http.Request) int {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", request.URL.Host)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(patience))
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
