package peer

import (
	"context"
	"errors"
	"net/http/httptest"
	"testing"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

const halve Method[int, int] = "halve"

// serveRoute starts a broker that serves one extra route, and returns a client for it.
func serveRoute(t *testing.T, route Route) Remote {
	t.Helper()
	server := httptest.NewServer(NewHandler(1, "secret", &countingNode{}, nil, nil, route))
	t.Cleanup(server.Close)
	return NewClient("secret", nil, nil).Remote(1, server.URL)
}

func TestMethodCarriesResultsAndErrors(t *testing.T) {
	remote := serveRoute(t, halve.Handle(func(_ context.Context, n int) (int, error) {
		if n%2 != 0 {
			return 0, apierr.New(apierr.InvalidRequest, "%d is odd", n)
		}
		return n / 2, nil
	}))
	if got, err := halve.Call(t.Context(), remote, 6); got != 3 || err != nil {
		t.Errorf("got %d, %v, want 3", got, err)
	}
	if _, err := halve.Call(t.Context(), remote, 7); !apierr.Is(err, apierr.InvalidRequest) {
		t.Errorf("got %v, want the handler's error", err)
	}
	if _, err := Method[int, int]("unknown").Call(t.Context(), remote, 6); !apierr.Is(err, apierr.LeaderUnavailable) {
		t.Errorf("an unknown method gave %v, want leader_unavailable", err)
	}
}

func TestMethodCarriesPayloadsInBothDirections(t *testing.T) {
	remote := serveRoute(t, halve.HandleWithPayload(func(_ context.Context, n int, payload *Buffer) (int, error) {
		payload.Bytes = payload.Bytes[:len(payload.Bytes)/2]
		return n / 2, nil
	}))
	got, payload, err := halve.CallWithPayload(t.Context(), remote, 6, []byte("kept "), []byte("a"), []byte("bcd"))
	if got != 3 || string(payload) != "kept ab" || err != nil {
		t.Fatalf("got %d, %q, %v", got, payload, err)
	}
}

func TestHandlerContextEndsWhenTheCallerDisconnects(t *testing.T) {
	ctx, disconnect := context.WithCancel(t.Context())
	ended := make(chan struct{})
	remote := serveRoute(t, halve.Handle(func(ctx context.Context, _ int) (int, error) {
		disconnect()
		<-ctx.Done()
		close(ended)
		return 0, ctx.Err()
	}))
	if _, err := halve.Call(ctx, remote, 6); err == nil || errors.Is(err, ErrNotDelivered) {
		t.Errorf("got %v, want an error that leaves delivery open", err)
	}
	<-ended
}
