package meta

import (
	"context"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// batchChanges is the most changes in one transaction. etcd counts them, and the
// read of the group, against the 128 operations of each.
const batchChanges = 16

// batch is changes to one group that share a transaction, each under its own
// comparisons. It gathers while the batch before it is in etcd.
type batch struct {
	changes []*GroupChange
	done    chan struct{}

	// The outcome, to be read after done.
	applied []bool
	after   *Group
	err     error
}

// batches holds, by group, the batch that is in etcd and those that wait behind it.
type batches struct {
	mu      sync.Mutex
	byGroup map[GroupKey][]*batch
}

// CommitShared is Commit for frequent changes, which share one write to etcd's log
// and one read of the group. The change may have up to 127-batchChanges operations,
// may write nothing that it does not compare, and must leave the roster alone. The
// group that it returns is shared too, and may include the others' changes.
func (c *GroupChange) CommitShared(ctx context.Context) (*Group, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	b, place := c.client.enqueue(ctx, c)
	return b.await(ctx, place)
}

func (b *batch) await(ctx context.Context, place int) (*Group, error) {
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
	c.batches.mu.Lock()
	defer c.batches.mu.Unlock()
	queue := c.batches.byGroup[change.key]
	if n := len(queue); n < 2 || !queue[n-1].takes(change) {
		queue = append(queue, &batch{done: make(chan struct{})})
		c.batches.byGroup[change.key] = queue
	}
	b := queue[len(queue)-1]
	b.changes = append(b.changes, change)
	if len(queue) == 1 {
		go c.drain(context.WithoutCancel(ctx), change.key, b)
	}
	return b, len(b.changes) - 1
}

// takes keeps apart changes that write the same key: etcd makes all of a
// transaction's comparisons before any of its writes.
func (b *batch) takes(change *GroupChange) bool {
	return len(b.changes) < batchChanges && !slices.ContainsFunc(b.changes, change.overlaps)
}

// drain commits a group's batches in turn, until none is left or one fails.
func (c *Client) drain(ctx context.Context, key GroupKey, b *batch) {
	for b != nil {
		c.commitBatch(ctx, key, b)
		b = c.batches.finish(key, b)
	}
}

func (c *Client) commitBatch(ctx context.Context, key GroupKey, b *batch) {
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

// finish publishes a batch's outcome and returns the next one, or nil. A failure
// is also that of all who wait, so that an outage leaves no backlog.
func (bs *batches) finish(key GroupKey, b *batch) *batch {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	close(b.done)
	rest := bs.byGroup[key][1:]
	if b.err == nil && len(rest) > 0 {
		bs.byGroup[key] = rest
		return rest[0]
	}
	for _, waiting := range rest {
		waiting.err = b.err
		close(waiting.done)
	}
	delete(bs.byGroup, key)
	return nil
}
