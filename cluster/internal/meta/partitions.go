package meta

import (
	"context"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Change replaces a partition's record, provided that the record still has
// Next.Revision.
type Change struct {
	Key  PartitionKey
	Next Partition
	// Trusts is the broker, if any, that the change makes leader or takes into
	// the in-sync set. Its live record must still have TrustsRevision, so that
	// nothing learned of one process is credited to its successor.
	Trusts         int
	TrustsRevision int64
	// Term, for a controller's change, must still be the controller's term.
	Term int64
}

// ChangePartitions tries each change on its own, several to a transaction.
// It returns the revision at which each was applied, or 0 where it was not.
// After an error, those at 0 may still be applied.
func (c *Client) ChangePartitions(ctx context.Context, changes ...Change) (revisions []int64, err error) {
	revisions = make([]int64, len(changes))
	done := 0
	for chunk := range slices.Chunk(changes, chunkOps) {
		ops := make([]clientv3.Op, len(chunk))
		for i, change := range chunk {
			ops[i] = c.changeOp(change)
		}
		reply, err := c.Txn(ctx, nil, ops...)
		if err != nil {
			return revisions, err
		}
		for _, result := range reply.Responses {
			if result.GetResponseTxn().Succeeded {
				revisions[done] = reply.Header.Revision
			}
			done++
		}
	}
	return revisions, nil
}

func (c *Client) changeOp(change Change) clientv3.Op {
	key := c.keys.partition(change.Key)
	compare := when(Unchanged(key, change.Next.Revision))
	if change.Trusts != 0 {
		compare = append(compare, Unchanged(c.keys.live(change.Trusts), change.TrustsRevision))
	}
	if change.Term != 0 {
		compare = append(compare, c.inTerm(change.Term))
	}
	return clientv3.OpTxn(compare, []clientv3.Op{Put(key, change.Next)}, nil)
}

// Partition reads a partition's record straight from etcd.
func (c *Client) Partition(ctx context.Context, key PartitionKey) (p Partition, err error) {
	p.Revision, err = c.get(ctx, c.keys.partition(key), &p)
	return p, err
}
