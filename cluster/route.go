package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	firstRetryDelay = 5 * time.Millisecond
	lastRetryDelay  = 200 * time.Millisecond
)

// errand is a call for one partition.
type errand struct {
	// index is the errand's place in the caller's list.
	index int
	key   meta.PartitionKey
	// err is the outcome so far; nil once the errand has succeeded.
	err error
}

// route takes errands to their partitions' leaders, one call a leader at a
// time, and again after a failure, until each is done or the context ends.
type route struct {
	broker *Broker
	topic  Topic
	// attempt makes one call, and sets each errand's err.
	attempt func(ctx context.Context, leader int, errands []*errand)
	// retry tells whether a failed errand is worth another attempt.
	retry func(view *meta.View, e *errand) bool
}

// run returns the errands for the partitions, in their order, when all have ended.
func (r route) run(ctx context.Context, partitions ...int) []errand {
	errands := make([]errand, len(partitions))
	open := make([]*errand, 0, len(partitions))
	for i, partition := range partitions {
		errands[i] = errand{index: i, key: meta.PartitionKey{TopicID: r.topic.ID, Index: partition}, err: r.topic.checkPartition(partition)}
		if errands[i].err == nil {
			open = append(open, &errands[i])
		}
	}
	r.pursue(ctx, open)
	return errands
}

func (r route) pursue(ctx context.Context, errands []*errand) {
	for delay := firstRetryDelay; len(errands) > 0; delay = min(2*delay, lastRetryDelay) {
		view, replaced := r.broker.cache.Watch()
		if _, err := r.broker.current(view, r.topic); err != nil {
			fail(errands, err)
			return
		}
		leader := leaderOf(view, errands[0])
		if !allLedBy(view, leader, errands) {
			r.split(ctx, view, errands)
			return
		}
		r.visit(ctx, leader, errands)
		errands = r.unfinished(errands)
		if len(errands) == 0 || !pause.ForOrUntil(ctx, delay, replaced) {
			return
		}
	}
}

// unfinished returns the errands that get another attempt. If the topic has
// gone meanwhile, that is why they failed.
func (r route) unfinished(errands []*errand) []*errand {
	errands = slices.DeleteFunc(errands, func(e *errand) bool { return e.err == nil })
	view := r.broker.cache.View()
	if _, err := r.broker.current(view, r.topic); err != nil {
		fail(errands, err)
		return nil
	}
	return slices.DeleteFunc(errands, func(e *errand) bool { return !r.retry(view, e) })
}

// split pursues each leader's errands on their own, so that none waits for another's.
func (r route) split(ctx context.Context, view *meta.View, errands []*errand) {
	byLeader := map[int][]*errand{}
	for _, e := range errands {
		leader := leaderOf(view, e)
		byLeader[leader] = append(byLeader[leader], e)
	}
	var branches sync.WaitGroup
	for _, branch := range byLeader {
		branches.Go(func() { r.pursue(ctx, branch) })
	}
	branches.Wait()
}

func (r route) visit(ctx context.Context, leader int, errands []*errand) {
	switch leader {
	case 0:
		for _, e := range errands {
			e.err = apierr.New(apierr.LeaderUnavailable, "partition %d of topic %q has no leader; see GET /v1/cluster for the brokers that are down", e.key.Index, r.topic.Name)
		}
	case r.broker.config.ID:
		r.attempt(ctx, leader, errands)
	default:
		// A leader that has vanished never answers, so the call ends with its leadership.
		ctx, stop := r.broker.cache.Until(ctx, func(view *meta.View) bool { return !allLedBy(view, leader, errands) })
		defer stop()
		r.attempt(ctx, leader, errands)
	}
}

func leaderOf(view *meta.View, e *errand) int { return view.Leader(view.Partition(e.key)) }

func allLedBy(view *meta.View, leader int, errands []*errand) bool {
	return !slices.ContainsFunc(errands, func(e *errand) bool { return leaderOf(view, e) != leader })
}

func fail(errands []*errand, err error) {
	for _, e := range errands {
		e.err = err
	}
}

// whileLeaderless retries for as long as the trouble is finding the leader.
func whileLeaderless(_ *meta.View, e *errand) bool { return apierr.Is(e.err, apierr.LeaderUnavailable) }

// orNil keeps a nil *apierr.Error from becoming an error that is not nil.
func orNil(err *apierr.Error) error {
	if err == nil {
		return nil
	}
	return err
}
