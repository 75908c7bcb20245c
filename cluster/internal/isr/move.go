package isr

import (
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// finishMove brings a partition to rest once its target can stand alone. A
// leader never drops its own copy: it hands over, and its successor, having
// shown that it can lead, does the dropping.
func (l *Leader) finishMove(w ClusterState, own Health) bool {
	if !l.state.Moving() || own == Unwritable {
		return false
	}
	if l.needsOrigin(own) || !l.targetStandsAlone(w) {
		return l.dropAbandoned(w)
	}
	staying := slices.Contains(l.state.Target, l.state.Leader)
	for rank, id := range l.state.Target {
		if (rank == 0 || !staying) && l.fitToLead(id, w) && l.trusted(id, w) && w.Contacts[id].Reachable {
			l.handOver(id, false, w)
			return true
		}
	}
	if staying {
		l.propose(meta.PartitionChange{Next: l.state.WithMoveFinished()})
	}
	return staying
}

// dropAbandoned ends the filling of copies that a later plan has no use for,
// unless the partition is short of members that they could make up for.
func (l *Leader) dropAbandoned(w ClusterState) bool {
	abandoned := l.state.CancelledReplicas()
	if len(abandoned) == 0 || !l.Writable(w) {
		return false
	}
	l.propose(meta.PartitionChange{Next: l.state.WithoutReplicas(abandoned)})
	return true
}

// needsOrigin reports whether the target would drop an old copy that must stay:
// one that may be the last with what this leader has damaged, or one that the
// topic asks for, its replicas having been raised since the plan was made.
func (l *Leader) needsOrigin(own Health) bool {
	origin, target := l.state.OriginalReplicas(), l.state.Target
	drops := slices.ContainsFunc(origin, func(id int) bool { return !slices.Contains(target, id) })
	return drops && own == Damaged || len(target) < min(len(origin), l.topic.Replicas)
}

// targetStandsAlone reports whether every new copy is sound, and enough of the
// target is to take writes without the copies that are to go.
func (l *Leader) targetStandsAlone(w ClusterState) bool {
	origin, sound := l.state.OriginalReplicas(), 0
	for _, id := range l.state.Target {
		switch {
		case l.sound(id, w):
			sound++
		case !slices.Contains(origin, id):
			return false
		}
	}
	return sound >= l.topic.MinInSyncFor(len(l.state.Target))
}

// sound reports whether a broker is a live member that has shown this leader,
// since it last started, every record that can have been committed. A full one
// counts only if writes have stopped anyway: finishing is then what makes room.
func (l *Leader) sound(id int, w ClusterState) bool {
	live, f := w.Live[id], l.followers[id]
	if id != l.state.Leader && (!l.state.InSync(id) || f.registration != live.Registration || f.end < l.CommitBound()) {
		return false
	}
	if live.Full && !live.Stopping {
		return w.Live[l.state.Leader].Full || !l.Writable(w)
	}
	return live.Available() && (id == l.state.Leader || l.keepsUp(id, w))
}

// preferred returns the replica that should lead.
func (l *Leader) preferred() int {
	if first := l.state.TargetReplicas()[0]; slices.Contains(l.state.Replicas, first) {
		return first
	}
	return l.state.Replicas[0]
}
