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
	// repairInterval is the least time between two passes over the damaged logs.
	repairInterval = time.Second
	// repairFetchTimeout bounds one round of asking the other replicas for batches.
	repairFetchTimeout = 10 * time.Second
)

// nodeFunc returns the broker that has the given id.
type nodeFunc func(id int) peer.Node

// repairer replaces the damaged batches of this broker's logs, in place, with intact batches
// from other replicas. Truncating at the damage and fetching again would be simpler. But that
// would discard intact batches after the damage, which the other replicas may have lost.
type repairer struct {
	replicas *replicaRegistry
	node     nodeFunc
	// due is raised when a log is found to be damaged.
	due wakeSignal
}

// run tries to repair every damaged log each time that due is raised, until ctx ends.
func (p *repairer) run(ctx context.Context) {
	for {
		select {
		case <-p.due:
		case <-ctx.Done():
			return
		}
		for _, r := range p.replicas.all() {
			r.repair(ctx, p.node)
		}
		if !pause.For(ctx, repairInterval) {
			return
		}
	}
}

// matchesLeader returns the partition's metadata, and reports whether this log is known to be
// the leader's log or a prefix of it in that epoch. Two such logs are equal at every offset
// that both of them hold, so one can repair the other.
func (r *Replica) matchesLeader() (_ meta.Partition, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state, r.leading != nil || (r.following != nil && r.following.matched)
}

func (r *Replica) matchesLeaderInEpoch(epoch int32) bool {
	state, ok := r.matchesLeader()
	return ok && state.Epoch == epoch
}

// repair tries once to replace each damaged range of the log with batches from other replicas, and to
// replace lost marks.
func (r *Replica) repair(ctx context.Context, node nodeFunc) {
	state, ok := r.matchesLeader()
	if !ok {
		return
	}
	if len(state.Replicas) > 1 {
		r.repairBatches(ctx, state, node)
	}
	if _, lost := r.log.BaseMarks(); !lost {
		return
	}
	if err := r.repairMarks(ctx, state, node); err != nil {
		r.logger.Debug("cannot repair the sources' marks yet", "error", err)
	} else {
		r.logger.Info("replaced the lost snapshot of the sources' marks")
	}
}

func (r *Replica) repairBatches(ctx context.Context, state meta.Partition, node nodeFunc) {
	for _, span := range r.log.Damage() {
		// The leader has dropped the offsets before its start. Failing to get those must not
		// prevent the repair of the rest.
		if start := r.lastMatchReply().LogStart; start < span.Next {
			span.First = max(span.First, start)
		}
		err := r.log.RepairFrom(span, func(from int64) ([]byte, store.Compaction, error) {
			other, err := r.fetchForRepair(ctx, state, store.Span{First: from, Next: span.Next}, node)
			return other.Batches, other.Compaction, err
		})
		if errors.Is(err, store.ErrNeedsReset) {
			r.requireRefillAfterRepair(state.Epoch, err)
		}
		if err != nil {
			r.logger.Debug("cannot repair damage yet", "from", span.First, "to", span.Next, "error", err)
			continue
		}
		r.logger.Info("repaired damage from another replica", "from", span.First, "to", span.Next)
		if err := r.dropSegmentsAfterRepair(); err != nil {
			r.logger.Warn("cannot drop the segments before the leader's log start", "error", err)
		}
	}
}

// fetchForRepair asks the other replicas in turn for the first batches of the missing offsets, and returns
// the first answer that the log can use. It fails if the epoch changes meanwhile.
func (r *Replica) fetchForRepair(ctx context.Context, state meta.Partition, missing store.Span, node nodeFunc) (peer.RepairBatches, error) {
	ctx, cancel := context.WithTimeout(ctx, repairFetchTimeout)
	defer cancel()
	var failures error
	for _, id := range state.Replicas {
		if id == r.self {
			continue
		}
		other, err := node(id).ReadForRepair(ctx, r.repairQuery(state, missing.First))
		if err == nil {
			err = r.log.CheckRepairSource(missing, other.Compaction)
		}
		switch {
		case !r.matchesLeaderInEpoch(state.Epoch):
			return peer.RepairBatches{}, r.errNotLeader()
		case err == nil:
			return other, nil
		}
		failures = errors.Join(failures, fmt.Errorf("broker %d: %w", id, err))
	}
	return peer.RepairBatches{}, failures
}

func (r *Replica) repairQuery(state meta.Partition, offset int64) peer.RepairQuery {
	return peer.RepairQuery{PartitionOffset: peer.PartitionOffset{Key: r.partitionKey(), Offset: offset}, Epoch: state.Epoch}
}

// readForRepair reads batches that another replica needs to repair its log. It fails unless
// this log matches the leader's in the query's epoch, both before and after the read. It also fails while
// the log is only part of a copy of a compacted log.
func (r *Replica) readForRepair(q peer.RepairQuery) (peer.RepairBatches, error) {
	compaction, log := r.log.Compaction(), r.log.State()
	if !r.matchesLeaderInEpoch(q.Epoch) || r.lacksReplacingRecords() {
		return peer.RepairBatches{}, r.errNotLeader()
	}
	batches, _, err := r.log.Read(nil, store.Query{From: q.Offset, To: log.End, MaxBytes: maxReplyBytes, Window: store.AllTime})
	switch {
	case err != nil:
		return peer.RepairBatches{}, r.toAPIError(err)
	case !r.matchesLeaderInEpoch(q.Epoch) || r.log.Compaction() != compaction:
		return peer.RepairBatches{}, r.errNotLeader()
	case len(batches) == 0:
		return peer.RepairBatches{}, apierr.New(apierr.OffsetOutOfRange, "this copy of %s ends at offset %d", r.name(), log.End)
	}
	return peer.RepairBatches{Batches: batches, Compaction: compaction}, nil
}
