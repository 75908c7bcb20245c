// Package produce serves the routes that append records. The whole request is
// checked before any of its records is appended.
package produce

import (
	"context"
	"hash/crc32"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/ingest"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// API has the handlers of the produce routes.
type API struct {
	*endpoint.Env
	// AutoCreateTopics makes a produce request create its topic if that does not exist.
	AutoCreateTopics bool

	rotation rotation
}

const (
	maxIdempotencyKeyBytes = 256
	// maxGrowth is how many times the size limit of a body its records may take,
	// once keys have been copied into them and text has been escaped.
	maxGrowth = 4
)

// decoder turns a body of some format into records.
type decoder func(records *ingest.Request, body []byte) error

// production is a produce request whose options have been read.
type production struct {
	partition      int // or ingest.AnyPartition
	expectedOffset int64
	timeout        time.Duration
	detail         bool
	idempotencyKey string
	decode         decoder
	charge         func(totalBytes int) error // for the records, beside the body
}

// productionOf reads the options that all produce routes take.
func (a *API) productionOf(r *http.Request, q *query.Query) production {
	maxWait := a.Limits.Wait
	p := production{
		partition:      ingest.AnyPartition,
		expectedOffset: store.AnyOffset,
		timeout:        q.Duration("timeout", min(endpoint.LeaderWait, maxWait), time.Millisecond, maxWait),
		detail:         q.Bool("detail", false),
	}
	if keys := r.Header["Idempotency-Key"]; keys != nil {
		if p.idempotencyKey = keys[0]; len(keys) > 1 || keys[0] == "" || len(keys[0]) > maxIdempotencyKeyBytes {
			q.Failf("give one Idempotency-Key of 1 to %d bytes", maxIdempotencyKeyBytes)
		}
	}
	return p
}

func expectedOffset(q *query.Query) int64 {
	return q.Int("expected_offset", store.AnyOffset, 0, math.MaxInt64)
}

// produce checks a request whole, then appends it.
func (a *API) produce(w http.ResponseWriter, r *http.Request, p *production) error {
	t, err := a.Broker.Topic(endpoint.PathValue(r, "topic"))
	create := a.AutoCreateTopics && apierr.Is(err, apierr.TopicNotFound)
	if err != nil && !create {
		return err
	}
	reservation := a.RequestBudget.NewReservation()
	defer reservation.Release()
	buf, err := endpoint.ReadBody(w, r, a.Limits.RequestBytes, &reservation)
	if err != nil {
		return err
	}
	p.charge = func(totalBytes int) error { return reservation.GrowTo(r.Context(), cap(buf.B)+totalBytes) }
	if create {
		if t, err = a.autoCreate(r, p, buf.B); err != nil {
			return err
		}
	}
	records := ingest.New(a.targetOf(t, p))
	defer records.Free()
	err = p.decodeFor(t, records, buf.B)
	buf.Free()
	if err != nil {
		return err
	}
	// The batches take the body's place in the budget.
	if err := reservation.GrowTo(r.Context(), records.Size()); err != nil {
		return err
	}
	outcomes, err := a.appendShares(r.Context(), t, p, records.Batches())
	if err == nil {
		writeProduceReply(w, r, records, outcomes, p.detail)
	}
	return err
}

func (p *production) decodeFor(t cluster.Topic, records *ingest.Request, body []byte) error {
	if err := endpoint.CheckPartition(t, int64(p.partition)); err != nil {
		return err
	}
	return p.decode(records, body)
}

func (a *API) targetOf(t cluster.Topic, p *production) ingest.Target {
	limits, key := &a.Limits, p.idempotencyKey
	return ingest.Target{
		Partitions: t.Partitions,
		Partition:  p.partition,
		Keyless: func() int {
			if key != "" { // a retry must pick the same partition, through any broker
				return ingest.PartitionFor([]byte(key), t.Partitions)
			}
			return a.rotation.next(t.ID, t.Partitions)
		},
		Charge:         p.charge,
		MaxRecords:     limits.RecordsPerRequest,
		MaxRecordBytes: t.MaxRecordBytes,
		MaxTotalBytes:  int(min(maxGrowth*limits.RequestBytes, store.MaxBatchBytes/2)),
		MaxDepth:       limits.JSONDepth,
	}
}

// autoCreate makes the route's topic, unless that would refuse the records.
func (a *API) autoCreate(r *http.Request, p *production, body []byte) (cluster.Topic, error) {
	name := endpoint.PathValue(r, "topic")
	t, err := a.Broker.DefaultTopic(name)
	if err != nil {
		return t, err
	}
	trial := ingest.New(a.targetOf(t, p))
	defer trial.Free()
	if err := p.decodeFor(t, trial, body); err != nil {
		return t, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), endpoint.AdminTimeout)
	defer cancel()
	t, err = a.Broker.CreateTopic(ctx, name, cluster.TopicSettings{})
	if apierr.Is(err, apierr.TopicExists) {
		// Either another request was first, or the name differs from a topic's by case alone.
		if t, lookupErr := a.Broker.Topic(name); lookupErr == nil {
			return t, nil
		}
	}
	return t, err
}

// appendShares returns an outcome for each share, or a *produceError.
func (a *API) appendShares(ctx context.Context, t cluster.Topic, p *production, built []*ingest.PartitionBatch) ([]cluster.Outcome, error) {
	if len(built) == 0 {
		return nil, nil
	}
	shares := make([]cluster.Share, len(built))
	for i, share := range built {
		shares[i] = cluster.Share{Partition: share.Partition, Batch: share.Finish(p.idempotencyKey), ExpectedOffset: p.expectedOffset}
	}
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	outcomes := a.Broker.Produce(ctx, t, shares)
	return outcomes, produceFailure(shares, outcomes)
}

// rotation spreads keyless requests over each topic's partitions. Its size is
// fixed: the few topics that share a counter merely rotate less evenly.
type rotation [1024]atomic.Uint32

func (r *rotation) next(topicID string, partitions int) int {
	counter := &r[crc32.ChecksumIEEE([]byte(topicID))%uint32(len(r))]
	return int(counter.Add(1) % uint32(partitions))
}
