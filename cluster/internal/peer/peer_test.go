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

// recorder is a Node that only takes appends.
type recorder struct {
	Node
	shares int
}

func (r *recorder) Append(_ context.Context, shares []PartitionBatch) ([]AppendResult, error) {
	r.shares += len(shares)
	return make([]AppendResult, len(shares)), nil
}

func serveNode(t *testing.T) (*recorder, *httptest.Server) {
	t.Helper()
	node := &recorder{}
	server := httptest.NewServer(NewHandler(1, "secret", node, nil, nil))
	t.Cleanup(server.Close)
	return node, server
}

func oneShare() []PartitionBatch {
	var builder store.Builder
	builder.Add(&store.Record{Value: []byte("1")})
	return []PartitionBatch{{Batch: builder.Finish("")}}
}

func TestEveryCallNeedsTheSecretAndTheRightBroker(t *testing.T) {
	node, server := serveNode(t)
	for want, remote := range map[string]Remote{
		"unauthorized":     NewClient("wrong", nil).Remote(1, server.URL),
		"this is broker 1": NewClient("secret", nil).Remote(2, server.URL),
	} {
		for name := range NewHandler(1, "", node, nil, nil).(*handler).routes {
			if _, err := Method[int, struct{}](name).Call(t.Context(), remote, 0); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", name, err, want)
			}
		}
	}
	if _, err := NewClient("secret", nil).Remote(1, server.URL).Append(t.Context(), oneShare()); err != nil || node.shares != 1 {
		t.Fatalf("with both: %v, and %d shares arrived", err, node.shares)
	}
}

func TestBatchDamagedOnTheWayIsNotAppended(t *testing.T) {
	node, server := serveNode(t)
	shares := oneShare()
	shares[0].Batch[len(shares[0].Batch)-1] ^= 1
	if _, err := NewClient("secret", nil).Remote(1, server.URL).Append(t.Context(), shares); err == nil || node.shares > 0 {
		t.Fatalf("got %v, and %d shares arrived", err, node.shares)
	}
}

func TestCallThatFindsNobodyIsKnownNotToBeDelivered(t *testing.T) {
	if _, err := NewClient("secret", nil).Remote(1, "http://127.0.0.1:0").Append(t.Context(), oneShare()); !errors.Is(err, ErrNotDelivered) {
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
