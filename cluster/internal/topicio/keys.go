package topicio

import (
	"context"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/route"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// KeyQuery asks for the latest record of one key of a compacted topic.
type KeyQuery struct {
	// Partition must be the partition that the key selects.
	Partition int
	Key       []byte
	// IfNoneMatch lists the ETags that the caller already has, or is AnyETag alone.
	IfNoneMatch []string
	// WaitOver, unless it is nil, makes the call wait until the channel closes, for as long as IfNoneMatch
	// matches the key's record. If IfNoneMatch is empty, the call waits for as long as the key has no value.
	WaitOver <-chan struct{}
	// Hold is how long the call waits for a leader that can answer.
	Hold time.Duration
}

// KeyValue is the answer to a KeyQuery.
type KeyValue struct {
	// ETag identifies the record, and is never used for another one of its key. It has no quotes, and
	// consists of letters, digits and hyphens.
	ETag string
	// NotModified means that the query's IfNoneMatch matches the record. Record is then not set.
	NotModified bool
	// Record belongs to the caller.
	Record store.Record
}

// KeyWrite stores a value or a tombstone under one key of a compacted topic.
type KeyWrite struct {
	// Partition must be the partition that the key selects.
	Partition int
	// Batch holds exactly one record, which has a key. The batch's idempotency key, if it has one, is
	// looked up before the conditions.
	Batch store.Batch
	// IfMatch, unless it is empty, requires the key to exist and to have one of these ETags. IfNoneMatch
	// requires that it has none of these. In both, AnyETag matches every key that exists.
	IfMatch, IfNoneMatch []string
}

// KeyOutcome says whether a KeyWrite was stored. Err and Uncertain are as in Outcome.
type KeyOutcome struct {
	// Offset and ETag are those of the stored record. For a remembered idempotency key, they describe
	// the first request.
	Offset    int64
	ETag      string
	Err       error
	Uncertain bool
}

// GetKey returns a key's latest record. The read is linearizable: it sees every write that was
// acknowledged before the call began, through any broker. The error is KeyNotFound if the key was never
// written or is deleted, and Conflict if the topic is not compacted.
func (c *Client) GetKey(ctx context.Context, t catalog.Topic, q KeyQuery) (KeyValue, error) {
	if err := catalog.CheckCompacted(t); err != nil {
		return KeyValue{}, err
	}
	query := peer.KeyQuery{Key: q.Key, Known: versionsOf(t, q.IfNoneMatch)}
	for mayWait := q.WaitOver != nil; ; {
		held, cancel := context.WithTimeout(ctx, q.Hold)
		found, err := c.askLeaderForKey(held, t, q.Partition, query, route.RetryIfLeaderUnavailable)
		cancel()
		known := query.Known.Matches(found.KeyState)
		switch {
		case err != nil:
			return KeyValue{}, err
		case mayWait && (known || !found.Exists && len(q.IfNoneMatch) == 0):
			mayWait = c.awaitKeyChange(ctx, t, q, found.KeyState)
		case !found.Exists:
			return KeyValue{}, apierr.New(apierr.KeyNotFound, "topic %q has no key %.100q", t.Name, q.Key)
		default:
			value := KeyValue{ETag: etagOf(t, found.Version), NotModified: known}
			for batch := range store.Batches(found.Batch) {
				for record := range batch.Records() {
					value.Record = *record
				}
			}
			return value, nil
		}
	}
}

// awaitKeyChange blocks until the key may have changed, and then returns true. It returns false once the
// wait is over. It goes on waiting while the partition has no leader.
func (c *Client) awaitKeyChange(ctx context.Context, t catalog.Topic, q KeyQuery, from peer.KeyState) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-q.WaitOver:
			cancel()
		case <-ctx.Done():
		}
	}()
	query := peer.KeyQuery{Key: q.Key, AwaitChangeFrom: &from}
	_, err := c.askLeaderForKey(ctx, t, q.Partition, query, func(_ *meta.View, req *route.Request) bool {
		return apierr.From(req.Err).Code.Retryable()
	})
	return err == nil && ctx.Err() == nil
}

func (c *Client) askLeaderForKey(ctx context.Context, t catalog.Topic, partition int, q peer.KeyQuery, retry func(*meta.View, *route.Request) bool) (found peer.KeyResult, err error) {
	attempt := func(ctx context.Context, leader int, requests []*route.Request) {
		q.Partition = requests[0].Key
		found, requests[0].Err = c.node(leader).ReadKey(ctx, q)
	}
	err = c.route(ctx, t, attempt, retry, partition)[0].Err
	return found, err
}

// WriteKey appends one record, which may be a tombstone, provided that the write's conditions hold. It
// works like Produce. The conditions are checked against the leader's whole log, in one step with the
// append. If one fails, the error is PreconditionFailed, and the state that it failed on is committed
// and was current during the call. The error is Conflict if the topic is not compacted.
func (c *Client) WriteKey(ctx context.Context, t catalog.Topic, w KeyWrite) KeyOutcome {
	if err := catalog.CheckCompacted(t); err != nil {
		return KeyOutcome{Err: err}
	}
	var condition peer.KeyCondition
	if len(w.IfMatch) > 0 {
		condition.Match = new(versionsOf(t, w.IfMatch))
	}
	condition.NoneMatch = versionsOf(t, w.IfNoneMatch)
	o := c.Produce(ctx, t, []PartitionBatch{{Partition: w.Partition, Batch: w.Batch, ExpectedOffset: store.AnyOffset, condition: &condition}})[0]
	if o.Uncertain && apierr.Is(o.Err, apierr.PreconditionFailed) {
		// An earlier attempt got no answer, and may yet be stored if the condition can come true again. It
		// cannot if it asks for ETags that the key no longer has.
		if len(w.IfMatch) > 0 && !slices.Contains(w.IfMatch, AnyETag) && len(w.IfNoneMatch) == 0 {
			return KeyOutcome{Err: o.Err}
		}
		o.Err = apierr.New(apierr.LeaderUnavailable, "the leader of partition %d of topic %q did not answer, so the key may or may not have been written", w.Partition, t.Name)
	}
	if o.Err != nil {
		return KeyOutcome{Err: o.Err, Uncertain: o.Uncertain}
	}
	return KeyOutcome{Offset: o.FirstOffset, ETag: etagOf(t, peer.KeyVersion{Epoch: o.epoch, Offset: o.FirstOffset})}
}
