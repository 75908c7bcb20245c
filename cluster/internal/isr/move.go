package isr

import (
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// finishMove brings a partition to rest once its target can stand alone. A
// leader never drops its own copy: it hands over, and its successor, having
// shown that it can lead, does the dropping.
func (l *Leader) finishMove(w World) bool {
	if !l.state.Moving() {
		return false
	}
	if !l.targetStandsAlone(w) {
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
		l.propose(meta.Change{Next: l.state.Arrived()})
	}
	return staying
}

// dropAbandoned ends the filling of copies that a later plan has no use for,
// unless the partition is short of members that they could make up for.
func (l *Leader) dropAbandoned(w World) bool {
	abandoned := l.state.Abandoned()
	if len(abandoned) == 0 || !l.Writable(w) {
		return false
	}
	l.propose(meta.Change{Next: l.state.Dropping(abandoned)})
	return true
}

// targetStandsAlone reports whether every new copy is sound, and enough of the
// target is to take writes without the copies that are to go.
func (l *Leader) targetStandsAlone(w World) bool {
	origin, sound := l.state.Origin(), 0
	for _, id := range l.state.Target {
		switch {
		case l.sound(id, w):
			sound++
		case !slices.Contains(origin, id):
			return false
		}
	}
	return sound >= l.topic.QuorumOf(len(l.state.Target))
}

// sound reports whether a broker is a live member that has shown this leader,
// since it last started, every record that can have been committed.
func (l *Leader) sound(id int, w World) bool {
	if id == l.state.Leader {
		return w.Live[id].Willing()
	}
	return l.fitToLead(id, w) && l.followers[id].end >= l.Complete()
}

// preferred returns the replica that should lead.
func (l *Leader) preferred() int {
	if first := l.state.Destination()[0]; slices.Contains(l.state.Replicas, first) {
		return first
	}
	return l.state.Replicas[0]
}
