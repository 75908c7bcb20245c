package topicio

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/feature"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/route"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// retryWindow is how long a share that may be in a log is still retried. It
// lies well inside the time for which logs remember retry keys.
const retryWindow = time.Minute

// Produce appends each share to its partition and returns their outcomes, in
// order. A share without an error is fsynced on every in-sync replica. The
// batches are not kept, but may be stamped with a retry key: sending one again
// stores nothing, so each call needs batches of its own.
//
// Delivery times need feature level 2. If some batch has them and the cluster
// cannot be raised to that level, no batch is written.
func (c *Client) Produce(ctx context.Context, t catalog.Topic, shares []PartitionBatch) []Outcome {
	if err := c.requireLevel(ctx, shares); err != nil {
		outcomes := make([]Outcome, len(shares))
		for i, share := range shares {
			outcomes[i] = Outcome{Err: err, Uncertain: mayExistAlready(share, err)}
		}
		return outcomes
	}
	p := &production{
		client: c, topic: t, shares: shares, started: time.Now(),
		outcomes: make([]Outcome, len(shares)), keyed: make([]bool, len(shares)),
	}
	partitions := make([]int, len(shares))
	for i, share := range shares {
		partitions[i] = share.Partition
	}
	var written traffic.Counts
	for i, e := range c.route(ctx, t, p.attempt, p.retry, partitions...) {
		outcome := &p.outcomes[i]
		outcome.Err = e.Err
		outcome.Uncertain = e.Err != nil && (outcome.Uncertain || mayExistAlready(shares[i], e.Err))
		if e.Err == nil {
			written.RecordsIn += int64(shares[i].Batch.Count())
			written.BytesIn += int64(len(shares[i].Batch))
		}
	}
	if written.RecordsIn > 0 {
		c.traffic.Add(t.ID, time.Now().Unix(), written)
	}
	return p.outcomes
}

// requireLevel makes sure that every broker can read the batches.
func (c *Client) requireLevel(ctx context.Context, batches []PartitionBatch) error {
	if !slices.ContainsFunc(batches, func(b PartitionBatch) bool { return b.Batch.HasDeliveryTimes() }) {
		return nil
	}
	return c.features.Require(ctx, feature.Level2, "a record with a delivery time")
}

// mayExistAlready reports whether an earlier request with the same idempotency key
// may have written the batch, to a log that this request could not check because of err.
func mayExistAlready(b PartitionBatch, err error) bool {
	return b.Batch.HasClientKey() && apierr.From(err).Code.Retryable()
}

// production is one call of Produce. Attempts at different leaders run at the
// same time, each on its own shares and outcomes.
type production struct {
	client   *Client
	topic    catalog.Topic
	shares   []PartitionBatch
	outcomes []Outcome
	keyed    []bool // whether the share's batch carries a key
	started  time.Time
}

func (p *production) attempt(ctx context.Context, leader int, requests []*route.Request) {
	shares := make([]peer.PartitionBatch, len(requests))
	for i, e := range requests {
		share := p.shares[e.Index]
		if !p.keyed[e.Index] && (share.Batch.HasClientKey() || p.needsKey(leader)) {
			p.keyed[e.Index] = true
			var key [16]byte
			rand.Read(key[:])
			share.Batch.SetRetryKey(key) // a client's key stays
		}
		shares[i] = peer.PartitionBatch{Key: e.Key, Batch: share.Batch, ExpectedOffset: share.ExpectedOffset}
	}
	results, err := p.client.node(leader).Append(ctx, shares)
	for i, e := range requests {
		outcome := &p.outcomes[e.Index]
		if err != nil {
			e.Err = timedOutOr(ctx, err)
			outcome.Uncertain = outcome.Uncertain || !errors.Is(err, peer.ErrNotDelivered)
			continue
		}
		e.Err, outcome.FirstOffset = orNil(results[i].Err), results[i].FirstOffset
		outcome.Uncertain = outcome.Uncertain || results[i].Uncertain
	}
}

// needsKey reports whether an attempt at this leader can be cut off halfway by
// the network or by a change of leader. One that cannot saves the log a key.
func (p *production) needsKey(leader int) bool {
	return leader != p.client.router.Self || len(p.client.router.Cache.View().Brokers) > 1 // even a sole replica can move
}

func (p *production) retry(view *meta.View, e *route.Request) bool {
	if p.outcomes[e.Index].Uncertain && (!p.keyed[e.Index] || time.Since(p.started) > retryWindow) {
		return false
	}
	switch apierr.From(e.Err).Code {
	case apierr.LeaderUnavailable, apierr.NotEnoughReplicas:
	case apierr.StorageFull:
		if p.topic.Replicas == 1 {
			return false
		}
	default:
		return false
	}
	// Holding the request helps only if the brokers that are up can take it.
	topic, _ := view.Topic(p.topic.Name)
	partition, able := meta.TopicPartition{Topic: topic, Partition: view.Partition(e.Key)}, 0
	for _, id := range partition.Replicas {
		if live, ok := view.Live[id]; ok && !live.Full && !partition.Bootstrapping(id) {
			able++
		}
	}
	return able >= partition.MinInSync()
}

// timedOutOr names the deadline as the cause of a call that it cut short.
func timedOutOr(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return apierr.New(apierr.Timeout, "the partition's leader did not answer in time")
	}
	return err
}
