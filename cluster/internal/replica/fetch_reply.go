package replica

import (
	"math"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// maxReplyBytes is the size at which a reply to a follower stops taking more batches, so that
// a partition that is catching up does not delay the others on the same stream.
const maxReplyBytes = 1 << 20

// pendingFetch is a follower's fetch that the leader has received and not yet answered.
type pendingFetch struct {
	fetch peer.Fetch
	// comparison says whether the follower's log matches the leader's, or that the fetch is
	// refused.
	comparison peer.FetchReply
	// If the logs match, the reply's batches are read from replica, provided that leadership
	// has not ended by then.
	replica    *Replica
	leadership *leadership
	// These three fields say how the reply is throttled if the follower is a move's new replica.
	// Replica.planThrottling sets them.
	backlog      *moveBacklog
	throttleFrom int64
	delayed      bool
}

func refusedFetch(f peer.Fetch) pendingFetch {
	return pendingFetch{fetch: f, comparison: peer.FetchReply{Status: peer.Refused}}
}

// answerOrParkFetch processes a follower's fetch on the leader. It calls ready when the fetch should
// be answered, which is immediately unless the follower is up to date. In that case the fetch
// is parked until there is something to send. ready must not block.
//
// A fetch counts as the follower's progress only if it is for the current epoch and the logs
// match.
func (r *Replica) answerOrParkFetch(from peer.FollowerHandshake, f peer.Fetch, ready func(pendingFetch)) {
	l := r.leadership()
	if l == nil || l.epoch != f.Epoch {
		ready(refusedFetch(f))
		return
	}
	comparison, err := compareLogs(r.log, f)
	if err != nil {
		r.logger.Warn("cannot compare a follower's log", "follower", from.Broker, "error", err)
	}

	cluster := r.host.clusterState()
	r.mu.Lock()
	defer r.mu.Unlock()
	// Damage can hide where an epoch ends, and the follower may hold the intact records. So a
	// damaged leader asks no follower to truncate while another in-sync replica could lead
	// instead.
	unreliable := (comparison.Status != peer.Match || f.Refill) && r.log.State().Damaged && len(r.state.ISR) > 1
	// A move's new replica may see the move before the leader does. Its fetch is refused so
	// that it asks again. If the fetch were parked without being counted, the replica of an
	// idle partition would never join the in-sync set.
	notAReplica := !slices.Contains(r.state.Replicas, from.Broker)
	if err != nil || unreliable || notAReplica || r.leading != l {
		ready(refusedFetch(f))
		return
	}
	if f.Refill {
		comparison = r.answerRefillRequest(from, cluster)
	}
	pending := pendingFetch{fetch: f, comparison: comparison, replica: r, leadership: l}
	delete(l.parkedFetches, from.Broker)
	if comparison.Status != peer.Match {
		ready(pending)
		return
	}
	r.publishSyncedEnd(cluster.Now)
	l.RecordFetch(from.Broker, from.Registration, f.End, f.Faulty, cluster)
	r.publishWatermark()
	r.updateWritable(cluster)
	l.rounds.record(from.Broker, f.Round)
	l.compacted[from.Broker] = f.Compacted
	r.updateTombstoneBound()
	if l.HasUnsentChange() {
		r.host.reviewSoon()
	}
	pending.backlog, pending.throttleFrom, pending.delayed = r.planThrottling(from.Broker, f.End)
	hasRecords := f.Matched && f.End == l.End() && f.Committed >= l.Watermark()
	if hasRecords && f.Round == l.rounds.latest && f.TombstoneBound == r.tombstoneBound && !l.logStartUnsent[from.Broker] {
		l.parkedFetches[from.Broker] = func() { ready(pending) }
	} else {
		delete(l.logStartUnsent, from.Broker)
		ready(pending)
	}
}

// buildReply returns the reply to the fetch, and appends the reply's batches or marks to dst.
func (p pendingFetch) buildReply(dst []byte, maxBacklogBytes int) (reply peer.FetchReply, batches []byte) {
	reply, batches = p.comparison, dst
	if reply.Status == peer.Match {
		reply, batches = p.replica.readForFollower(p, maxBacklogBytes, dst)
	}
	if reply.Status == peer.Reset {
		reply, batches = p.replica.withMarksForReset(p.leadership, reply, dst)
	}
	reply.Key, reply.Seq = p.fetch.Key, p.fetch.Seq
	return reply, batches
}

// readForFollower builds the reply for a follower whose log matches. It appends to dst the
// synced batches that start at the follower's end.
func (r *Replica) readForFollower(p pendingFetch, maxBacklogBytes int, dst []byte) (_ peer.FetchReply, batches []byte) {
	end, l, log := p.fetch.End, p.leadership, r.log.State()
	var backlogBytes int
	var err error
	if p.backlog != nil {
		batches, backlogBytes, err = r.readThrottled(p, log.End, maxBacklogBytes, dst)
	} else {
		batches, _, err = r.log.Read(dst, store.Query{From: end, To: log.End, MaxBytes: maxReplyBytes, Window: store.AllTime})
	}
	needsReset := false
	if read := batches[len(dst):]; err == nil && len(read) > 0 && store.Batch(read).BaseOffset() != end {
		if needsReset = !r.mayCutBatchFor(p.fetch, read); !needsReset {
			batches = append(batches[:len(dst)], store.CutBatches(read, end, math.MaxInt64)...)
		}
	}
	compaction := r.log.Compaction() // This comes after the read, so it covers every tombstone that the read missed.

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	// The leadership ended during the read, so the batches may have come from another leader.
	case r.leading != l:
		return peer.FetchReply{Status: peer.Refused}, dst
	case err != nil:
		return peer.FetchReply{Status: peer.Refused, Cause: err.Error()}, dst
	case needsReset:
		return peer.FetchReply{Status: peer.Reset, Offset: log.Start}, dst
	}
	reply := peer.FetchReply{
		Status: peer.Match, Watermark: l.Watermark(), CommitBound: l.CommitBound(), BacklogBytes: backlogBytes,
		Round: l.rounds.latest, TombstoneBound: r.tombstoneBound, Compaction: compaction,
	}
	if r.topic.Internal() {
		// A queue's log drops old segments only after the snapshot that replaces them is committed.
		// The start offset was read before CommitBound, so a follower that reaches CommitBound
		// holds that snapshot.
		reply.LogStart = log.Start
	}
	return reply, batches
}

// mayCutBatchFor reports whether a follower whose log ends inside batch b is sent the rest of b. That is the
// rule, because each replica joins and splits batches in its own way. The exception is an empty log in a
// topic whose batches are never rewritten, which can end inside a batch only after an operator has accepted
// data loss. Its broker may be of a release that cannot store a batch that was cut.
func (r *Replica) mayCutBatchFor(f peer.Fetch, b store.Batch) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return f.LastEpoch != store.NoEpoch || b.IsRewritten() || r.topic.Compact || r.topic.Compression != ""
}
