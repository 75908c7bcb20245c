package metastore

import (
	"context"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const (
	// batchChanges is the most changes in one transaction. etcd counts them, and
	// the read of the group, against the 128 operations of each.
	batchChanges = 16
	// muster is the longest that a batch waits for the writers of the one before it.
	muster = time.Millisecond
	// restAfterMuster is how many batches go at once after one has waited in vain.
	restAfterMuster = 16
)

// batch is changes to one group that share a transaction, each under its own
// comparisons. It gathers while the batch before it is in etcd.
type batch struct {
	changes []*GroupChange
	done    chan struct{}

	// The outcome, to be read after done.
	applied []bool
	after   *meta.Group
	err     error
}

// queue is the batches of one group that wait for their turn. It exists while
// a goroutine runs drain on it, and Client.queuesMu guards it.
type queue struct {
	batches []*batch
	// filled is signalled when the first batch reaches expected changes.
	expected int
	filled   chan struct{}
}

// CommitShared is Commit for frequent changes, which share one write to etcd's log
// and one read of the group. The change may have up to 127-batchChanges operations,
// may write nothing that it does not compare, and must leave the roster alone. The
// group that it returns is shared too, and may include the others' changes.
func (c *GroupChange) CommitShared(ctx context.Context) (*meta.Group, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	b, place := c.client.enqueue(ctx, c)
	return b.await(ctx, place)
}

func (b *batch) await(ctx context.Context, place int) (*meta.Group, error) {
	select {
	case <-b.done:
	case <-ctx.Done():
		return nil, unavailable(ctx.Err())
	}
	if b.err == nil && !b.applied[place] {
		return nil, ErrConflict
	}
	return b.after, b.err
}

func (c *Client) enqueue(ctx context.Context, change *GroupChange) (_ *batch, place int) {
	c.queuesMu.Lock()
	defer c.queuesMu.Unlock()
	q := c.queues[change.key]
	if q == nil {
		q = &queue{filled: make(chan struct{}, 1)}
		c.queues[change.key] = q
		go c.drain(context.WithoutCancel(ctx), change.key, q)
	}
	if n := len(q.batches); n == 0 || !q.batches[n-1].takes(change) {
		q.batches = append(q.batches, &batch{done: make(chan struct{})})
	}
	b := q.batches[len(q.batches)-1]
	b.changes = append(b.changes, change)
	if q.expected > 0 && (len(q.batches) > 1 || len(b.changes) == q.expected) {
		q.expected = 0
		q.filled <- struct{}{}
	}
	return b, len(b.changes) - 1
}

// takes keeps apart changes that write the same key: etcd makes all of a
// transaction's comparisons before any of its writes.
func (b *batch) takes(change *GroupChange) bool {
	return len(b.changes) < batchChanges && !slices.ContainsFunc(b.changes, change.overlaps)
}

// drain commits a group's batches in turn, until none is left.
//
// Members that poll in a tight loop would fall into two halves, each waiting
// out the other's sync. So the next batch waits a moment for the writers of the
// last, for as long as they keep coming back that soon.
func (c *Client) drain(ctx context.Context, key meta.GroupKey, q *queue) {
	resting := 0
	for b := c.dequeue(key, q); b != nil; b = c.dequeue(key, q) {
		c.commitBatch(ctx, key, b)
		if resting = max(resting-1, 0); c.publish(q, b, resting == 0) {
			select {
			case <-q.filled:
			case <-time.After(muster):
				resting = restAfterMuster
			}
		}
	}
}

// dequeue returns the next batch or, having removed the queue, nil.
func (c *Client) dequeue(key meta.GroupKey, q *queue) (b *batch) {
	c.queuesMu.Lock()
	defer c.queuesMu.Unlock()
	if q.expected = 0; len(q.filled) > 0 {
		<-q.filled // it came too late
	}
	if len(q.batches) == 0 {
		delete(c.queues, key)
		return nil
	}
	b, q.batches = q.batches[0], q.batches[1:]
	return b
}

func (c *Client) commitBatch(ctx context.Context, key meta.GroupKey, b *batch) {
	ops := make([]clientv3.Op, len(b.changes), len(b.changes)+1)
	for i, change := range b.changes {
		ops[i] = clientv3.OpTxn(change.compare, change.ops, nil)
	}
	reply, err := c.Txn(ctx, nil, append(ops, c.readGroup(key))...)
	if b.err = err; err != nil {
		return
	}
	for _, response := range reply.Responses[:len(ops)] {
		b.applied = append(b.applied, response.GetResponseTxn().Succeeded)
	}
	b.after, b.err = c.groupIn(key, reply)
}

// publish makes a batch's outcome known, and reports whether its writers are
// now expected back. A failure is also that of all who wait, so that an outage
// leaves no backlog.
func (c *Client) publish(q *queue, b *batch, mayExpect bool) (expecting bool) {
	c.queuesMu.Lock()
	defer c.queuesMu.Unlock()
	close(b.done)
	waiting := 0
	for _, next := range q.batches {
		if waiting += len(next.changes); b.err != nil {
			next.err = b.err
			close(next.done)
		}
	}
	if b.err != nil {
		q.batches = nil
	} else if mayExpect && len(q.batches) <= 1 && waiting < batchChanges {
		q.expected = min(waiting+len(b.changes), batchChanges)
	}
	return q.expected > 0
}
