package metastore

import (
	"context"
	"fmt"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// groupIndex is the name of a pseudo-group under each topic that has one empty
// key for every real group, so that groups can be listed cheaply. No real group
// can have this name.
const groupIndex = "_index"

func (k etcdKeys) group(key meta.GroupKey) string {
	return k.groupsPrefix() + key.TopicID + "/" + key.Name + "/"
}

func (k etcdKeys) groupIndex(topicID string) string {
	return k.group(meta.GroupKey{TopicID: topicID, Name: groupIndex})
}

// Group reads a group directly from etcd.
func (c *Client) Group(ctx context.Context, key meta.GroupKey) (*meta.Group, error) {
	return c.commitAndReadGroup(ctx, key, nil, nil)
}

// commitAndReadGroup runs a transaction, and returns the group as it is after the transaction.
func (c *Client) commitAndReadGroup(ctx context.Context, key meta.GroupKey, compare []clientv3.Cmp, ops []clientv3.Op) (*meta.Group, error) {
	reply, err := c.Txn(ctx, compare, append(ops, c.readGroupOp(key))...)
	if err != nil {
		return nil, err
	}
	return c.decodeGroupReply(key, reply)
}

func (c *Client) readGroupOp(key meta.GroupKey) clientv3.Op {
	return clientv3.OpGet(c.keys.group(key), clientv3.WithPrefix())
}

// decodeGroupReply decodes the reply to a transaction that ends with readGroupOp.
func (c *Client) decodeGroupReply(key meta.GroupKey, reply *clientv3.TxnResponse) (*meta.Group, error) {
	return c.decodeGroup(key, reply.Responses[len(reply.Responses)-1].GetResponseRange().Kvs, reply.Header.Revision)
}

// decodeGroup decodes all of a group's keys, as they were at the revision.
func (c *Client) decodeGroup(key meta.GroupKey, kvs []*mvccpb.KeyValue, revision int64) (*meta.Group, error) {
	prefix := c.keys.group(key)
	g := meta.NewGroup(revision)
	for _, kv := range kvs {
		if err := g.Apply(string(kv.Key[len(prefix):]), toEtcdValue(kv)); err != nil {
			return nil, fmt.Errorf("etcd key %q: %w", kv.Key, err)
		}
	}
	return g, nil
}

// AwaitMembershipChange returns nil once a group's start record, or the live record of one of its
// members, has been written or deleted after the revision.
func (c *Client) AwaitMembershipChange(ctx context.Context, key meta.GroupKey, revision int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watch, err := c.watchPrefix(ctx, c.keys.group(key)+meta.GroupMembership, revision+1)
	for err == nil {
		var reply *etcdserverpb.WatchResponse
		if reply, err = watch.receive(); len(reply.GetEvents()) > 0 {
			return nil
		}
	}
	return err
}

// CountGroups returns how many groups a topic has.
func (c *Client) CountGroups(ctx context.Context, topicID string) (int64, error) {
	reply, err := c.Txn(ctx, nil, clientv3.OpGet(c.keys.groupIndex(topicID), clientv3.WithPrefix(), clientv3.WithCountOnly()))
	if err != nil {
		return 0, err
	}
	return reply.Responses[0].GetResponseRange().Count, nil
}
