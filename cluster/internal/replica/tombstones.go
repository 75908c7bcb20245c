package replica

// A replica that has not compacted past a tombstone may still hold the value that it deletes, and may not
// even have the tombstone yet. So no replica removes a tombstone until all have compacted past it. Each
// follower states its compacted offset in its fetches. The leader takes the lowest, which is the tombstone
// bound, and states that in its replies. Either side sends a message when its number changes, and none
// otherwise.

// updateTombstoneBound recomputes the tombstone bound. If it has changed, the log and the followers are
// told. The caller must hold mu, and the replica must be leading.
//
// The bound goes down when a replica is being refilled. That replica would have to begin again if the
// leader removed a tombstone ahead of it.
func (r *Replica) updateTombstoneBound() {
	if !r.topic.Compact {
		return
	}
	l, own := r.leading, r.log.Compaction()
	bound := own.Offset
	for _, id := range r.state.Replicas {
		if compacted, fetched := l.compacted[id]; fetched {
			bound = min(bound, compacted)
		} else if id != r.self {
			// This replica may be down. It had compacted at least as far as the last leader's bound.
			bound = min(bound, l.inheritedTombstoneBound)
		}
	}
	// Every replica may remove what the leader has removed. Otherwise the logs could stay different for
	// as long as one is being refilled, and that one would begin again at each change of leader.
	if bound = max(bound, own.RemovedBelow); bound != r.tombstoneBound {
		r.setTombstoneBound(bound)
		l.answerParkedFetches()
	}
}

// setTombstoneBound lets the log remove the tombstones below bound. The caller must hold mu.
func (r *Replica) setTombstoneBound(bound int64) {
	r.tombstoneBound = bound
	r.log.AllowTombstoneRemoval(bound)
}

// compactedOffset returns the log's compacted offset. The caller must hold mu.
func (r *Replica) compactedOffset() int64 {
	if !r.topic.Compact { // Every replica is polled for this, so the others skip the log's lock.
		return 0
	}
	return r.log.Compaction().Offset
}
