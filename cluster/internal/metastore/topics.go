package metastore

import (
	"context"
	"errors"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// draftTTL is how long a creation may take before its keys count as abandoned.
const draftTTL = time.Minute

// CreateTopic writes the partitions in several transactions, and then writes the topic's key,
// which makes the topic exist. It returns ErrConflict if the name is taken in any letter case.
func (c *Client) CreateTopic(ctx context.Context, topic meta.Topic, partitions []meta.Partition) (revision int64, err error) {
	lease, err := c.GrantLease(ctx, draftTTL)
	if err != nil {
		return 0, err
	}
	// Revoking the lease deletes the draft, so a write of the topic that timed out can no longer
	// commit. If the revocation fails too, the lease expires.
	defer func() { _ = c.RevokeLease(context.WithoutCancel(ctx), lease) }()

	draft, free := c.keys.topicDraft(topic.ID), Unchanged(c.keys.topic(topic.Name), 0)
	drafted, err := c.write(ctx, conditions(free), Put(draft, struct{}{}, clientv3.WithLease(clientv3.LeaseID(lease))))
	if err != nil {
		return 0, err
	}
	return c.commitTopic(ctx, conditions(free, Unchanged(draft, drafted)), topic, partitions)
}

// UpdateTopic replaces the record that had topic.Revision. The added
// partitions are the topic's last ones.
func (c *Client) UpdateTopic(ctx context.Context, topic meta.Topic, added []meta.Partition) (revision int64, err error) {
	return c.commitTopic(ctx, conditions(Unchanged(c.keys.topic(topic.Name), topic.Revision)), topic, added)
}

func (c *Client) commitTopic(ctx context.Context, guard []clientv3.Cmp, topic meta.Topic, added []meta.Partition) (revision int64, err error) {
	ops := make([]clientv3.Op, 0, len(added)+1)
	for i, p := range added {
		ops = append(ops, Put(c.keys.partition(meta.PartitionKey{TopicID: topic.ID, Index: topic.Partitions - len(added) + i}), p))
	}
	ops = append(ops, Put(c.keys.topic(topic.Name), topic))
	for chunk := range slices.Chunk(ops, chunkOps) {
		if revision, err = c.write(ctx, guard, chunk...); err != nil {
			return 0, err
		}
	}
	return revision, nil
}

// DeleteTopic removes the topic that had topic.Revision, with its partitions,
// queues and groups, and orders the brokers to delete its data.
func (c *Client) DeleteTopic(ctx context.Context, topic meta.Topic, brokers []int) (revision int64, err error) {
	key := c.keys.topic(topic.Name)
	return c.write(ctx, conditions(Unchanged(key, topic.Revision)),
		clientv3.OpDelete(key),
		clientv3.OpDelete(c.keys.partitions(topic.ID), clientv3.WithPrefix()),
		clientv3.OpDelete(c.keys.queues(topic.ID), clientv3.WithPrefix()),
		clientv3.OpDelete(c.keys.queueLogs(topic.ID), clientv3.WithPrefix()),
		clientv3.OpDelete(c.keys.groupsPrefix()+topic.ID+"/", clientv3.WithPrefix()),
		Put(c.keys.topicDeletion(topic.ID), meta.Deletion{Name: topic.Name, Pending: brokers}))
}

// DeleteTopicDataIfOrdered calls remove if etcd itself, and not just a cached view,
// orders the broker to delete the topic's data. It then records that as done;
// the last broker to do so removes the order.
func (c *Client) DeleteTopicDataIfOrdered(ctx context.Context, topicID string, broker int, remove func() error) error {
	key := c.keys.topicDeletion(topicID)
	for {
		var order meta.Deletion
		revision, err := c.get(ctx, key, &order)
		if err != nil || !slices.Contains(order.Pending, broker) {
			return err
		}
		if err := remove(); err != nil {
			return err
		}
		order.Pending = slices.DeleteFunc(order.Pending, func(id int) bool { return id == broker })
		op := Put(key, order)
		if len(order.Pending) == 0 {
			op = clientv3.OpDelete(key)
		}
		if _, err := c.write(ctx, conditions(Unchanged(key, revision)), op); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// DiscardAbandonedTopic removes the partitions of a topic that View.AbandonedTopics returned.
func (c *Client) DiscardAbandonedTopic(ctx context.Context, topicID string, term int64) error {
	_, err := c.write(ctx, conditions(c.controllerTermIs(term)), clientv3.OpDelete(c.keys.partitions(topicID), clientv3.WithPrefix()))
	return err
}
