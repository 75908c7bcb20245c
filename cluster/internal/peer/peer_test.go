package peer

import (
	"bytes"
	"context"
	"errors"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/store"
)

// countingNode is a Node that counts appended batches, and implements nothing else.
type countingNode struct {
	Node
	batches int
}

func (r *countingNode) Append(_ context.Context, batches []PartitionBatch) ([]AppendResult, error) {
	r.batches += len(batches)
	return make([]AppendResult, len(batches)), nil
}

func serveNode(t *testing.T) (*countingNode, *httptest.Server) {
	t.Helper()
	node := &countingNode{}
	server := httptest.NewServer(NewHandler(1, "secret", node, nil, nil))
	t.Cleanup(server.Close)
	return node, server
}

func oneBatch() []PartitionBatch {
	var builder store.Builder
	builder.Add(&store.Record{Value: []byte("1")})
	return []PartitionBatch{{Batch: builder.Finish("")}}
}

func TestEveryCallNeedsTheSecretAndTheRightBroker(t *testing.T) {
	node, server := serveNode(t)
	for want, remote := range map[string]Remote{
		"unauthorized":     NewClient("wrong", nil, nil).Remote(1, server.URL),
		"this is broker 1": NewClient("secret", nil, nil).Remote(2, server.URL),
	} {
		for name := range NewHandler(1, "", node, nil, nil).(*handler).routes {
			if _, err := Method[int, struct{}](name).Call(t.Context(), remote, 0); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", name, err, want)
			}
		}
	}
	if _, err := NewClient("secret", nil, nil).Remote(1, server.URL).Append(t.Context(), oneBatch()); err != nil || node.batches != 1 {
		t.Fatalf("with both: %v, and %d batches arrived", err, node.batches)
	}
}

func TestBatchDamagedOnTheWayIsNotAppended(t *testing.T) {
	node, server := serveNode(t)
	batches := oneBatch()
	batches[0].Batch[len(batches[0].Batch)-1] ^= 1
	if _, err := NewClient("secret", nil, nil).Remote(1, server.URL).Append(t.Context(), batches); err == nil || node.batches > 0 {
		t.Fatalf("got %v, and %d batches arrived", err, node.batches)
	}
}

func TestFailedDialIsKnownNotToBeDelivered(t *testing.T) {
	if _, err := NewClient("secret", nil, nil).Remote(1, "http://127.0.0.1:0").Append(t.Context(), oneBatch()); !errors.Is(err, ErrNotDelivered) {
		t.Fatalf("got %v", err)
	}
}

func FuzzReadFrame(f *testing.F) {
	var seed bytes.Buffer
	if err := writeFrame(&seed, FetchReply{Seq: 3, Status: Match, Watermark: 9}, []byte("batches")); err != nil {
		f.Fatal(err)
	}
	f.Add(seed.Bytes())
	f.Add([]byte("\x00\x00\x00\x02\xff\xff\xff\xff{}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var head, again FetchReply
		payload, err := readFrame(bytes.NewReader(data), &head, nil)
		if err != nil {
			return
		}
		var frame bytes.Buffer
		if err := writeFrame(&frame, head, payload); err != nil {
			t.Fatal(err)
		}
		got, err := readFrame(&frame, &again, []byte("kept"))
		if err != nil || again != head || string(got) != "kept"+string(payload) {
			t.Fatalf("%+v with %q came back as %+v with %q (%v)", head, payload, again, got, err)
		}
	})
}
