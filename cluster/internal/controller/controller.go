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
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

const retryDelay = 100 * time.Millisecond

// Controller is one broker's candidacy, and its work when it wins.
type Controller struct {
	ID     int
	Client *metastore.Client
	Cache  *metastore.Cache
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
			if err != nil && !errors.Is(err, metastore.ErrConflict) && ctx.Err() == nil {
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
	case !c.Member.Owns(self.Registration):
		return true, nil
	case view.Controller.Term == 0:
		err := c.Client.Campaign(ctx, c.ID, self.Registration)
		return err == nil, err
	case view.Controller.Registration != self.Registration:
		c.waiting, c.cutOffSince = nil, time.Time{}
		return true, nil
	}
	for _, topicID := range view.AbandonedTopics() {
		if err := c.Client.DiscardAbandonedTopic(ctx, topicID, view.Controller.Term); err != nil {
			return false, err
		}
	}
	if done, err = c.holdElections(ctx, view); err != nil {
		return false, err
	}
	err = errors.Join(c.steerMoves(ctx, view), c.excuseForgotten(ctx, view))
	return done && err == nil, err
}
