package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// retryWindow is how long a share that may be in a log is still retried. It
// lies well inside the time for which logs remember retry keys.
const retryWindow = time.Minute

// Produce appends each share to its partition and returns their outcomes, in
// order. A share without an error is fsynced on every in-sync replica. The
// batches are not kept, but may be stamped with a retry key: sending one again
// stores nothing, so each call needs batches of its own.
func (b *Broker) Produce(ctx context.Context, t Topic, shares []Share) []Outcome {
	p := &production{
		broker: b, topic: t, shares: shares, started: time.Now(),
		outcomes: make([]Outcome, len(shares)), keyed: make([]bool, len(shares)),
	}
	partitions := make([]int, len(shares))
	for i, share := range shares {
		partitions[i] = share.Partition
	}
	var written Traffic
	for i, e := range (route{b, t, p.attempt, p.retry}).run(ctx, partitions...) {
		outcome := &p.outcomes[i]
		outcome.Err = e.err
		// Under the client's key, an earlier request may have reached a log
		// that this one could not look into.
		unchecked := e.err != nil && shares[i].Batch.HasClientKey() && apierr.From(e.err).Code.Retryable()
		outcome.Uncertain = e.err != nil && (outcome.Uncertain || unchecked)
		if e.err == nil {
			written.RecordsIn += int64(shares[i].Batch.Count())
			written.BytesIn += int64(len(shares[i].Batch))
		}
	}
	if written.RecordsIn > 0 {
		b.traffic.Add(t.ID, time.Now().Unix(), written)
	}
	return p.outcomes
}

// production is one call of Produce. Attempts at different leaders run at the
// same time, each on its own shares and outcomes.
type production struct {
	broker   *Broker
	topic    Topic
	shares   []Share
	outcomes []Outcome
	keyed    []bool // whether the share's batch carries a key
	started  time.Time
}

func (p *production) attempt(ctx context.Context, leader int, errands []*errand) {
	shares := make([]peer.PartitionBatch, len(errands))
	for i, e := range errands {
		share := p.shares[e.index]
		if !p.keyed[e.index] && (share.Batch.HasClientKey() || p.needsKey(leader)) {
			p.keyed[e.index] = true
			var key [16]byte
			rand.Read(key[:])
			share.Batch.SetRetryKey(key) // a client's key stays
		}
		shares[i] = peer.PartitionBatch{Key: e.key, Batch: share.Batch, ExpectedOffset: share.ExpectedOffset}
	}
	results, err := p.broker.replicas.Node(leader).Append(ctx, shares)
	for i, e := range errands {
		outcome := &p.outcomes[e.index]
		if err != nil {
			e.err = timedOutOr(ctx, err)
			outcome.Uncertain = outcome.Uncertain || !errors.Is(err, peer.ErrNotDelivered)
			continue
		}
		e.err, outcome.FirstOffset = orNil(results[i].Err), results[i].FirstOffset
		outcome.Uncertain = outcome.Uncertain || results[i].Uncertain
	}
}

// needsKey reports whether an attempt at this leader can be cut off halfway by
// the network or by a change of leader. One that cannot saves the log a key.
func (p *production) needsKey(leader int) bool {
	return leader != p.broker.config.ID || len(p.broker.cache.View().Brokers) > 1 // even a sole replica can move
}

func (p *production) retry(view *meta.View, e *errand) bool {
	if p.outcomes[e.index].Uncertain && (!p.keyed[e.index] || time.Since(p.started) > retryWindow) {
		return false
	}
	switch apierr.From(e.err).Code {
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
	partition, able := meta.TopicPartition{Topic: topic, Partition: view.Partition(e.key)}, 0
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
