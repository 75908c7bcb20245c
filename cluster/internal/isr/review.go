package isr

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const (
	// settleTime is how long the preferred replica must have been in sync
	// before leadership returns to it.
	settleTime = 2 * time.Second
	// distrustTime is how long a broker that resigned is not handed the
	// partition again, so that a lasting fault does not make leadership flap.
	distrustTime = time.Minute
)

// Health is the state of the leader's own log.
type Health int

// A damaged log takes writes, and a stuck one does not.
const (
	Healthy Health = iota
	Damaged
	Unwritable
)

// Review returns the write, if any, that the driver should now try on the
// partition's key; the caller fills in the change's Key. Unless the write is
// applied, the driver must call Failed. The watermark may move.
func (l *Leader) Review(w ClusterState, own Health) (meta.PartitionChange, bool) {
	l.stopAwaiting(w)
	if l.open == nil && l.leased(w) {
		l.decide(w, own)
	}
	if !l.HasUnsentChange() {
		return meta.PartitionChange{}, false
	}
	l.open.sent = true
	return l.open.change, true
}

// HasUnsentChange reports whether a write is waiting for Review to hand it out.
func (l *Leader) HasUnsentChange() bool { return l.open != nil && !l.open.sent }

// ChangeFailed records that the write last handed out was refused or timed out.
// Since it may still be applied, it stays open until the key's revision has
// moved, and the next write moves it by putting the old record back.
func (l *Leader) ChangeFailed() {
	if l.open == nil || !l.open.sent {
		return
	}
	l.open.change, l.open.sent = meta.PartitionChange{Next: l.state}, false
}

func (l *Leader) decide(w ClusterState, own Health) {
	if l.giveWay(w, own == Unwritable) || l.shrink(w) || l.finishMove(w, own) {
		return
	}
	for _, id := range l.state.Replicas {
		l.admit(id, w)
	}
	preferred := l.preferred()
	if l.open == nil && l.fitToLead(preferred, w) && l.trusted(preferred, w) &&
		w.Contacts[preferred].Reachable && w.Now.Sub(l.followers[preferred].inSyncSince) >= settleTime {
		l.handOver(preferred, false, w)
	}
}

// giveWay hands over if this leader is stopping, cannot write or cannot reach
// its in-sync set, and another member may do better.
func (l *Leader) giveWay(w ClusterState, stuck bool) bool {
	leaving := !w.Live[l.state.Leader].Available()
	for _, id := range l.successors(w) {
		// A broker that is silent because it is dead has lost its lease by then.
		cutOff := l.candidate(id, w) && l.silence(id, w) > max(w.MaxLag, w.LeaseTTL+time.Second) && !l.Writable(w)
		switch {
		case leaving && l.fitToLead(id, w):
			l.handOver(id, false, w)
		case (cutOff || stuck && l.fitToLead(id, w)) && l.trusted(id, w):
			l.handOver(id, true, w)
		default:
			continue
		}
		return true
	}
	return false
}

// successors lists the replicas, first those that have not restarted since they
// last fetched: the others may decline.
func (l *Leader) successors(w ClusterState) []int {
	var steady, others []int
	for _, id := range l.state.Replicas {
		if f := l.followers[id]; f != nil && f.registration == w.Live[id].Registration {
			steady = append(steady, id)
		} else {
			others = append(others, id)
		}
	}
	return append(steady, others...)
}

// candidate reports whether a broker could take over at all.
func (l *Leader) candidate(id int, w ClusterState) bool {
	return id != l.state.Leader && l.state.InSync(id) && w.Live[id].Available() && !l.followers[id].unfit
}

// fitToLead reports whether a candidate is keeping up, and has not restarted
// since it last showed what it holds.
func (l *Leader) fitToLead(id int, w ClusterState) bool {
	return l.candidate(id, w) && l.keepsUp(id, w) && l.followers[id].registration == w.Live[id].Registration
}

func (l *Leader) trusted(id int, w ClusterState) bool {
	return id != l.state.Resigned || w.Now.Sub(l.since) >= distrustTime
}

func (l *Leader) handOver(id int, resigned bool, w ClusterState) {
	next := l.state.WithLeader(id, w.Live[id].Registration)
	if resigned {
		next.Resigned = l.state.Leader
	}
	l.propose(meta.PartitionChange{Next: next, Promotes: id, PromotesRevision: w.Live[id].Revision})
}

// shrink drops members that are dead, slow or leaving, as far as the quorum
// allows. Those that still confirm records go last and, among equals, those that
// a move is to keep.
func (l *Leader) shrink(w ClusterState) bool {
	var behind, leaving []int
	for _, id := range l.state.DepartingFirst() {
		switch {
		case id == l.state.Leader:
		case !l.keepsUp(id, w):
			behind = append(behind, id)
		case !w.Live[id].Available():
			leaving = append(leaving, id)
		}
	}
	next := l.state
	for _, id := range append(behind, leaving...) {
		if len(next.ISR) > l.quorum {
			next = next.WithoutInSync(id)
		}
	}
	if len(next.ISR) == len(l.state.ISR) {
		return false
	}
	l.propose(meta.PartitionChange{Next: next})
	return true
}

func (l *Leader) propose(change meta.PartitionChange) {
	l.open = &proposal{change: change, next: change.Next}
}
