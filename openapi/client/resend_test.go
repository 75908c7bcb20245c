package client_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/millrace-mq/millrace/openapi/client"
)

// net/http resends a request without a body if a reused connection breaks. If the broker has died, the
// caller then sees only a refused connection, although the first attempt may have been stored.
func TestAWriteWithoutABodyIsUncertainIfItsBrokerDiesBeforeAnswering(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(context.Context, *client.Client) error{
		"a deletion": func(ctx context.Context, c *client.Client) error {
			return c.DeleteKey(ctx, "t", "k", client.KeyOptions{})
		},
		"an empty value": func(ctx context.Context, c *client.Client) error {
			_, err := c.ProduceValues(ctx, "t", nil, client.ValuesOptions{Format: client.FormatBinary})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			var broker *httptest.Server
			broker = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Idempotency-Key") != "" {
					_ = broker.Listener.Close()
					panic(http.ErrAbortHandler)
				}
				w.WriteHeader(http.StatusNoContent)
			}))
			defer broker.Close()
			c, err := client.New(client.Config{URLs: []string{broker.URL}, RetryFor: -1, HTTPClient: broker.Client()})
			if err == nil {
				err = c.DeleteTopic(t.Context(), "other") // This leaves an idle connection.
			}
			if err != nil {
				t.Fatal(err)
			}
			if err := write(t.Context(), c); !errors.Is(err, client.ErrUncertain) {
				t.Errorf("got %v, want ErrUncertain", err)
			}
		})
	}
}
