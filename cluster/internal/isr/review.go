package isr

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const (
	// preferredLeaderDelay is how long the preferred replica must have been in sync before the
	// leadership returns to it.
	preferredLeaderDelay = 2 * time.Second
	// resignedBackoff is how long a broker that resigned because of a fault is not handed the
	// partition again. It keeps a lasting fault from moving the leadership back and forth.
	resignedBackoff = time.Minute
)

// LogHealth is the state of the leader's own log.
type LogHealth int

// A Damaged log has unreadable records but still takes writes. An Unwritable log has failed or hangs.
const (
	Healthy LogHealth = iota
	Damaged
	Unwritable
)

// NextChangeToWrite returns the write, if any, that the caller should now try on the partition's
// key in etcd. The caller fills in the change's Key, and must call ChangeFailed unless the write is
// applied. The call may advance the high watermark.
func (l *Leader) NextChangeToWrite(cluster ClusterState, health LogHealth) (meta.PartitionChange, bool) {
	l.expireJoinWaits(cluster)
	if l.pending == nil && l.stillRegistered(cluster) && cluster.Now.Sub(l.startedAt) >= cluster.TakeoverWait {
		l.proposeNextChange(cluster, health)
	}
	if !l.HasUnsentChange() {
		return meta.PartitionChange{}, false
	}
	l.pending.sent = true
	return l.pending.change, true
}

// HasUnsentChange reports whether a proposed write is waiting for the next call of NextChangeToWrite.
func (l *Leader) HasUnsentChange() bool { return l.pending != nil && !l.pending.sent }

// ChangeFailed records that the write that NextChangeToWrite last returned was refused or timed
// out. etcd may still apply that write, so it stays pending until the revision of the partition's
// etcd key changes. To force such a change, the next write stores the partition's old record again.
func (l *Leader) ChangeFailed() {
	if l.pending == nil || !l.pending.sent {
		return
	}
	l.pending.change, l.pending.sent = meta.PartitionChange{Next: l.state}, false
}

// proposeNextChange proposes at most one change. In order of priority, these are: handing over
// because this leader cannot go on, shrinking the in-sync set, finishing a move, adding a
// follower to the in-sync set, and handing over to the preferred leader.
func (l *Leader) proposeNextChange(cluster ClusterState, health LogHealth) {
	if l.proposeHandOverIfNeeded(cluster, health == Unwritable) || l.proposeShrinkingISR(cluster) || l.proposeFinishingMove(cluster, health) {
		return
	}
	for _, id := range l.state.Replicas {
		l.proposeJoinIfCaughtUp(id, cluster)
	}
	preferred := l.preferredLeader()
	if l.pending == nil && l.readyToLead(preferred, cluster) && l.pastResignedBackoff(preferred, cluster) &&
		cluster.Contacts[preferred].Reachable && cluster.Now.Sub(l.followers[preferred].inSyncSince) >= preferredLeaderDelay {
		l.proposeHandOver(preferred, false, cluster)
	}
}

// proposeHandOverIfNeeded proposes a hand-over if this broker is stopping or full, cannot write its
// log, or is cut off from its in-sync set. It reports whether it found a member to hand over to.
func (l *Leader) proposeHandOverIfNeeded(cluster ClusterState, unwritable bool) bool {
	leaving := !cluster.Live[l.state.Leader].Available()
	for _, id := range l.handOverCandidates(cluster) {
		// If the follower had died, its etcd lease would have expired after this long a silence. So
		// a silent follower that is still registered is running, and it is this leader that is cut
		// off.
		cutOff := l.canTakeOver(id, cluster) && l.timeSinceHeard(id, cluster) > max(cluster.MaxLag, cluster.LeaseTTL+time.Second) && !l.Writable(cluster)
		switch {
		case leaving && l.readyToLead(id, cluster):
			l.proposeHandOver(id, false, cluster)
		case (cutOff || unwritable && l.readyToLead(id, cluster)) && l.pastResignedBackoff(id, cluster):
			l.proposeHandOver(id, true, cluster)
		default:
			continue
		}
		return true
	}
	return false
}

// handOverCandidates returns the replicas in the order in which they are considered for a hand-over.
// Those that have restarted since their last fetch come last, because they may decline.
func (l *Leader) handOverCandidates(cluster ClusterState) []int {
	var notRestarted, restarted []int
	for _, id := range l.state.Replicas {
		if f := l.followers[id]; f != nil && f.registration == cluster.Live[id].Registration {
			notRestarted = append(notRestarted, id)
		} else {
			restarted = append(restarted, id)
		}
	}
	return append(notRestarted, restarted...)
}

// canTakeOver reports whether a broker is an in-sync follower that is available and whose log is
// not faulty.
func (l *Leader) canTakeOver(id int, cluster ClusterState) bool {
	return id != l.state.Leader && l.state.InSync(id) && cluster.Live[id].Available() && !l.followers[id].faulty
}

// readyToLead reports whether a broker can take over, keeps up, and has not restarted since its
// last fetch.
func (l *Leader) readyToLead(id int, cluster ClusterState) bool {
	return l.canTakeOver(id, cluster) && l.followerKeepsUp(id, cluster) && l.followers[id].registration == cluster.Live[id].Registration
}

// pastResignedBackoff returns false for a broker that resigned to this leader less than
// resignedBackoff ago, and true for any other.
func (l *Leader) pastResignedBackoff(id int, cluster ClusterState) bool {
	return id != l.state.Resigned || cluster.Now.Sub(l.startedAt) >= resignedBackoff
}

// proposeHandOver proposes to make another broker the leader. resigned marks a hand-over that a
// fault on this broker caused.
func (l *Leader) proposeHandOver(id int, resigned bool, cluster ClusterState) {
	next := l.state.WithLeader(id, cluster.Live[id].Registration)
	if resigned {
		next.Resigned = l.state.Leader
	}
	l.propose(meta.PartitionChange{Next: next, Promotes: id, PromotesRevision: cluster.Live[id].Revision})
}

// proposeShrinkingISR proposes to remove the members that do not keep up or are stopping, but leaves at
// least minInSync members. Those that do not keep up are removed first. Within each group, the
// replicas that a move will drop come first. It reports whether it proposed a change.
func (l *Leader) proposeShrinkingISR(cluster ClusterState) bool {
	var behind, leaving []int
	for _, id := range l.state.ISRWithDepartingFirst() {
		switch {
		case id == l.state.Leader:
		case !l.followerKeepsUp(id, cluster):
			behind = append(behind, id)
		case !cluster.Live[id].Available():
			leaving = append(leaving, id)
		}
	}
	next := l.state
	for _, id := range append(behind, leaving...) {
		if len(next.ISR) > l.minInSync {
			next = next.WithoutISRMember(id)
		}
	}
	if len(next.ISR) == len(l.state.ISR) {
		return false
	}
	l.propose(meta.PartitionChange{Next: next})
	return true
}

func (l *Leader) propose(change meta.PartitionChange) {
	l.pending = &pendingChange{change: change, next: change.Next}
}
