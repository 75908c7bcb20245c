package peer

import (
	"context"
	"crypto/subtle"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// FetchServer is the leader's side of replication.
type FetchServer interface {
	// Feed answers a follower's fetches on conn, and returns when the stream ends.
	Feed(follower FollowerHandshake, conn *ReplicationConn)
}

type handler struct {
	id, secret string
	routes     map[string]http.HandlerFunc
}

// NewHandler returns the handler for /internal/ on the broker that has the given id. It serves
// node's methods, replication streams, the meter's reports and the extra routes, but only to
// callers that present the secret. It panics if two routes have the same name.
func NewHandler(id int, secret string, node Node, feeder FetchServer, meter *traffic.Meter, extra ...Route) http.Handler {
	h := &handler{id: strconv.Itoa(id), secret: secret, routes: map[string]http.HandlerFunc{}}
	for _, route := range slices.Concat(nodeRoutes(node), extra, []Route{
		trafficMethod.Handle(func(_ context.Context, q traffic.Query) (traffic.Report, error) { return *meter.Report(q), nil }),
		{name: replication.Name, serve: func(w http.ResponseWriter, r *http.Request) { acceptFollower(w, r, feeder) }},
	}) {
		if h.routes[route.name] != nil {
			panic("peer: two routes are named " + route.name)
		}
		h.routes[route.name] = route.serve
	}
	return h
}

// nodeRoutes returns a route for each method of node.
func nodeRoutes(node Node) []Route {
	return []Route{
		appendMethod.HandleWithPayload(func(ctx context.Context, batches []PartitionBatch, payload *Buffer) ([]AppendResult, error) {
			parsed, err := splitAndVerifyBatches(payload.Bytes)
			payload.Bytes = payload.Bytes[:0]
			if err != nil || len(parsed) != len(batches) {
				return nil, apierr.New(apierr.LeaderUnavailable, "the forwarded records arrived damaged")
			}
			for i, batch := range parsed {
				batches[i].Batch = batch
			}
			return node.Append(ctx, batches)
		}),
		readMethod.HandleWithPayload(func(ctx context.Context, q ReadQuery, payload *Buffer) (ReadResult, error) {
			chunk, err := node.Read(ctx, q, payload.Bytes)
			payload.Bytes = chunk.Batches
			return chunk, err
		}),
		repairMethod.HandleWithPayload(func(ctx context.Context, q RepairQuery, payload *Buffer) (RepairBatches, error) {
			result, err := node.ReadForRepair(ctx, q)
			payload.Bytes = result.Batches
			return result, err
		}),
		keyMethod.HandleWithPayload(func(ctx context.Context, q KeyQuery, payload *Buffer) (KeyResult, error) {
			result, err := node.ReadKey(ctx, q)
			payload.Bytes = append(payload.Bytes[:0], result.Batch...)
			return result, err
		}),
		compactMethod.Handle(func(ctx context.Context, keys []meta.PartitionKey) (struct{}, error) {
			return struct{}{}, node.Compact(ctx, keys)
		}),
		appliedMethod.Handle(func(ctx context.Context, revision int64) (struct{}, error) {
			return struct{}{}, node.Applied(ctx, revision)
		}),
		boundsMethod.Handle(node.Bounds),
		sourcesMethod.Handle(node.Sources),
		marksMethod.Handle(node.MarksForRepair),
		segmentsMethod.Handle(node.Segments),
		reportMethod.Handle(node.Report),
	}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	serve := h.routes[strings.TrimPrefix(r.URL.Path, pathPrefix)]
	switch {
	case subtle.ConstantTimeCompare([]byte(r.Header.Get(secretHeader)), []byte(h.secret)) != 1:
		writeError(w, apierr.New(apierr.Unauthorized, "routes under /internal/ are for this cluster's brokers"))
	case r.Header.Get(brokerHeader) != h.id:
		writeError(w, apierr.New(apierr.BrokerNotFound, "this is broker %s; check each broker's --advertise", h.id))
	case serve == nil || r.Method != http.MethodPost:
		writeError(w, apierr.New(apierr.NotFound, "no such call between brokers"))
	default:
		serve(w, r)
	}
}

// writeError rejects a request with an error in the public API's format, because any client can
// reach these routes. It sets deadlines so that a stalled caller cannot keep its connection open.
func writeError(w http.ResponseWriter, err *apierr.Error) {
	conn, deadline := http.NewResponseController(w), time.Now().Add(idleTimeout)
	// Setting a deadline fails only if the connection is already closed.
	_ = errors.Join(conn.SetReadDeadline(deadline), conn.SetWriteDeadline(deadline.Add(idleTimeout)))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(err.Code.Status())
	_ = json.MarshalWrite(w, map[string]any{"error": map[string]any{"code": err.Code, "message": err.Message, "retryable": false}}, json.Deterministic(true))
}
