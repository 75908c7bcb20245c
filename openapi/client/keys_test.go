package client_test

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

// startBrokerWithTable returns the API of a real broker that has the compacted topic "table", and a
// client of it.
func startBrokerWithTable(t *testing.T) (http.Handler, *client.Client) {
	t.Parallel()
	broker := startBroker(t, 1)
	api := connect(t, client.Config{}, broker.ServeHTTP)
	_, err := api.CreateTopic(t.Context(), "table", openapi.TopicSettings{Compact: new(true), Partitions: new(3)})
	must(t, err)
	return broker, api
}

func TestAnyKeyIsWrittenWatchedAndDeleted(t *testing.T) {
	_, api := startBrokerWithTable(t)
	for _, key := range []string{"u7", "", ".", "..", "a/../b", "50% off?", "\xff"} {
		put, err := api.PutKey(t.Context(), "table", key, []byte(key), client.KeyOptions{Binary: true, IfNoneMatch: client.AnyETag})
		must(t, err)
		got, err := api.GetKey(t.Context(), "table", key)
		if err != nil || string(got.ValueBase64) != key || got.ETag != put.ETag || got.Offset != put.Offset || got.Key != nil && *got.Key != key {
			t.Fatalf("key %q: stored %+v, then got %+v and %v", key, put, got, err)
		}
		if _, err := api.WaitKey(t.Context(), "table", key, put.ETag, time.Millisecond); !errors.Is(err, client.ErrNotModified) {
			t.Fatalf("key %q, unchanged: got %v", key, err)
		}
		must(t, api.DeleteKey(t.Context(), "table", key, client.KeyOptions{IfMatch: put.ETag}))
		if _, err := api.WaitKey(t.Context(), "table", key, put.ETag, time.Minute); !apierr.Is(err, apierr.KeyNotFound) {
			t.Fatalf("key %q, deleted: got %v", key, err)
		}
	}
}

func TestAConditionalWriteWhoseReplyIsLostSucceedsOrIsUncertain(t *testing.T) {
	broker, api := startBrokerWithTable(t)
	create := client.KeyOptions{IfNoneMatch: client.AnyETag}
	put, err := connect(t, client.Config{}, dropReplies(broker), broker.ServeHTTP).PutKey(t.Context(), "table", "k", []byte("1"), create)
	if err != nil || put.Offset != 0 {
		t.Fatalf("with the first reply lost: got %+v and %v", put, err)
	}
	if _, err := api.PutKey(t.Context(), "table", "k", []byte("2"), create); !apierr.Is(err, apierr.PreconditionFailed) || errors.Is(err, client.ErrUncertain) {
		t.Errorf("with a condition that fails: got %v", err)
	}
	lossy := connect(t, client.Config{RetryFor: -1}, dropReplies(broker))
	if err := lossy.DeleteKey(t.Context(), "table", "k", client.KeyOptions{IfMatch: put.ETag}); !errors.Is(err, client.ErrUncertain) {
		t.Errorf("with every reply lost: got %v", err)
	}
}
