// Package produce serves the routes that append records. The whole request is
// checked before any of its records is appended.
package produce

import (
	"cmp"
	"context"
	"hash/crc32"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/ingest"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// API has the handlers of the produce routes.
type API struct {
	*endpoint.Env
	// AutoCreateTopics makes a produce request create its topic if that does not exist.
	AutoCreateTopics bool

	roundRobin keylessRoundRobin
	skipLog    skipLog
}

const (
	// maxGrowth limits the encoded records of a request to this many times the size limit of a
	// body. Records can be larger than the body, because keys are copied into them and text is
	// escaped.
	maxGrowth = 4
)

// decoder parses a request body in one format and adds its records to records.
type decoder func(records *ingest.Request, body []byte) error

// request holds the options of a produce request.
type request struct {
	// partition is the partition for all of the records, or ingest.AnyPartition.
	partition      int
	expectedOffset int64
	timeout        time.Duration
	detail         bool
	delivery       ingest.Delivery
	idempotencyKey string
	// matchKeyOnly makes a remembered idempotency key a repeat, whatever the records are.
	matchKeyOnly bool
	// keysFromBody means that a repeat with another body may give its records other keys.
	keysFromBody bool
	decode       decoder
	// binary means that the body is bytes, so that its charset is ignored.
	binary bool
	// reserve reserves memory for totalBytes of encoded records, in addition to the body.
	reserve func(totalBytes int) error
}

// parseRequest reads the query parameters that all produce routes accept. It reports bad options
// through q.
func (a *API) parseRequest(q *query.Query) request {
	return request{
		partition:      ingest.AnyPartition,
		expectedOffset: store.AnyOffset,
		timeout:        a.timeoutOption(q),
		detail:         q.Bool("detail", false),
		delivery:       ingest.DeliveryFromQuery(q),
	}
}

func (a *API) timeoutOption(q *query.Query) time.Duration {
	return q.Duration("timeout", min(endpoint.LeaderWait, a.Limits.Wait), time.Millisecond, a.Limits.Wait)
}

func expectedOffsetOption(q *query.Query) int64 {
	return q.Int("expected_offset", store.AnyOffset, 0, math.MaxInt64)
}

// produce reads the body and checks all of its records, then appends them and sends the reply.
func (a *API) produce(w http.ResponseWriter, r *http.Request, p *request) error {
	t, err := a.Broker.Topic(endpoint.PathValue(r, "topic"))
	create := a.AutoCreateTopics && apierr.Is(err, apierr.TopicNotFound)
	if err != nil && !create {
		return err
	}
	reservation := a.RequestBudget.NewReservation()
	defer reservation.Release()
	buf, err := a.readBody(w, r, p, &reservation)
	if err != nil {
		return err
	}
	if create {
		if t, err = a.autoCreateTopic(r, p, buf.B); err != nil {
			return err
		}
	}
	if p.idempotencyKey != "" { // A retry by the broker after the key is forgotten would store the records twice.
		p.timeout = min(p.timeout, t.IdempotencyWindow)
	}
	records, err := a.decodeForTopic(t, p, buf.B)
	buf.Free()
	if err != nil {
		return a.replyIfRepeatOrFail(w, r, t, p, err)
	}
	defer records.Free()
	// The body has been freed, so the reservation now only has to cover the batches.
	if err := reservation.GrowTo(r.Context(), records.Size()); err != nil {
		return err
	}
	ctx := withLazyTimeout(r.Context(), p.timeout)
	defer ctx.stop()
	reply, err := a.appendUnlessRepeat(ctx, t, p, records)
	if err == nil {
		writeReply(w, r, &reply)
	}
	return err
}

// readBody reads the body, and makes p reserve the memory for its records in addition. The caller
// must free the result.
func (a *API) readBody(w http.ResponseWriter, r *http.Request, p *request, reservation *memory.Reservation) (*memory.Buffer, error) {
	read := endpoint.ReadTextBody
	if p.binary {
		read = endpoint.ReadBody
	}
	buf, err := read(w, r, a.Limits.RequestBytes, reservation)
	p.reserve = func(totalBytes int) error { return reservation.GrowTo(r.Context(), cap(buf.B)+totalBytes) }
	return buf, err
}

// decodeForTopic decodes the body, and checks the request and its records against the topic's
// settings. The caller must free the result.
func (a *API) decodeForTopic(t cluster.Topic, p *request, body []byte) (*ingest.Request, error) {
	if err := cmp.Or(endpoint.CheckPartition(t, int64(p.partition)), p.delivery.Check(t.Retention)); err != nil {
		return nil, err
	}
	target := a.ingestTargetFor(t, p)
	if t.Require != "" {
		requirement, err := cluster.NewRequirement(t.Require)
		if err != nil {
			return nil, err
		}
		defer requirement.Free()
		defer func() { a.Broker.CountRefused(t, requirement.Refused()) }()
		target.Check = requirement.Check
	}
	records := ingest.New(target)
	if err := p.decode(records, body); err != nil {
		records.Free()
		return nil, err
	}
	return records, nil
}

// ingestTargetFor tells package ingest how to choose partitions for the records, and which limits
// apply.
func (a *API) ingestTargetFor(t cluster.Topic, p *request) ingest.Target {
	limits, key := &a.Limits, p.idempotencyKey
	return ingest.Target{
		Partitions: t.Partitions,
		Partition:  p.partition,
		Compact:    t.Compact,
		PickKeylessPartition: func() int {
			if key != "" { // A retry must pick the same partition, whichever broker receives it.
				return ingest.PartitionFor([]byte(key), t.Partitions)
			}
			return a.roundRobin.next(t.ID, t.Partitions)
		},
		ReserveMemory:  p.reserve,
		Delivery:       p.delivery,
		Retention:      t.Retention,
		MaxRecords:     limits.RecordsPerRequest,
		MaxRecordBytes: t.MaxRecordBytes,
		MaxTotalBytes:  int(min(maxGrowth*limits.RequestBytes, store.MaxBatchBytes/2)),
		MaxDepth:       limits.JSONDepth,
	}
}

// autoCreateTopic creates the topic that the path names. It first decodes the body against the
// default settings, so that an invalid request creates no topic.
func (a *API) autoCreateTopic(r *http.Request, p *request, body []byte) (cluster.Topic, error) {
	name := endpoint.PathValue(r, "topic")
	t, err := a.Broker.DefaultTopic(name)
	if err != nil {
		return t, err
	}
	trial, err := a.decodeForTopic(t, p, body)
	if err != nil {
		return t, err
	}
	trial.Free()
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.AdminTimeout)
	defer cancel()
	t, err = a.Broker.CreateTopic(ctx, name, cluster.TopicSettings{})
	if apierr.Is(err, apierr.TopicExists) {
		// Either another request created the topic first, or a topic exists whose name differs
		// only in case.
		if t, lookupErr := a.Broker.Topic(name); lookupErr == nil {
			return t, nil
		}
	}
	return t, err
}

// appendRecords appends each partition batch and returns the reply. If any of them fails, the error
// is a *produceError.
func (a *API) appendRecords(ctx context.Context, t cluster.Topic, p *request, records *ingest.Request) (openapi.ProduceReply, error) {
	batches := make([]cluster.Share, len(records.Batches()))
	for i, batch := range records.Batches() {
		batches[i] = cluster.Share{
			Partition: batch.Partition, Batch: batch.Finish(p.idempotencyKey),
			ExpectedOffset: p.expectedOffset, IgnoreKeyMismatch: p.matchKeyOnly,
		}
	}
	var outcomes []cluster.Outcome
	if len(batches) > 0 {
		outcomes = a.Broker.Produce(ctx, t, batches)
	}
	reply := replyFor(batches, outcomes)
	if reply.Duplicates > 0 {
		a.Broker.CountDuplicates(t, reply.Duplicates)
	}
	if err := produceFailure(batches, outcomes); err != nil {
		return reply, err
	}
	if reply.Skipped = records.Skipped(); len(reply.Skipped) > 0 {
		a.reportSkipped(t, reply.Skipped)
	}
	if reply.MissingKeyField, reply.MissingTimestampField = records.MissingFields(); p.detail {
		reply.Records = recordPositions(records, outcomes, reply.Partitions)
	}
	return reply, nil
}

// keylessRoundRobin picks the partition for records without a key, moving to the topic's next
// partition with each request. Topics are hashed to a fixed number of counters. Two topics
// that get the same counter are only spread less evenly.
type keylessRoundRobin [1024]atomic.Uint32

func (r *keylessRoundRobin) next(topicID string, partitions int) int {
	counter := &r[crc32.ChecksumIEEE([]byte(topicID))%uint32(len(r))]
	return int(counter.Add(1) % uint32(partitions))
}
