package metastore

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const (
	// batchChanges is the most changes in one transaction. etcd subtracts their number, and one
	// for the read of the group, from the 128 operations that each change may have.
	batchChanges = 16
	// batchLinger is the longest that a batch waits for more changes from the callers of the
	// previous batch.
	batchLinger = time.Millisecond
	// batchesWithoutLinger is how many batches are sent without waiting after two such waits in a
	// row have timed out.
	batchesWithoutLinger = 16
	// queueIdleTime is how long a group's queue waits for another change before it is removed. A member that
	// takes less time between its polls continues the same commitSeries.
	queueIdleTime = 100 * time.Millisecond
)

// changeBatch is a set of changes to one group that share a transaction, each with its own
// comparisons. It collects changes while etcd is committing the previous batch.
type changeBatch struct {
	changes []*GroupChange
	// sent is closed as the transaction is sent, and done when the batch has its outcome. A batch that
	// fails with an earlier one is never sent.
	sent, done chan struct{}

	// These fields hold the outcome. They may be read once done is closed.
	applied []bool
	after   *meta.Group
	err     error
}

// batchQueue holds the batches of one group that have not been sent yet. It exists while a goroutine
// runs commitQueued on it, and Client.queuesMu guards it.
type batchQueue struct {
	batches []*changeBatch
	// filled is signalled when the first queued batch holds as many changes as the field expected
	// says.
	expected int
	filled   chan struct{}
	// arrived is signalled when a change is queued, and cleared when a batch is taken.
	arrived chan struct{}
}

// StartBatched begins to commit the change, and returns a function that waits for the result that
// Commit would give. Concurrent changes share one write to etcd's log and one read of the group.
// The change may have up to 127-batchChanges operations, must compare every key that it writes,
// and must not write keys under meta.GroupMembership. The resulting group is shared with the other
// callers, and may include their changes and later ones.
//
// StartBatched returns only once the transaction is on its way. Work that the caller does before it
// waits then overlaps etcd's fsync, and does not delay the callers that the batch is waiting for.
func (c *GroupChange) StartBatched(ctx context.Context) (wait func() (*meta.Group, error)) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	b, index := c.client.enqueue(ctx, c)
	select {
	case <-b.sent:
		runtime.Gosched() // The goroutines that carry the transaction run first.
	case <-b.done:
	case <-ctx.Done():
	}
	return func() (*meta.Group, error) {
		defer cancel()
		return b.await(ctx, index)
	}
}

func (b *changeBatch) await(ctx context.Context, index int) (*meta.Group, error) {
	select {
	case <-b.done:
	case <-ctx.Done():
	}
	select {
	case <-b.done: // The outcome counts even if the caller comes for it after the deadline.
	default:
		return nil, errEtcdUnavailable(ctx.Err())
	}
	if b.err == nil && !b.applied[index] {
		return nil, ErrConflict
	}
	return b.after, b.err
}

func (c *Client) enqueue(ctx context.Context, change *GroupChange) (_ *changeBatch, index int) {
	c.queuesMu.Lock()
	defer c.queuesMu.Unlock()
	q := c.queues[change.key]
	if q == nil {
		q = &batchQueue{filled: make(chan struct{}, 1), arrived: make(chan struct{}, 1)}
		c.queues[change.key] = q
		go c.commitQueued(context.WithoutCancel(ctx), change.key, q)
	}
	if n := len(q.batches); n == 0 || !q.batches[n-1].accepts(change) {
		q.batches = append(q.batches, &changeBatch{sent: make(chan struct{}), done: make(chan struct{})})
	}
	if len(q.arrived) == 0 {
		q.arrived <- struct{}{}
	}
	b := q.batches[len(q.batches)-1]
	b.changes = append(b.changes, change)
	if q.expected > 0 && (len(q.batches) > 1 || len(b.changes) == q.expected) {
		q.expected = 0
		q.filled <- struct{}{}
	}
	return b, len(b.changes) - 1
}

// accepts reports whether the change can join the batch. Two changes that write the same key
// cannot share a batch, because etcd evaluates all of a transaction's comparisons before any of
// its writes.
func (b *changeBatch) accepts(change *GroupChange) bool {
	return len(b.changes) < batchChanges && !slices.ContainsFunc(b.changes, change.writesSameKeyAs)
}

// commitQueued commits a group's batches one after another, until none has come for queueIdleTime.
//
// Members that poll in a tight loop would split into two sets, each of which waits for the other's
// fsync. To prevent that, the next batch waits briefly for the callers of the previous batch, as
// long as they keep returning within batchLinger.
func (c *Client) commitQueued(ctx context.Context, key meta.GroupKey, q *batchQueue) {
	skipLinger, timedOut := 0, false
	var series commitSeries
	for b := c.dequeue(key, q); b != nil; b = c.dequeue(key, q) {
		c.commitBatch(ctx, key, b, &series)
		if skipLinger = max(skipLinger-1, 0); c.finishBatch(q, b, skipLinger == 0) {
			select {
			case <-q.filled:
				timedOut = false
			case <-time.After(batchLinger):
				if timedOut {
					skipLinger = batchesWithoutLinger
				}
				timedOut = true
			}
		}
		if c.waitIfIdle(q) {
			skipLinger, timedOut = 0, false
		}
	}
}

// waitIfIdle reports whether the queue is empty, and if so waits up to queueIdleTime for a change.
func (c *Client) waitIfIdle(q *batchQueue) (wasIdle bool) {
	c.queuesMu.Lock()
	wasIdle = len(q.batches) == 0
	c.queuesMu.Unlock()
	if wasIdle {
		select {
		case <-q.arrived:
		case <-time.After(queueIdleTime):
		case <-c.etcd.ctx.Done():
		}
	}
	return wasIdle
}

// dequeue returns the next batch. If there is none, it removes the queue and returns nil.
func (c *Client) dequeue(key meta.GroupKey, q *batchQueue) (b *changeBatch) {
	c.queuesMu.Lock()
	defer c.queuesMu.Unlock()
	if q.expected = 0; len(q.filled) > 0 {
		<-q.filled // This signal arrived after the wait had timed out.
	}
	if len(q.arrived) > 0 {
		<-q.arrived
	}
	if len(q.batches) == 0 {
		delete(c.queues, key)
		return nil
	}
	b, q.batches = q.batches[0], q.batches[1:]
	return b
}

// commitBatch sets the batch's outcome. It first tries all the changes as one, which costs etcd less than
// a nested transaction for each. That fails only if one of them has a conflict, which is rare.
func (c *Client) commitBatch(ctx context.Context, key meta.GroupKey, b *changeBatch, series *commitSeries) {
	all, fits := mergeChanges(b.changes)
	close(b.sent)
	if fits {
		after, err := series.commit(ctx, &all)
		switch {
		case !errors.Is(err, ErrConflict):
			b.applied, b.after, b.err = slices.Repeat([]bool{true}, len(b.changes)), after, err
			return
		case len(b.changes) == 1:
			b.applied = []bool{false}
			return
		}
	}
	c.commitEachChange(ctx, key, b)
}

// commitEachChange commits a batch's changes in one transaction, but each under only its own comparisons.
func (c *Client) commitEachChange(ctx context.Context, key meta.GroupKey, b *changeBatch) {
	ops := make([]clientv3.Op, len(b.changes), len(b.changes)+1)
	for i, change := range b.changes {
		ops[i] = clientv3.OpTxn(change.compare, change.ops, nil)
	}
	reply, err := c.Txn(ctx, nil, append(ops, c.readGroupOp(key))...)
	if b.err = err; err != nil {
		return
	}
	for _, response := range reply.Responses[:len(ops)] {
		b.applied = append(b.applied, response.GetResponseTxn().Succeeded)
	}
	b.after, b.err = c.decodeGroupReply(key, reply)
}

// finishBatch wakes a batch's callers, and reports whether the next batch should wait for them to
// return. If the batch failed, every queued batch fails with it, so that an outage leaves no
// backlog.
func (c *Client) finishBatch(q *batchQueue, b *changeBatch, mayExpect bool) (expecting bool) {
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
