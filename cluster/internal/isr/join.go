package isr

import (
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// A follower that is further away than the members, or any follower of a leader
// that commits alone, finds under steady load that the watermark has moved on by
// the time of each fetch. So once it trails by no more than joinTime, it is
// awaited: the watermark stops at what it owes, for joinTime at most.
const joinTime = time.Second

func (f *follower) prompt(w ClusterState) bool { return w.Now.Sub(f.owingSince) <= joinTime }

// AwaitsJoin reports whether writes wait for a follower that is about to join.
func (l *Leader) AwaitsJoin(id int) bool { return l.followers[id] != nil && l.followers[id].awaited }

// stopAwaiting lets the watermark pass the followers that have taken too long.
func (l *Leader) stopAwaiting(w ClusterState) {
	for _, f := range l.followers {
		if f.awaited && !f.prompt(w) {
			f.awaited = false
			l.advance()
		}
	}
}

// eligible reports whether a follower lacks only records to join the in-sync set.
func (l *Leader) eligible(id int, w ClusterState) bool {
	f, live := l.followers[id], w.Live[id]
	return f != nil && !l.state.InSync(id) && l.leased(w) && !f.unfit && f.registration == live.Registration && live.Available()
}

// admit opens a follower's joining, if a fetch under its present registration
// has shown that it holds every record that any leader can have committed.
func (l *Leader) admit(id int, w ClusterState) {
	if l.open != nil || !l.eligible(id, w) || l.followers[id].end < l.CommitBound() || !l.keepsUp(id, w) {
		return
	}
	next := l.state
	next.ISR = append(slices.Clone(next.ISR), id)
	slices.Sort(next.ISR)
	l.propose(meta.PartitionChange{Next: next, Promotes: id, PromotesRevision: w.Live[id].Revision})
}
