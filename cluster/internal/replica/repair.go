package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	repairPause = time.Second
	copyTimeout = 10 * time.Second
)

// repairLoop fills damage in place from other replicas. Cutting back to the
// damage and fetching again would be simpler, but would throw away good
// batches that may be the last copies of what another replica has lost.
func (s *Set) repairLoop(ctx context.Context) {
	for {
		select {
		case <-s.repairDue:
		case <-ctx.Done():
			return
		}
		for _, r := range s.all() {
			r.repair(ctx, s.Node)
		}
		if !pause.For(ctx, repairPause) {
			return
		}
	}
}

// matching returns the partition's record if this log is known to be the
// leader's, or a prefix of it, in the record's epoch. Two such logs are equal
// wherever both have a batch.
func (r *Replica) matching() (_ meta.Partition, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state, r.leading != nil || (r.following != nil && r.following.matched)
}

func (r *Replica) matchesIn(epoch int32) bool {
	state, ok := r.matching()
	return ok && state.Epoch == epoch
}

func (r *Replica) repair(ctx context.Context, node func(id int) peer.Node) {
	state, ok := r.matching()
	if !ok || len(state.Replicas) == 1 {
		return
	}
	for _, span := range r.log.Damage() {
		err := r.log.Repair(span, func(from int64) ([]byte, error) { return r.borrow(ctx, state, from, node) })
		if err != nil {
			r.logger.Debug("cannot repair damage yet", "from", span.First, "to", span.Next, "error", err)
			continue
		}
		r.logger.Info("repaired damage from another replica", "from", span.First, "to", span.Next)
	}
}

// borrow gets batches from the first other replica that has them.
func (r *Replica) borrow(ctx context.Context, state meta.Partition, from int64, node func(id int) peer.Node) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	var failures error
	for _, id := range state.Replicas {
		if id == r.self {
			continue
		}
		batches, err := node(id).Copy(ctx, peer.CopyQuery{Position: peer.Position{Key: r.key(), Offset: from}, Epoch: state.Epoch})
		switch {
		case !r.matchesIn(state.Epoch):
			return nil, r.errNotLeader()
		case err == nil:
			return batches, nil
		}
		failures = errors.Join(failures, fmt.Errorf("broker %d: %w", id, err))
	}
	return nil, failures
}

// lend reads batches for another replica's repair.
func (r *Replica) lend(q peer.CopyQuery) ([]byte, error) {
	if !r.matchesIn(q.Epoch) {
		return nil, r.errNotLeader()
	}
	log := r.log.State()
	batches, _, err := r.log.Read(nil, store.Query{From: q.Offset, To: log.End, MaxBytes: replyBytes, Window: store.AllTime})
	switch {
	case err != nil:
		return nil, r.describe(err)
	case !r.matchesIn(q.Epoch):
		return nil, r.errNotLeader()
	case len(batches) == 0:
		return nil, apierr.New(apierr.OffsetOutOfRange, "this copy of %s ends at offset %d", r.name(), log.End)
	}
	return batches, nil
}
