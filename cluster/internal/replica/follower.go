package replica

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// followerState is what a replica keeps while it follows a leader in one epoch.
type followerState struct {
	// matched is whether the leader has confirmed that this log is a prefix of its own.
	matched bool
	// lastMatch is the leader's latest Match reply.
	lastMatch peer.FetchReply
	// halted is set when the leader asks this replica to truncate committed records. The
	// replica then sends no more fetches in this epoch.
	halted bool
	// reportedFaulty is whether the last fetch told the leader that this log is damaged or cannot
	// be written.
	reportedFaulty bool
	// reportedCompacted is the compacted offset that the last fetch stated.
	reportedCompacted int64
	// needsRefill is set from when the log is found to need a refill until it has been emptied, and
	// askedForRefill is whether the last fetch said so.
	needsRefill, askedForRefill bool
}

// errRefused means that a reply changed nothing, and that the fetch should be retried shortly.
var errRefused = errors.New("the leader refused the fetch")

// logIsFaulty reports whether a log with these faults must not count as confirming records.
func logIsFaulty(damaged, failed bool) bool { return damaged || failed }

// beginNextFetch returns the fetch to send to leader, or false if the replica does not follow that
// broker. From then on the replica ignores replies to earlier fetches. For that reason it
// returns false once ctx has ended: a stream that is closing must not invalidate the fetch
// that its replacement has sent.
func (r *Replica) beginNextFetch(ctx context.Context, leader int) (peer.Fetch, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.following
	if f == nil || f.halted || r.state.Leader != leader || ctx.Err() != nil {
		return peer.Fetch{}, false
	}
	log := r.log.State()
	r.fetchSeq++
	f.reportedFaulty = logIsFaulty(log.Damaged, log.Failed)
	f.reportedCompacted, f.askedForRefill = r.compactedOffset(), f.needsRefill
	fetch := peer.Fetch{
		Key: r.partitionKey(), Seq: r.fetchSeq, Epoch: r.state.Epoch,
		End: log.End, LastEpoch: log.LastEpoch, Committed: log.Committed,
		Matched: f.matched, Faulty: f.reportedFaulty,
		Round: f.lastMatch.Round, Compacted: f.reportedCompacted, TombstoneBound: r.tombstoneBound, Refill: f.needsRefill,
	}
	if log.LastEpoch == store.NoEpoch {
		fetch.MarksDigest, _ = r.log.BaseMarks()
	}
	return fetch, true
}

// lastFetchIsStale reports whether the log's health or its compacted offset has changed since the replica
// sent its last fetch. If so, a new fetch must tell the leader, whose id is also returned.
func (r *Replica) lastFetchIsStale() (leader int, stale bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.following
	return r.state.Leader, f != nil &&
		(f.reportedFaulty != logIsFaulty(r.log.Faults()) || f.reportedCompacted != r.compactedOffset() || f.askedForRefill != f.needsRefill)
}

// handleReply appends to the log or truncates it, as the leader's reply says. A reply is
// superseded, and ignored, if the role has changed or a newer fetch was sent. Otherwise the
// caller must send another fetch: immediately on success, or after a delay on an error.
func (r *Replica) handleReply(reply peer.FetchReply, payload []byte) (superseded bool, err error) {
	r.gate.Lock()
	defer r.gate.Unlock()
	r.mu.Lock()
	f, current := r.following, reply.Seq == r.fetchSeq
	needsRefill := f != nil && f.needsRefill
	r.mu.Unlock()
	if f == nil || !current {
		return true, nil
	}
	if needsRefill {
		return false, r.beginRefill(f, reply, payload)
	}
	switch reply.Status {
	case peer.Match:
		return false, r.applyMatchReply(f, reply, payload)
	case peer.Diverged, peer.Reset:
		return false, r.truncateToLeader(f, reply, payload)
	}
	if reply.Cause != "" {
		return false, fmt.Errorf("the leader cannot read what comes next: %s", reply.Cause)
	}
	return false, errRefused
}

// applyMatchReply stores the batches and the high watermark of a Match reply, and drops the
// segments that the reply allows it to. The caller must hold the gate.
func (r *Replica) applyMatchReply(f *followerState, reply peer.FetchReply, batches []byte) error {
	if len(batches) > 0 {
		if err := r.log.PrepareToCopy(reply.Compaction); errors.Is(err, store.ErrNeedsReset) {
			return r.requireRefill(f, err.Error())
		} else if err != nil {
			return err
		}
		if err := r.log.Replicate(batches); err != nil {
			return err
		}
	}
	r.log.Commit(reply.Watermark)
	r.mu.Lock()
	f.matched, f.lastMatch, r.leaderLacksCommitted = !f.needsRefill, reply, false
	r.caughtUp = !f.needsRefill && (r.caughtUp || r.log.End() >= reply.CommitBound)
	if r.following == f {
		r.setTombstoneBound(reply.TombstoneBound)
	}
	r.mu.Unlock()
	return r.dropSegmentsAsFollower(reply)
}

// truncateToLeader truncates the log after a Diverged or Reset reply. The caller must hold the
// gate.
func (r *Replica) truncateToLeader(f *followerState, reply peer.FetchReply, marks []byte) error {
	t, err := planTruncation(r.log, reply)
	if err != nil {
		return err
	}
	if err := r.checkTruncationOrStopFollowing(f, t); err != nil {
		return err
	}
	r.logger.Info("cutting the log back to match the leader's", "from", r.log.End(), "to", t.offset, "emptied", t.reset)
	if err = t.apply(r.log, marks); errors.Is(err, store.ErrNeedsReset) {
		return r.requireRefill(f, err.Error())
	}
	return err
}

// checkTruncationOrStopFollowing returns errRefused if the truncation is not safe. If it would
// remove intact committed records and no operator has accepted that loss, the replica also stops
// following.
func (r *Replica) checkTruncationOrStopFollowing(f *followerState, t truncation) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	log := r.log.State()
	switch {
	case t.offset < endBeforeDamage(r.log, log.Committed) && !r.state.LostDataSinceEpoch(log.LastEpoch):
		f.halted, r.leaderLacksCommitted = true, true
		r.logger.Error("the leader lacks committed records; replication has stopped, and this copy is kept",
			"leader", r.state.Leader, "leader_has", t.offset, "committed", log.Committed)
		return errRefused
	case log.Damaged && r.state.InSync(r.self):
		// Truncating inside a damaged range removes the whole range, and the log would then
		// look healthy although it has lost records. The replica must leave the in-sync set
		// first.
		return errRefused
	}
	f.matched = false
	return nil
}

// hasRecordsThatLeaderLacks reports whether the replica stopped following because its leader
// lacked committed records, and has matched no leader since.
func (r *Replica) hasRecordsThatLeaderLacks() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leaderLacksCommitted
}
