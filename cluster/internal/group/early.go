package group

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// EarlyDelivery is a Delivery that can gather records while the poll's commit is still in flight.
type EarlyDelivery interface {
	Delivery
	// HoldUntil applies until the next Begin. Before the delivery sends anything it must call
	// confirm, which may block, and it must send nothing if that fails. It may call confirm any
	// number of times, but only from the goroutine that called Poll.
	HoldUntil(confirm func() error)
}

// errWrongPositions ends an early read whose records the member must not get.
var errWrongPositions = errors.New("the group's positions are not those that were read from")

// readEarly reads from the positions that the member will have once ack is committed, provided that
// nothing else has changed in the group. The result is usable only if awaitClaims then finds exactly
// those partitions and positions, so it is the same as that of a read after the commit.
func (p *poll) readEarly(ctx context.Context, ack ackToken, awaitClaims func() error) (_ readResult, usable bool) {
	delivery, canHold := p.delivery.(EarlyDelivery)
	before := p.recent.get(p.Ref)
	if !canHold || before == nil || len(ack.entries) == 0 || !ack.matches(before) {
		return readResult{}, false
	}
	defer p.renewer.keepAlive(before.Live[p.Member])()
	p.from = p.positionsAfterCommit(before, ack)
	confirm := sync.OnceValue(func() error {
		if err := awaitClaims(); err != nil {
			p.recent.forget(p.Ref) // While etcd is down, later polls should not hold records in memory.
			return err
		}
		if !slices.Equal(p.committedPositions(p.state), p.from) {
			return errWrongPositions
		}
		return nil
	})
	delivery.Begin(p.from, ack.record.Turn)
	delivery.HoldUntil(confirm)
	result := p.read(ctx)
	return result, confirm() == nil
}

// matches reports whether s has the claims that the token was made from. It does not if, for
// example, another broker has served the member since s.
func (t ackToken) matches(s *groupState) bool {
	return isLive(s.Group, t.member) && s.Start.Revision == t.startRevision &&
		!slices.ContainsFunc(t.entries, func(e ackEntry) bool { return s.Claims[e.partition].Revision != e.claim.Revision })
}

// positionsAfterCommit returns what committedPositions would return if ack were committed to s.
func (p *poll) positionsAfterCommit(s *groupState, ack ackToken) []meta.EpochPosition {
	positions, losses := p.committedPositions(s), dataLossAdjuster{p.cache.View(), p.TopicID}
	for _, e := range ack.entries {
		if i, held := findPartition(positions, e.partition); held {
			positions[i] = losses.positionAfterLosses(e.partition, e.claim)
		}
	}
	return positions
}

// findPartition returns the index of a partition in positions, which must be sorted by partition.
func findPartition(positions []meta.EpochPosition, partition int) (i int, found bool) {
	return slices.BinarySearchFunc(positions, partition, func(p meta.EpochPosition, n int) int { return p.Partition - n })
}
