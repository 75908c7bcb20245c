package metastore

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

func (k etcdKeys) queues(topicID string) string {
	return k.statePrefix() + meta.KindQueues + "/" + topicID + "/"
}

// queueLogs is the prefix of the partition records of all of a topic's queues.
func (k etcdKeys) queueLogs(topicID string) string {
	return k.statePrefix() + meta.KindPartitions + "/" + topicID + "."
}

// CreateQueue writes a queue and the record of its log. It returns ErrConflict if the
// topic has changed, or if any of its queues was written after the view's revision.
func (c *Client) CreateQueue(ctx context.Context, view *meta.View, topic meta.Topic, q meta.Queue, log meta.Partition) (revision int64, err error) {
	queues := c.keys.queues(topic.ID)
	noneNewer := clientv3.Compare(clientv3.ModRevision(queues), "<", view.Revision+1).WithPrefix()
	return c.write(ctx, conditions(Unchanged(c.keys.topic(topic.Name), topic.Revision), noneNewer),
		Put(queues+q.Name, q), Put(c.keys.partition(q.LogKey(topic.ID)), log))
}

// UpdateQueue replaces the record that had q.Revision.
func (c *Client) UpdateQueue(ctx context.Context, topicID string, q meta.Queue) (revision int64, err error) {
	key := c.keys.queues(topicID) + q.Name
	return c.write(ctx, conditions(Unchanged(key, q.Revision)), Put(key, q))
}

// DeleteQueue removes the queue that had q.Revision, and orders the brokers to delete its log.
func (c *Client) DeleteQueue(ctx context.Context, topic meta.Topic, q meta.Queue, brokers []int) (revision int64, err error) {
	key, log := c.keys.queues(topic.ID)+q.Name, q.LogTopic(topic)
	return c.write(ctx, conditions(Unchanged(key, q.Revision)),
		clientv3.OpDelete(key),
		clientv3.OpDelete(c.keys.partition(q.LogKey(topic.ID))),
		Put(c.keys.topicDeletion(log.ID), meta.Deletion{Name: log.Name, Pending: brokers}))
}
