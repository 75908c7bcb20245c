package metastore

import (
	"context"
	"errors"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// parallelTransactions is the most transactions that one call of ChangePartitions has in progress.
// etcd commits those that arrive together with one fsync.
const parallelTransactions = 16

// ChangePartitions applies each change whose comparisons hold, independently and in any order. It
// returns the revision at which each change was applied, or 0 for a change that was not. After an
// error, a change with revision 0 may still be applied later.
func (c *Client) ChangePartitions(ctx context.Context, changes ...meta.PartitionChange) (revisions []int64, err error) {
	revisions = make([]int64, len(changes))
	transactions, ctx := errgroup.WithContext(ctx)
	transactions.SetLimit(parallelTransactions)
	for from := 0; from < len(changes); from += chunkOps {
		to := min(from+chunkOps, len(changes))
		transactions.Go(func() error { return c.changeInOneTransaction(ctx, changes[from:to], revisions[from:to]) })
	}
	return revisions, transactions.Wait()
}

// changeInOneTransaction stores, in revisions, the revision of each change that was applied.
func (c *Client) changeInOneTransaction(ctx context.Context, changes []meta.PartitionChange, revisions []int64) error {
	ops := make([]clientv3.Op, len(changes))
	for i, change := range changes {
		ops[i] = c.changeOp(change)
	}
	reply, err := c.Txn(ctx, nil, ops...)
	if err != nil {
		return err
	}
	for i, result := range reply.Responses {
		if result.GetResponseTxn().Succeeded {
			revisions[i] = reply.Header.Revision
		}
	}
	return nil
}

func (c *Client) changeOp(change meta.PartitionChange) clientv3.Op {
	key := c.keys.partition(change.Key)
	compare := conditions(Unchanged(key, change.Next.Revision))
	if change.Promotes != 0 {
		compare = append(compare, Unchanged(c.keys.liveBroker(change.Promotes), change.PromotesRevision))
	}
	if change.Term != 0 {
		compare = append(compare, c.controllerTermIs(change.Term))
	}
	return clientv3.OpTxn(compare, []clientv3.Op{Put(key, change.Next)}, nil)
}

// Partition reads a partition's record directly from etcd.
func (c *Client) Partition(ctx context.Context, key meta.PartitionKey) (p meta.Partition, err error) {
	p.Revision, err = c.get(ctx, c.keys.partition(key), &p)
	return p, err
}

// DropReplicaIfOrdered calls remove if etcd itself, and not just a cached view, orders
// the broker to delete its copy of the partition. It then records that as done.
func (c *Client) DropReplicaIfOrdered(ctx context.Context, key meta.PartitionKey, broker int, remove func() error) error {
	for {
		p, err := c.Partition(ctx, key)
		if err != nil || !slices.Contains(p.Dropped, broker) {
			return err
		}
		if err := remove(); err != nil {
			return err
		}
		name := c.keys.partition(key)
		if _, err := c.write(ctx, conditions(Unchanged(name, p.Revision)), Put(name, p.WithoutDropOrder(broker))); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}
