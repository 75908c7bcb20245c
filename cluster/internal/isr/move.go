package isr

import (
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// proposeFinishingMove proposes the last step of a move, once the target replicas are ready. It reports
// whether it proposed a change. A leader never drops its own replica. It hands over instead, and
// the new leader drops the old replica, so that nothing is deleted until another broker has shown
// that it can lead.
func (l *Leader) proposeFinishingMove(cluster ClusterState, health LogHealth) bool {
	if !l.state.Moving() || health == Unwritable {
		return false
	}
	if l.needsOriginalReplicas(health) || !l.targetIsReady(cluster) {
		return l.proposeDroppingCancelledReplicas(cluster)
	}
	staying := slices.Contains(l.state.Target, l.state.Leader)
	for rank, id := range l.state.Target {
		if (rank == 0 || !staying) && l.readyToLead(id, cluster) && l.pastResignedBackoff(id, cluster) && cluster.Contacts[id].Reachable {
			l.proposeHandOver(id, false, cluster)
			return true
		}
	}
	if staying {
		l.propose(meta.PartitionChange{Next: l.state.WithMoveFinished()})
	}
	return staying
}

// proposeDroppingCancelledReplicas proposes to drop the new replicas that are still bootstrapping
// and that the target no longer includes. It keeps them while the partition takes no writes,
// because they may be needed to reach min_in_sync.
func (l *Leader) proposeDroppingCancelledReplicas(cluster ClusterState) bool {
	cancelled := l.state.CancelledReplicas()
	if len(cancelled) == 0 || !l.Writable(cluster) {
		return false
	}
	l.propose(meta.PartitionChange{Next: l.state.WithReplicasDropped(cancelled)})
	return true
}

// needsOriginalReplicas reports whether finishing the move would drop a replica that must stay.
// There are two such cases. If the leader's log is damaged, the old replica may have the last
// intact copy of those records. And if the topic's replica count was raised after the move was
// planned, the target is too small.
func (l *Leader) needsOriginalReplicas(health LogHealth) bool {
	original, target := l.state.OriginalReplicas(), l.state.Target
	drops := slices.ContainsFunc(original, func(id int) bool { return !slices.Contains(target, id) })
	return drops && health == Damaged || len(target) < min(len(original), l.topic.Replicas)
}

// targetIsReady reports whether every new replica is ready, and whether enough of the target's
// replicas are ready to take writes without those that the move will drop.
func (l *Leader) targetIsReady(cluster ClusterState) bool {
	original, ready := l.state.OriginalReplicas(), 0
	for _, id := range l.state.Target {
		switch {
		case l.replicaIsReady(id, cluster):
			ready++
		case !slices.Contains(original, id):
			return false
		}
	}
	return ready >= l.topic.MinInSyncFor(len(l.state.Target))
}

// replicaIsReady reports whether a broker is a live member of the in-sync set that has confirmed,
// since it last started, every record that can have been committed. A broker with a full disk
// counts only if writes have stopped anyway, because finishing the move is then what frees space.
func (l *Leader) replicaIsReady(id int, cluster ClusterState) bool {
	live, f := cluster.Live[id], l.followers[id]
	if id != l.state.Leader && (!l.state.InSync(id) || f.registration != live.Registration || f.end < l.CommitBound()) {
		return false
	}
	if live.Full && !live.Stopping {
		return cluster.Live[l.state.Leader].Full || !l.Writable(cluster)
	}
	return live.Available() && (id == l.state.Leader || l.followerKeepsUp(id, cluster))
}

// preferredLeader returns the replica that should lead. That is the target's first broker or, if
// that one has no replica yet, the first of the current replicas.
func (l *Leader) preferredLeader() int {
	if first := l.state.TargetReplicas()[0]; slices.Contains(l.state.Replicas, first) {
		return first
	}
	return l.state.Replicas[0]
}
