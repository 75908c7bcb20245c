package topicio

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/feature"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/route"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// retryWindow is how long a batch is still retried after an attempt that may have written it.
// It is much shorter than the time for which a log remembers retry keys, so a retry cannot
// store a duplicate.
const retryWindow = time.Minute

// Produce appends each batch to its partition and returns the outcomes in the same order. A
// batch without an error has been fsynced on every in-sync replica. Produce does not keep the
// batches, but it may write a retry key into them. A batch that is passed to Produce a second
// time may therefore be dropped as a duplicate.
//
// Delivery times, sources and tombstones need feature level 2. If some batch has them and the cluster
// cannot be raised to that level, no batch is written.
func (c *Client) Produce(ctx context.Context, t catalog.Topic, batches []PartitionBatch) []Outcome {
	if err := c.raiseFeatureLevelIfNeeded(ctx, batches); err != nil {
		outcomes := make([]Outcome, len(batches))
		for i, part := range batches {
			outcomes[i] = Outcome{Err: err, Uncertain: mayHaveBeenWrittenBefore(part, err)}
		}
		return outcomes
	}
	p := &produceCall{
		client: c, topic: t, batches: batches, started: time.Now(),
		outcomes: make([]Outcome, len(batches)), keyed: make([]bool, len(batches)),
	}
	partitions := make([]int, len(batches))
	for i, part := range batches {
		partitions[i] = part.Partition
	}
	var written traffic.Counts
	for i, req := range c.route(ctx, t, p.attempt, p.shouldRetry, partitions...) {
		outcome := &p.outcomes[i]
		outcome.Err = req.Err
		outcome.Uncertain = req.Err != nil && (outcome.Uncertain || mayHaveBeenWrittenBefore(batches[i], req.Err))
		if batch := batches[i].Batch; req.Err == nil && outcome.Count > 0 && batch.Count() > 0 {
			written.RecordsIn += int64(outcome.Count)
			written.BytesIn += int64(len(batch)) * int64(outcome.Count) / int64(batch.Count())
		}
	}
	if written.RecordsIn > 0 {
		c.traffic.Add(t.ID, time.Now().Unix(), written)
	}
	return p.outcomes
}

// raiseFeatureLevelIfNeeded makes sure that every broker can read the batches.
func (c *Client) raiseFeatureLevelIfNeeded(ctx context.Context, batches []PartitionBatch) error {
	for _, b := range batches {
		switch {
		case b.Batch.HasDeliveryTimes():
			return c.features.RaiseIfBelow(ctx, feature.Level2, "a record with a delivery time")
		case b.Batch.HasSources():
			return c.features.RaiseIfBelow(ctx, feature.Level2, "a record with a source")
		case b.Batch.HasTombstones():
			return c.features.RaiseIfBelow(ctx, feature.Level2, "a tombstone")
		}
	}
	return nil
}

// mayHaveBeenWrittenBefore reports whether an earlier request with the same idempotency key or the same
// sources may have written the batch, to a log that this request could not check because of err.
func mayHaveBeenWrittenBefore(b PartitionBatch, err error) bool {
	return (b.Batch.HasClientKey() || b.Batch.HasSources()) && apierr.From(err).Code.Retryable()
}

// produceCall holds the state of one call of Produce. Attempts at different leaders run
// concurrently, and each touches only the elements for its own batches.
type produceCall struct {
	client   *Client
	topic    catalog.Topic
	batches  []PartitionBatch
	outcomes []Outcome
	keyed    []bool // whether each batch carries a retry key or an idempotency key
	started  time.Time
}

func (p *produceCall) attempt(ctx context.Context, leader int, requests []*route.Request) {
	forLeader := make([]peer.PartitionBatch, len(requests))
	for i, req := range requests {
		part := p.batches[req.Index]
		if !p.keyed[req.Index] && (part.Batch.HasClientKey() || p.needsRetryKey(leader)) {
			p.keyed[req.Index] = true
			var key [16]byte
			rand.Read(key[:])
			part.Batch.SetRetryKey(key) // does nothing if the batch has the client's key
		}
		forLeader[i] = peer.PartitionBatch{
			Key: req.Key, Batch: part.Batch, ExpectedOffset: part.ExpectedOffset, IgnoreKeyMismatch: part.IgnoreKeyMismatch, Condition: part.condition,
		}
	}
	results, err := p.client.node(leader).Append(ctx, forLeader)
	for i, req := range requests {
		outcome := &p.outcomes[req.Index]
		if err != nil {
			req.Err = timeoutErrorOr(ctx, err)
			outcome.Uncertain = outcome.Uncertain || !errors.Is(err, peer.ErrNotDelivered)
			continue
		}
		req.Err, outcome.FirstOffset = errorOrNil(results[i].Err), results[i].FirstOffset
		outcome.Uncertain = outcome.Uncertain || results[i].Uncertain
		if req.Err == nil {
			outcome.Duplicates, outcome.epoch = results[i].Duplicates, results[i].Epoch
			outcome.Count = cmp.Or(results[i].Count, forLeader[i].Batch.Count()-outcome.Duplicates.Len())
		}
	}
}

// needsRetryKey reports whether an attempt at this leader could be interrupted by the network or by
// a change of leader, so that a retry needs a retry key to avoid a duplicate. Omitting the key
// otherwise saves the log from remembering it.
func (p *produceCall) needsRetryKey(leader int) bool {
	// With more than one broker, even a partition's only replica can move to another broker.
	return leader != p.client.router.Self || len(p.client.router.Cache.View().Brokers) > 1
}

func (p *produceCall) shouldRetry(view *meta.View, req *route.Request) bool {
	if p.outcomes[req.Index].Uncertain && (!p.keyed[req.Index] || time.Since(p.started) > retryWindow) {
		return false
	}
	switch apierr.From(req.Err).Code {
	case apierr.LeaderUnavailable, apierr.NotEnoughReplicas:
	case apierr.StorageFull:
		if p.topic.Replicas == 1 {
			return false
		}
	default:
		return false
	}
	// A retry is useful only if enough of the replicas are running and able to take the write.
	topic, _ := view.Topic(p.topic.Name)
	return view.CanTakeWrites(meta.TopicPartition{Topic: topic, Partition: view.Partition(req.Key)})
}

// timeoutErrorOr returns a Timeout error if the deadline of ctx has passed, and err otherwise.
func timeoutErrorOr(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return apierr.New(apierr.Timeout, "the partition's leader did not answer in time")
	}
	return err
}
