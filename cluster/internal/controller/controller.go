// Package controller places new partitions and elects leaders. Both choices are pure functions. A
// Controller runs on every broker, but only the one that holds the controller key in etcd holds
// elections and starts moves.
//
// A controller may have been replaced without knowing it. Each of its writes to a partition
// therefore checks the controller's term as well as the partition's revision.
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

// retryDelay is the wait before unfinished work is tried again.
const retryDelay = 100 * time.Millisecond

// Controller campaigns for the controller key on behalf of one broker, and does the controller's
// work while it holds that key.
type Controller struct {
	ID     int
	Client *metastore.Client
	Cache  *metastore.Cache
	Member *member.Member
	Node   func(id int) peer.Node
	Logger *slog.Logger

	// firstReportAt holds, for each leaderless partition, when a member of its in-sync set first
	// answered a request for its report.
	firstReportAt map[meta.PartitionKey]time.Time
	// unreachableSince is when elections began to stall because live brokers did not answer, or
	// zero.
	unreachableSince time.Time
}

// Run reacts to every change of the metadata until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	for {
		view, replaced := c.Cache.Watch()
		var retry <-chan time.Time
		if done, err := c.campaignOrDoWork(ctx, view); !done {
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

// campaignOrDoWork campaigns if there is no controller, and does the controller's work if this
// broker is the controller. done is true if nothing is left to do until the view changes.
func (c *Controller) campaignOrDoWork(ctx context.Context, view *meta.View) (done bool, err error) {
	self := view.Live[c.ID]
	switch {
	case !c.Member.OwnsRegistration(self.Registration):
		return true, nil
	case view.Controller.Term == 0:
		err := c.Client.CampaignForController(ctx, c.ID, self.Registration)
		return err == nil, err
	case view.Controller.Registration != self.Registration:
		c.firstReportAt, c.unreachableSince = nil, time.Time{}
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
	err = errors.Join(c.advanceMoves(ctx, view), c.dropForgottenBrokersFromDeletions(ctx, view))
	return done && err == nil, err
}
