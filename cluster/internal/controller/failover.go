package controller

import (
	"context"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

const (
	reportTimeout = 500 * time.Millisecond
	// patience is how long a controller tries to reach a live broker that an
	// election needs, before it lets another controller try.
	patience = 5 * time.Second
	// standBack gives the other brokers time to take over from it.
	standBack = time.Second
)

func (c *Controller) holdElections(ctx context.Context, view *meta.View) (done bool, err error) {
	var leaderless []meta.TopicPartition
	for p := range view.Partitions() {
		if view.Leader(p.Partition) == 0 {
			leaderless = append(leaderless, p)
		}
	}
	reports, unanswered := c.canvass(ctx, view, leaderless)
	changes := c.decide(view, leaderless, reports, time.Now())
	revisions, err := c.Client.ChangePartitions(ctx, changes...)
	if err != nil {
		return false, err
	}
	elected := 0
	for _, revision := range revisions {
		if revision != 0 {
			elected++
		}
	}
	if elected > 0 {
		c.Logger.Info("elected leaders", "partitions", elected, "still_leaderless", len(leaderless)-elected)
	}
	if err := c.checkReach(ctx, view, unanswered && len(changes) == 0); err != nil {
		return false, err
	}
	return !unanswered && len(c.waiting) == 0, nil
}

// canvass asks each live member of the partitions' in-sync sets what it
// holds, in one call a broker.
func (c *Controller) canvass(ctx context.Context, view *meta.View, partitions []meta.TopicPartition) (reports map[meta.PartitionKey]map[int]peer.Report, unanswered bool) {
	questions := map[int][]meta.PartitionKey{}
	reports = map[meta.PartitionKey]map[int]peer.Report{}
	for _, p := range partitions {
		reports[p.Key] = map[int]peer.Report{}
		for _, id := range p.ISR {
			if _, live := view.Live[id]; live {
				questions[id] = append(questions[id], p.Key)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	var mu sync.Mutex
	var calls sync.WaitGroup
	for id, keys := range questions {
		calls.Go(func() {
			answer, err := c.Node(id).Report(ctx, keys)
			mu.Lock()
			defer mu.Unlock()
			if err != nil || answer.Registration != view.Live[id].Registration {
				unanswered = true
				return
			}
			for i, key := range keys {
				reports[key][id] = answer.Replicas[i]
			}
		})
	}
	calls.Wait()
	return reports, unanswered
}

// decide returns the elections that can be held, and notes which must wait.
func (c *Controller) decide(view *meta.View, partitions []meta.TopicPartition, reports map[meta.PartitionKey]map[int]peer.Report, now time.Time) []meta.PartitionChange {
	var changes []meta.PartitionChange
	waiting := map[meta.PartitionKey]time.Time{}
	for _, p := range partitions {
		if len(reports[p.Key]) == 0 {
			continue
		}
		since, ok := c.waiting[p.Key]
		if !ok {
			since = now
		}
		waiting[p.Key] = since
		if leader := elect(p.Partition, reports[p.Key], now.Sub(since)); leader != 0 {
			live := view.Live[leader]
			changes = append(changes, meta.PartitionChange{
				Key: p.Key, Next: p.WithLeader(leader, live.Registration),
				Promotes: leader, PromotesRevision: live.Revision, Term: view.Controller.Term,
			})
		}
	}
	c.waiting = waiting
	return changes
}

// checkReach gives up the controller key once elections have been stuck for
// some time on brokers that this one cannot reach.
func (c *Controller) checkReach(ctx context.Context, view *meta.View, stuck bool) error {
	switch {
	case !stuck:
		c.cutOffSince = time.Time{}
	case c.cutOffSince.IsZero():
		c.cutOffSince = time.Now()
	case time.Since(c.cutOffSince) > patience && len(c.waiting) == 0:
		c.Logger.Warn("the controller cannot reach the brokers that could lead, and steps down")
		if err := c.Client.Resign(ctx, view.Controller.Term); err != nil {
			return err
		}
		c.cutOffSince = time.Time{}
		pause.For(ctx, standBack)
	}
	return nil
}
