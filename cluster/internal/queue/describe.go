package queue

import (
	"context"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// parallelDescribes is the most calls that a list of queues makes to one owner at a time.
const parallelDescribes = 8

// Description is a queue's settings, its placement and its counts.
type Description struct {
	Topic    string
	Settings meta.Queue
	// Owner is 0 while the queue's log has no leader.
	Owner         int
	Replicas, ISR []int
	// Counts is nil if the owner did not answer promptly. Err then says why.
	Counts *Counts
	Err    *apierr.Error
}

// State returns one of the queue states that package openapi defines.
func (d Description) State() string {
	switch {
	case d.Counts == nil:
		return openapi.QueueOffline
	case d.Settings.Paused:
		return openapi.QueuePaused
	case d.Counts.Push != nil && d.Counts.Push.BackingOff:
		return openapi.QueueBackingOff
	case d.Counts.Stalled:
		return openapi.QueueStalled
	}
	return openapi.QueueRunning
}

// Describe describes one queue.
func (c *Client) Describe(ctx context.Context, t catalog.Topic, name string) (Description, error) {
	to, err := c.lookUpTarget(t, name)
	if err != nil {
		return Description{}, err
	}
	return c.describeAll(ctx, []targetQueue{to})[0], nil
}

// List describes up to limit queues of the topics, which must be sorted by name. It begins
// after the queue afterQueue of the topic afterTopic, and reports whether there are more.
func (c *Client) List(ctx context.Context, topics []catalog.Topic, afterTopic, afterQueue string, limit int) (_ []Description, more bool) {
	targets := slices.DeleteFunc(c.targetsIn(topics), func(to targetQueue) bool {
		return to.topic.Name < afterTopic || to.topic.Name == afterTopic && to.queue.Name <= afterQueue
	})
	return c.describeAll(ctx, targets[:min(limit, len(targets))]), len(targets) > limit
}

// ListOwned describes those of the topics' queues that this broker owns, in no particular order.
// It looks up a topic's bounds once for all of its queues, and asks all queues at the same time.
// So neither a queue nor a partition's leader that hangs keeps the other queues from answering.
func (c *Client) ListOwned(ctx context.Context, topics []catalog.Topic) []Description {
	ctx, cancel := context.WithTimeout(ctx, promptTimeout)
	defer cancel()
	view := c.router.Cache.View()
	owned := slices.DeleteFunc(c.targetsIn(topics), func(to targetQueue) bool { return view.Leader(view.Partition(to.log)) != c.router.Self })
	descriptions, peeks := make([]Description, len(owned)), map[string]func() []topicio.PartitionBounds{}
	var calls sync.WaitGroup
	for i, to := range owned {
		peek := peeks[to.topic.ID]
		if peek == nil {
			peek = sync.OnceValue(func() []topicio.PartitionBounds { return c.topics.Peek(ctx, to.topic, catalog.AllPartitions(to.topic)) })
			peeks[to.topic.ID] = peek
		}
		calls.Go(func() {
			var counts Counts
			o, err := c.local.owner(to.log)
			if err == nil {
				counts, err = o.countsGivenBounds(ctx, peek())
			}
			descriptions[i] = to.description(view, counts, err)
		})
	}
	calls.Wait()
	return descriptions
}

func (c *Client) targetsIn(topics []catalog.Topic) (targets []targetQueue) {
	view := c.router.Cache.View()
	for _, t := range topics {
		for _, q := range view.Queues(t.ID) {
			targets = append(targets, targetOf(t, q))
		}
	}
	return targets
}

// describeAll asks each owner on goroutines of its own, so that one that hangs does not delay the others.
func (c *Client) describeAll(ctx context.Context, targets []targetQueue) []Description {
	ctx, cancel := context.WithTimeout(ctx, promptTimeout)
	defer cancel()
	descriptions, view := make([]Description, len(targets)), c.router.Cache.View()
	slots := map[int]chan struct{}{}
	var calls sync.WaitGroup
	for i, to := range targets {
		owner := view.Leader(view.Partition(to.log))
		if slots[owner] == nil {
			slots[owner] = make(chan struct{}, parallelDescribes)
		}
		slot := slots[owner]
		calls.Go(func() {
			slot <- struct{}{}
			defer func() { <-slot }()
			descriptions[i] = c.describe(ctx, to)
		})
	}
	calls.Wait()
	return descriptions
}

func (c *Client) describe(ctx context.Context, to targetQueue) Description {
	counts, err := countsMethod.callWith(ctx, c, to, retryThroughHandOver, func() struct{} { return struct{}{} })
	return to.description(c.router.Cache.View(), counts, err)
}

// description describes the queue with its owner's answer, which is either counts or err.
func (to targetQueue) description(view *meta.View, counts Counts, err error) Description {
	log := view.Partition(to.log)
	d := Description{Topic: to.topic.Name, Settings: to.queue, Owner: view.Leader(log), Replicas: log.Replicas, ISR: log.ISR, Err: apierr.From(err)}
	if err == nil {
		d.Counts = &counts
	}
	return d
}
