package client_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/millrace-mq/millrace/internal/nginx"
	"github.com/millrace-mq/millrace/openapi/client"
)

func TestAGatewaysErrorIsRetriedAndNeverTakenForARefusal(t *testing.T) {
	t.Parallel()
	broker := startBroker(t, 1)
	for name, c := range map[string]struct {
		status       int
		body, length string
	}{
		"HTML":                 {http.StatusGatewayTimeout, "<html></html>", "13"},
		"JSON with a code":     {http.StatusBadGateway, `{"error":{"code":"BadGateway"}}`, "31"},
		"an error cut in half": {http.StatusServiceUnavailable, "<html>", "13"},
	} {
		t.Run(name, func(t *testing.T) {
			gateway := func(w http.ResponseWriter, r *http.Request) {
				broker.ServeHTTP(httptest.NewRecorder(), r)
				w.Header().Set("Content-Length", c.length)
				w.WriteHeader(c.status)
				_, _ = fmt.Fprint(w, c.body)
			}
			_, err := connect(t, client.Config{RetryFor: -1}, gateway).ProduceValues(t.Context(), "t", []byte("1"), client.ValuesOptions{})
			if !errors.Is(err, client.ErrUncertain) {
				t.Errorf("without a retry: got %v", err)
			}
			_, err = connect(t, client.Config{}, gateway, broker.ServeHTTP).ProduceValues(t.Context(), "t", []byte("1"), client.ValuesOptions{})
			must(t, err)
		})
	}
}

func TestKeysThatNginxRefusesInAPathWorkThroughIt(t *testing.T) {
	broker, _ := startBrokerWithTable(t)
	server := httptest.NewServer(broker)
	defer server.Close()
	api := connect(t, client.Config{URLs: []string{nginx.Start(t, nginx.DefaultSite, server.URL)}})
	for _, key := range []string{"a\x00b", "../../../../../a"} {
		_, err := api.PutKey(t.Context(), "table", key, []byte("1"), client.KeyOptions{})
		must(t, err)
		if got, err := api.GetKey(t.Context(), "table", key); err != nil || *got.Key != key {
			t.Errorf("key %q: got %+v and %v", key, got, err)
		}
	}
}
