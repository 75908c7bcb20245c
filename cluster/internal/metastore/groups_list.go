package metastore

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// GroupNames returns the sorted names of each topic's groups.
func (c *Client) GroupNames(ctx context.Context, topicIDs []string) ([][]string, error) {
	reads := make([]clientv3.Op, len(topicIDs))
	for i, id := range topicIDs {
		reads[i] = clientv3.OpGet(c.keys.groupIndex(id), clientv3.WithPrefix(), clientv3.WithKeysOnly())
	}
	names := make([][]string, len(topicIDs))
	return names, c.readInChunks(ctx, reads, func(i int, kvs []*mvccpb.KeyValue, _ int64) error {
		for _, kv := range kvs {
			names[i] = append(names[i], string(kv.Key[len(reads[i].KeyBytes()):]))
		}
		return nil
	})
}

// Groups is like Group for many groups. They may be read at different revisions.
func (c *Client) Groups(ctx context.Context, keys []meta.GroupKey) ([]*meta.Group, error) {
	reads := make([]clientv3.Op, len(keys))
	for i, key := range keys {
		reads[i] = c.readGroupOp(key)
	}
	groups := make([]*meta.Group, len(keys))
	return groups, c.readInChunks(ctx, reads, func(i int, kvs []*mvccpb.KeyValue, revision int64) (err error) {
		groups[i], err = c.decodeGroup(keys[i], kvs, revision)
		return err
	})
}

// readInChunks runs the reads in as few transactions as it can, and calls found with the index and the
// result of each. Calls of found may be concurrent.
func (c *Client) readInChunks(ctx context.Context, reads []clientv3.Op, found func(i int, kvs []*mvccpb.KeyValue, revision int64) error) error {
	transactions, ctx := errgroup.WithContext(ctx)
	transactions.SetLimit(parallelTransactions)
	for from := 0; from < len(reads); from += chunkOps {
		transactions.Go(func() error {
			reply, err := c.Txn(ctx, nil, reads[from:min(from+chunkOps, len(reads))]...)
			for i := 0; err == nil && i < len(reply.Responses); i++ {
				err = found(from+i, reply.Responses[i].GetResponseRange().Kvs, reply.Header.Revision)
			}
			return err
		})
	}
	return transactions.Wait()
}
