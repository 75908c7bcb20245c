package isr

import (
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// maxJoinWait is the longest that the high watermark waits for a follower to join the in-sync
// set. Under steady load, a follower with a slow connection may find at every fetch that the
// watermark has moved on, and so never join. The same is true of any follower if the leader is
// the only member. So once a follower is less than maxJoinWait behind, the watermark stops at
// the offset that this follower must reach next, its catchUpEnd.
const maxJoinWait = time.Second

// withinJoinWait reports whether the follower is at most maxJoinWait behind the leader.
func (f *followerProgress) withinJoinWait(cluster ClusterState) bool {
	return cluster.Now.Sub(f.catchUpSince) <= maxJoinWait
}

// WritesWaitForJoin reports whether writes wait for a follower that is about to join.
func (l *Leader) WritesWaitForJoin(id int) bool {
	return l.followers[id] != nil && l.followers[id].joining
}

// expireJoinWaits lets the high watermark pass the joining followers that have taken longer than
// maxJoinWait.
func (l *Leader) expireJoinWaits(cluster ClusterState) {
	for _, f := range l.followers {
		if f.joining && !f.withinJoinWait(cluster) {
			f.joining = false
			l.advanceWatermark()
		}
	}
}

// mayJoinOnceCaughtUp reports whether a follower meets every condition for joining the in-sync set,
// apart from having caught up.
func (l *Leader) mayJoinOnceCaughtUp(id int, cluster ClusterState) bool {
	f, live := l.followers[id], cluster.Live[id]
	return f != nil && !l.state.InSync(id) && l.stillRegistered(cluster) && !f.faulty && f.registration == live.Registration && live.Available()
}

// proposeJoinIfCaughtUp proposes to add a follower to the in-sync set. It does so only if a fetch
// from the follower's current process has shown that it holds every record that any leader can have
// committed.
func (l *Leader) proposeJoinIfCaughtUp(id int, cluster ClusterState) {
	if l.pending != nil || !l.mayJoinOnceCaughtUp(id, cluster) || l.followers[id].end < l.CommitBound() || !l.followerKeepsUp(id, cluster) {
		return
	}
	next := l.state
	next.ISR = append(slices.Clone(next.ISR), id)
	slices.Sort(next.ISR)
	l.propose(meta.PartitionChange{Next: next, Promotes: id, PromotesRevision: cluster.Live[id].Revision})
}
