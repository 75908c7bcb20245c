// Package controller places partitions and elects their leaders. Both choices
// are pure functions; a Controller runs on every broker, and drives elections
// and the start of moves on whichever of them holds the controller key.
//
// A controller may have been replaced without knowing it, so each of its
// writes compares its term as well as the record that it changes.
package controller

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

const (
	retryDelay    = 100 * time.Millisecond
	reportTimeout = 500 * time.Millisecond
	// patience is how long a controller tries to reach a live broker that an
	// election needs, before it lets another controller try.
	patience = 5 * time.Second
	// standBack gives the other brokers time to take over from it.
	standBack = time.Second
)

// Controller is one broker's candidacy, and its work when it wins.
type Controller struct {
	ID     int
	Client *meta.Client
	Cache  *meta.Cache
	Member *member.Member
	Node   func(id int) peer.Node
	Logger *slog.Logger

	// waiting holds when a member first answered for each leaderless partition.
	waiting map[meta.PartitionKey]time.Time
	// cutOffSince is when elections began to fail for want of an answer.
	cutOffSince time.Time
}

// Run campaigns, and controls when it can, until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	for {
		view, replaced := c.Cache.Watch()
		var retry <-chan time.Time
		if done, err := c.step(ctx, view); !done {
			retry = time.After(retryDelay)
			if err != nil && !errors.Is(err, meta.ErrConflict) && ctx.Err() == nil {
				c.Logger.Warn("the controller's work is delayed", "error", err)
			}
		}
		select {
		case <-replaced:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// step reports whether nothing is left to do until the view changes.
func (c *Controller) step(ctx context.Context, view *meta.View) (done bool, err error) {
	self := view.Live[c.ID]
	switch {
	case !c.Member.Held(self.Registration):
		return true, nil
	case view.Controller.Term == 0:
		err := c.Client.Campaign(ctx, c.ID, self.Registration)
		return err == nil, err
	case view.Controller.Registration != self.Registration:
		c.waiting, c.cutOffSince = nil, time.Time{}
		return true, nil
	}
	for _, topicID := range view.Abandoned() {
		if err := c.Client.DiscardAbandoned(ctx, topicID, view.Controller.Term); err != nil {
			return false, err
		}
	}
	if done, err = c.holdElections(ctx, view); err != nil {
		return false, err
	}
	err = errors.Join(c.steerMoves(ctx, view), c.excuseForgotten(ctx, view))
	return done && err == nil, err
}

func (c *Controller) holdElections(ctx context.Context, view *meta.View) (done bool, err error) {
	var leaderless []meta.Placed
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
func (c *Controller) canvass(ctx context.Context, view *meta.View, partitions []meta.Placed) (reports map[meta.PartitionKey]map[int]peer.Report, unanswered bool) {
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
func (c *Controller) decide(view *meta.View, partitions []meta.Placed, reports map[meta.PartitionKey]map[int]peer.Report, now time.Time) []meta.Change {
	var changes []meta.Change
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
			changes = append(changes, meta.Change{
				Key: p.Key, Next: p.LedBy(leader, live.Registration),
				Trusts: leader, TrustsRevision: live.Revision, Term: view.Controller.Term,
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
		if err := c.Client.Abdicate(ctx, view.Controller.Term); err != nil {
			return err
		}
		c.cutOffSince = time.Time{}
		pause.For(ctx, standBack)
	}
	return nil
}
