package queue

import (
	"context"
	"errors"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/route"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// callTimeout bounds a call to an owner, with its retries through a failover.
	callTimeout = 10 * time.Second
	// promptTimeout bounds a call that should not wait for a failover.
	promptTimeout = 3 * time.Second
)

// Client reaches every queue from one broker. It is safe for concurrent use.
type Client struct {
	router  route.Router
	catalog *catalog.Catalog
	topics  *topicio.Client
	peers   *peer.Client
	local   *Owners
}

// NewClient returns a Client that calls this broker's queues through local, and all others through peers.
func NewClient(router route.Router, c *catalog.Catalog, topics *topicio.Client, peers *peer.Client, local *Owners) *Client {
	return &Client{router: router, catalog: c, topics: topics, peers: peers, local: local}
}

// targetQueue is the queue that a call is for, as it was when the call began.
type targetQueue struct {
	topic    catalog.Topic
	queue    meta.Queue
	log      meta.PartitionKey
	receipts receiptCodec
}

func (c *Client) lookUpTarget(t catalog.Topic, name string) (targetQueue, error) {
	_, q, err := c.catalog.LookUpQueue(c.router.Cache.View(), t, name)
	return targetOf(t, q), err
}

func targetOf(t catalog.Topic, q meta.Queue) targetQueue {
	return targetQueue{topic: t, queue: q, log: q.LogKey(t.ID), receipts: newReceiptCodec(q.ID)}
}

// checkQueueExists returns an error if the queue has been deleted.
func (c *Client) checkQueueExists(view *meta.View, to targetQueue) error {
	_, q, err := c.catalog.LookUpQueue(view, to.topic, to.queue.Name)
	if err == nil && q.ID != to.queue.ID {
		return apierr.New(apierr.QueueNotFound, "queue %q was deleted and created again during the call", q.Name)
	}
	return err
}

func (to targetQueue) logPartition(view *meta.View) meta.TopicPartition {
	topic, _ := view.Topic(to.topic.Name)
	return meta.TopicPartition{Key: to.log, Topic: to.queue.LogTopic(topic), Partition: view.Partition(to.log)}
}

// retryPolicy reports whether a call that failed at the leader of a queue's log gets another attempt.
type retryPolicy func(view *meta.View, log meta.TopicPartition, err error) bool

// retryThroughFailover retries for as long as the brokers that are up could run the queue.
func retryThroughFailover(view *meta.View, log meta.TopicPartition, err error) bool {
	switch apierr.From(err).Code {
	case apierr.LeaderUnavailable, apierr.NotEnoughReplicas:
		return view.CanTakeWrites(log)
	case apierr.StorageFull:
		return len(log.Replicas) > 1 && view.CanTakeWrites(log)
	}
	return false
}

// retryThroughHandOver waits for an owner that is starting, but not for the election after a broker's death.
func retryThroughHandOver(view *meta.View, log meta.TopicPartition, err error) bool {
	return apierr.Is(err, apierr.LeaderUnavailable) && view.Leader(log.Partition) != 0 && !errors.Is(err, peer.ErrNotDelivered)
}

// call runs the method at the queue's owner. Every method can be repeated safely.
func (m ownerMethod[Q, T]) call(ctx context.Context, c *Client, to targetQueue, query Q) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return m.callWith(ctx, c, to, retryThroughFailover, func() Q { return query })
}

// callWith is like call, but it sets no timeout, and asks for the query before each attempt.
func (m ownerMethod[Q, T]) callWith(ctx context.Context, c *Client, to targetQueue, retry retryPolicy, query func() Q) (result T, _ error) {
	requests := []route.Request{{Key: to.log}}
	c.router.Run(ctx, route.Call{
		Check: func(view *meta.View) error { return c.checkQueueExists(view, to) },
		Name: func(meta.PartitionKey) string {
			return to.logPartition(c.router.Cache.View()).Topic.DescribePartition(0)
		},
		Attempt: func(attemptCtx context.Context, leader int, requests []*route.Request) {
			q := ownerQuery[Q]{Log: to.log, Query: query()}
			if leader == c.router.Self {
				result, requests[0].Err = m.runLocally(attemptCtx, c.local, q)
			} else {
				result, requests[0].Err = m.forward(attemptCtx, c.peers.Remote(leader, c.router.Cache.View().Brokers[leader].URL), q)
			}
		},
		Retry: func(view *meta.View, r *route.Request) bool { return retry(view, to.logPartition(view), r.Err) },
	}, requests)
	return result, requests[0].Err
}
