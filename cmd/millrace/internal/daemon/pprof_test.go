package daemon

import (
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

func TestProfilesAreServedOnlyOnLoopback(t *testing.T) {
	var log strings.Builder
	logger := slog.New(slog.NewTextHandler(&log, nil))
	for address, want := range map[string]string{":0": "beyond loopback", "0.0.0.0:0": "beyond loopback", "6060": "HOST:PORT"} {
		if _, _, err := StartPprofServer(address, logger); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", address, err, want)
		}
	}
	_, stop, err := StartPprofServer("127.0.0.1:0", logger)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	index := regexp.MustCompile(`http://\S+`).FindString(log.String())
	for _, c := range []struct {
		profile, host string
		status        int
	}{
		{"heap", "", http.StatusOK},
		{"heap", "localhost:6060", http.StatusOK},
		{"heap", "example.com", http.StatusForbidden},
		{"cmdline", "", http.StatusNotFound},
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, index+c.profile, nil)
		if err != nil {
			t.Fatal(err)
		}
		request.Host = c.host
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		if err := reply.Body.Close(); err != nil || reply.StatusCode != c.status {
			t.Errorf("%+v: got %d, %v", c, reply.StatusCode, err)
		}
	}
}
