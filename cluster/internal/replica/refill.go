package replica

import (
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// A follower of a compacted topic refills its log, which means that it empties it and copies it again from
// the leader's start, if going on would leave it with other keys than the leader. That is so in two cases:
//
//   - It holds a value whose tombstone it can no longer get, as when an old data folder has returned.
//   - It lacks a value because of a later record, and that record has been lost.
//
// The follower first leaves the in-sync set, so that it cannot be elected with an empty log.

// beginFollowing starts to follow the leader of r.state. The caller must hold the gate and mu.
func (r *Replica) beginFollowing() {
	r.following = &followerState{}
	if r.dependsOnLostRecords() {
		r.requireRefillLocked("it depends on records that were lost")
	} else {
		r.checkedLossEpoch = r.state.NewestLossEpoch()
	}
	r.host.refetch(r.state.Leader, r)
}

// requireRefill makes the follower refill its log. It returns errRefused, so that the next fetch is sent.
func (r *Replica) requireRefill(f *followerState, reason string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.following == f && !f.needsRefill {
		r.requireRefillLocked(reason)
	}
	return errRefused
}

// requireRefillAfterRepair is requireRefill for a repair in the given epoch that could not succeed. A leader
// stays as it is, because it has nobody to copy from.
func (r *Replica) requireRefillAfterRepair(epoch int32, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f := r.following; f != nil && f.matched && r.state.Epoch == epoch {
		r.requireRefillLocked(cause.Error())
	}
}

// requireRefillLocked is requireRefill for a caller that holds mu. The replica must be following.
func (r *Replica) requireRefillLocked(reason string) {
	r.logger.Warn("this copy will be emptied and copied again from the leader", "reason", reason)
	r.following.needsRefill, r.following.matched, r.caughtUp = true, false, false
	r.host.reviewSoon()
}

// answerRefillRequest returns the leader's reply to a follower that asks to be refilled. It is refused
// until no write to etcd can leave the follower in the in-sync set. The caller must hold mu, and the
// replica must be leading.
func (r *Replica) answerRefillRequest(from peer.FollowerHandshake, cluster isr.ClusterState) peer.FetchReply {
	l := r.leading
	l.RecordFetch(from.Broker, from.Registration, 0, true, cluster)
	l.compacted[from.Broker] = 0
	r.updateTombstoneBound()
	if slices.Contains(l.PossibleSuccessors(), from.Broker) {
		return peer.FetchReply{Status: peer.Refused}
	}
	return peer.FetchReply{Status: peer.Reset, Offset: r.log.State().Start}
}

// beginRefill empties the log as a Reset reply says, once the replica has left the in-sync set. The caller
// must hold the gate.
func (r *Replica) beginRefill(f *followerState, reply peer.FetchReply, marks []byte) error {
	r.mu.Lock()
	state := r.state
	r.mu.Unlock()
	if reply.Status != peer.Reset || state.InSync(r.self) {
		return errRefused
	}
	if err := r.log.ResetWithMarks(reply.Offset, marks); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	f.needsRefill, r.checkedLossEpoch = false, state.NewestLossEpoch()
	r.setTombstoneBound(0)
	return nil
}

// dependsOnLostRecords reports whether the log may lack a value because of a record that it had yet to
// copy, and that an accepted data loss has removed since. The caller must hold mu.
func (r *Replica) dependsOnLostRecords() bool {
	if r.checkedLossEpoch == r.state.NewestLossEpoch() || !r.lacksReplacingRecords() {
		return false
	}
	replacedBelow := r.log.Compaction().ReplacedBelow
	return r.state.WithoutRestoreLosses().OffsetAfterLosses(replacedBelow, r.log.State().LastEpoch) < replacedBelow
}

// lacksReplacingRecords reports whether the log is a copy of only the first part of a compacted log. It
// then lacks values that were replaced by records past its end, so its keys are in a state that the
// partition never had.
func (r *Replica) lacksReplacingRecords() bool {
	c := r.log.Compaction()
	return max(c.ReplacedBelow, c.RemovedBelow) > r.log.End()
}

// hasWrongKeys reports whether a replica that does not lead would give wrong answers for keys if it did.
// Like a damaged replica, it must leave the in-sync set. The caller must hold mu.
func (r *Replica) hasWrongKeys() bool {
	return r.topic.Compact && r.leading == nil && (r.following != nil && r.following.needsRefill || r.lacksReplacingRecords())
}

// mustLeadWithPartialCopy reports whether the replica is to lead although it has the wrong keys, because no
// other is in sync. That is so after an accepted data loss. The caller must hold mu.
func (r *Replica) mustLeadWithPartialCopy() bool {
	return r.elected && len(r.state.ISR) == 1 && r.hasWrongKeys()
}

// acceptPartialCopyIfLeading makes the log stop waiting for records past its end, if the replica must lead
// with it. The caller must hold the gate and mu. The call releases mu while it writes.
func (r *Replica) acceptPartialCopyIfLeading() {
	if !r.mustLeadWithPartialCopy() {
		return
	}
	r.mu.Unlock()
	defer r.mu.Lock()
	if err := r.log.AcceptPartialCopy(); err != nil {
		r.logger.Error("cannot record that this copy of a compacted log is now the whole log", "error", err)
	}
}
