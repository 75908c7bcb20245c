package queue

import (
	"context"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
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
	case d.Counts.Stalled:
		return openapi.QueueStalled
	}
	return openapi.QueueRunning
}

// Describe describes one queue.
func (c *Client) Describe(ctx context.Context, t catalog.Topic, name string) (Description, error) {
	to, err := c.target(t, name)
	if err != nil {
		return Description{}, err
	}
	return c.describeAll(ctx, []target{to})[0], nil
}

// List describes up to limit queues of the topics, which must be sorted by name. It begins
// after the queue afterQueue of the topic afterTopic, and reports whether there are more.
func (c *Client) List(ctx context.Context, topics []catalog.Topic, afterTopic, afterQueue string, limit int) (_ []Description, more bool) {
	targets := slices.DeleteFunc(c.targetsIn(topics), func(to target) bool {
		return to.topic.Name < afterTopic || to.topic.Name == afterTopic && to.queue.Name <= afterQueue
	})
	return c.describeAll(ctx, targets[:min(limit, len(targets))]), len(targets) > limit
}

// ListOwned describes the queues that this broker owns, in order of topic and name.
func (c *Client) ListOwned(ctx context.Context) []Description {
	view := c.router.Cache.View()
	return c.describeAll(ctx, slices.DeleteFunc(c.targetsIn(c.catalog.Topics()), func(to target) bool {
		return view.Leader(view.Partition(to.log)) != c.router.Self
	}))
}

func (c *Client) targetsIn(topics []catalog.Topic) (targets []target) {
	view := c.router.Cache.View()
	for _, t := range topics {
		for _, q := range view.Queues(t.ID) {
			targets = append(targets, targetOf(t, q))
		}
	}
	return targets
}

// describeAll asks each owner on goroutines of its own, so that one that hangs does not delay the others.
func (c *Client) describeAll(ctx context.Context, targets []target) []Description {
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

func (c *Client) describe(ctx context.Context, to target) Description {
	counts, err := countsMethod.callWith(ctx, c, to, retryThroughHandOver, func() struct{} { return struct{}{} })
	view := c.router.Cache.View()
	log := view.Partition(to.log)
	d := Description{Topic: to.topic.Name, Settings: to.queue, Owner: view.Leader(log), Replicas: log.Replicas, ISR: log.ISR, Err: apierr.From(err)}
	if err == nil {
		d.Counts = &counts
	}
	return d
}
