package peer

import (
	"context"
	"crypto/subtle"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// Feeder serves a follower's replication connection until it ends.
type Feeder interface {
	Feed(follower Handshake, conn *Conn)
}

type handler struct {
	id, secret string
	calls      map[string]http.HandlerFunc
}

// NewHandler serves the broker with this id to callers that know the secret.
func NewHandler(id int, secret string, node Node, feeder Feeder, meter *traffic.Meter) http.Handler {
	return &handler{id: strconv.Itoa(id), secret: secret, calls: map[string]http.HandlerFunc{
		callAppend: serve(func(ctx context.Context, shares []PartitionBatch, buffer *Buffer) ([]AppendResult, error) {
			batches, err := splitBatches(buffer.Bytes)
			buffer.Bytes = buffer.Bytes[:0]
			if err != nil || len(batches) != len(shares) {
				return nil, apierr.New(apierr.LeaderUnavailable, "the forwarded records arrived damaged")
			}
			for i, batch := range batches {
				shares[i].Batch = batch
			}
			return node.Append(ctx, shares)
		}),
		callRead: serve(func(ctx context.Context, q ReadQuery, buffer *Buffer) (Chunk, error) {
			chunk, err := node.Read(ctx, q, buffer.Bytes)
			buffer.Bytes = chunk.Batches
			return chunk, err
		}),
		callBounds: serve(func(ctx context.Context, q BoundsQuery, _ *Buffer) ([]BoundsResult, error) {
			return node.Bounds(ctx, q)
		}),
		callSegments: serve(func(ctx context.Context, key meta.PartitionKey, _ *Buffer) ([]store.Segment, error) {
			return node.Segments(ctx, key)
		}),
		callReport: serve(func(ctx context.Context, keys []meta.PartitionKey, _ *Buffer) (Reports, error) {
			return node.Report(ctx, keys)
		}),
		callCopy: serve(func(ctx context.Context, q RepairQuery, buffer *Buffer) (_ struct{}, err error) {
			buffer.Bytes, err = node.ReadForRepair(ctx, q)
			return struct{}{}, err
		}),
		callApplied: serve(func(ctx context.Context, revision int64, _ *Buffer) (struct{}, error) {
			return struct{}{}, node.Applied(ctx, revision)
		}),
		callTraffic: serve(func(_ context.Context, q traffic.Query, _ *Buffer) (*traffic.Report, error) {
			return meter.Report(q), nil
		}),
		callReplicate: func(w http.ResponseWriter, r *http.Request) { acceptFollower(w, r, feeder) },
	}}
}

func (s *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call := s.calls[strings.TrimPrefix(r.URL.Path, pathPrefix)]
	switch {
	case subtle.ConstantTimeCompare([]byte(r.Header.Get(secretHeader)), []byte(s.secret)) != 1:
		writeError(w, apierr.New(apierr.Unauthorized, "routes under /internal/ are for this cluster's brokers"))
	case r.Header.Get(brokerHeader) != s.id:
		writeError(w, apierr.New(apierr.BrokerNotFound, "this is broker %s; check each broker's --advertise", s.id))
	case call == nil || r.Method != http.MethodPost:
		writeError(w, apierr.New(apierr.NotFound, "no such call between brokers"))
	default:
		call(w, r)
	}
}

// serve adapts a function to a call. The buffer brings the request's payload
// and takes away the reply's.
func serve[Q, T any](f func(context.Context, Q, *Buffer) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		buffer := NewBuffer()
		defer buffer.Release()
		var query Q
		var err error
		if buffer.Bytes, err = readFrame(r.Body, &query, buffer.Bytes); err != nil {
			writeError(w, apierr.New(apierr.InvalidRequest, "unreadable call: %v", err))
			return
		}
		// The server notices a caller that has gone only once the body is read to its end.
		_, _ = io.Copy(io.Discard, r.Body)
		result, err := f(r.Context(), query, buffer)
		// A caller that has gone needs no reply, and one cut short retries.
		_ = writeFrame(w, callReply[T]{Result: result, Err: apierr.From(err)}, buffer.Bytes)
	}
}

// writeError answers in the shape of the public API, since anyone may knock here.
// A caller that stalls does not keep its connection.
func writeError(w http.ResponseWriter, err *apierr.Error) {
	conn, deadline := http.NewResponseController(w), time.Now().Add(maxSilence)
	_ = errors.Join(conn.SetReadDeadline(deadline), conn.SetWriteDeadline(deadline.Add(maxSilence))) // they fail only once it is closed
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(err.Code.Status())
	_ = json.MarshalWrite(w, map[string]any{"error": map[string]any{"code": err.Code, "message": err.Message, "retryable": false}}, json.Deterministic(true))
}
