// Package isr makes a leader's decisions for one partition in one leader epoch: which records are
// committed, which replicas are in sync, and when to hand the leadership over. It does no I/O and
// reads no clock. Events and the time go in, and changes for etcd come out.
//
// The invariant is that every broker in the in-sync set has fsynced every record below the high
// watermark. This also holds for every broker that a pending write to etcd might add to the set.
package isr

import (
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Leader is one broker's leadership of one partition in one epoch. It is not
// safe for concurrent use.
type Leader struct {
	// state and topic are the metadata as last read from etcd.
	state meta.Partition
	topic meta.Topic
	// minInSync is the smallest in-sync set that may commit records.
	minInSync int
	// startedAt is when this leadership began.
	startedAt time.Time

	// epochStart is where the log ended when this leadership began.
	epochStart int64
	// end is the offset up to which the leader's own log is synced.
	end int64
	// watermark is the high watermark.
	watermark int64

	followers map[int]*followerProgress
	// pending is the write to etcd whose outcome is not yet known, or nil.
	pending *pendingChange
}

// unknownEnd is a follower's end until it has sent a fetch in this epoch, and while its log is
// faulty.
const unknownEnd = -1

// followerProgress is what the leader knows about one follower.
type followerProgress struct {
	// end is the offset up to which the follower has confirmed that its log is synced.
	end int64
	// registration identifies the follower's process that reported end.
	registration meta.Registration
	// faulty is whether the follower's log is damaged or cannot be written.
	faulty bool
	// catchUpEnd is the offset that the follower must reach next. It is where the leader's log
	// ended at the time catchUpSince. Lag is measured from that time, so a follower stays in sync
	// with a busy leader even if it never reaches the newest end.
	catchUpEnd   int64
	catchUpSince time.Time
	// joining is set while the high watermark is held at catchUpEnd, so that the follower can
	// join the in-sync set.
	joining bool
	// inSyncSince is when this leader first saw the follower in the in-sync set.
	inSyncSince time.Time
}

// pendingChange is a write to the partition's key that etcd may still apply.
type pendingChange struct {
	// next is the partition's state if the proposal is applied.
	next meta.Partition
	// change is the write to send. After a failure it is replaced by a write of the old state,
	// which makes sure that the failed write can no longer be applied.
	change meta.PartitionChange
	// sent is whether NextChangeToWrite has returned change to its caller.
	sent bool
}

// New begins a leadership of a log that is synced up to end, and is known to be committed up to
// watermark.
func New(state meta.Partition, topic meta.Topic, end, watermark int64, now time.Time) *Leader {
	l := &Leader{startedAt: now, epochStart: end, end: end, watermark: watermark, followers: map[int]*followerProgress{}}
	l.Update(state, topic, now)
	return l
}

// Update gives the leader newer metadata from etcd. The leader epoch must be unchanged.
func (l *Leader) Update(state meta.Partition, topic meta.Topic, now time.Time) {
	// A pending write to the partition's etcd key is finished only once that key's revision has
	// changed. Until then etcd may still apply it.
	if l.pending != nil && state.Revision != l.pending.change.Next.Revision {
		l.pending = nil
	}
	for _, id := range state.Replicas {
		if id == state.Leader {
			continue
		}
		if l.followers[id] == nil {
			l.followers[id] = &followerProgress{end: unknownEnd, catchUpEnd: l.end, catchUpSince: now}
		}
		if state.InSync(id) && !l.state.InSync(id) {
			l.followers[id].inSyncSince = now
		}
	}
	l.state, l.topic, l.minInSync = state, topic, meta.TopicPartition{Topic: topic, Partition: state}.MinInSync()
	l.advanceWatermark()
}

// RecordOwnSync records that the leader's own log is on disk up to end.
func (l *Leader) RecordOwnSync(end int64, now time.Time) {
	l.end = max(l.end, end)
	for _, f := range l.followers {
		l.advanceCatchUpEnd(f, now)
	}
	l.advanceWatermark()
}

// RecordFetch records that a follower's log matches the leader's and is on disk up to end. faulty
// means that the log is damaged or cannot be written. Such a fetch confirms no records.
func (l *Leader) RecordFetch(id int, registration meta.Registration, end int64, faulty bool, cluster ClusterState) {
	f := l.followers[id]
	if f == nil {
		return
	}
	nearlyCaughtUp := f.end != unknownEnd && (f.joining || end >= f.catchUpEnd) && f.withinJoinWait(cluster)
	f.end, f.registration, f.faulty = end, registration, faulty
	if faulty {
		f.end = unknownEnd
	}
	f.joining = nearlyCaughtUp && l.mayJoinOnceCaughtUp(id, cluster)
	l.advanceCatchUpEnd(f, cluster.Now)
	// Under load a follower reaches the high watermark only for a moment. Its join is therefore
	// proposed before the watermark advances, and from then on the watermark waits for it.
	l.proposeJoinIfCaughtUp(id, cluster)
	l.advanceWatermark()
}

// advanceCatchUpEnd moves a follower's catchUpEnd to the leader's current end, if the follower has
// reached the previous one.
func (l *Leader) advanceCatchUpEnd(f *followerProgress, now time.Time) {
	if f.end >= f.catchUpEnd {
		f.catchUpEnd, f.catchUpSince = l.end, now
	}
}

// advanceWatermark raises the high watermark to the lowest end in the in-sync set, which here
// includes any follower that the pending write would add. The watermark does not pass the
// catchUpEnd of a joining follower, and does not move while the set is smaller than minInSync.
func (l *Leader) advanceWatermark() {
	if len(l.state.ISR) < l.minInSync {
		return
	}
	least := l.end
	for id, f := range l.followers {
		if l.state.InSync(id) || (l.pending != nil && l.pending.next.InSync(id)) {
			least = min(least, f.end)
		} else if f.joining {
			least = min(least, f.catchUpEnd)
		}
	}
	l.watermark = max(l.watermark, least)
}

// PossibleSuccessors returns the other brokers that can be elected next. They are the members of the in-sync
// set, and any follower that the pending write would add to it.
func (l *Leader) PossibleSuccessors() (ids []int) {
	for _, id := range l.state.Replicas {
		if id != l.state.Leader && (l.state.InSync(id) || l.pending != nil && l.pending.next.InSync(id)) {
			ids = append(ids, id)
		}
	}
	return ids
}

// End returns the offset up to which the leader's own log is synced.
func (l *Leader) End() int64 { return l.end }

// EpochStart returns the log's end at the moment when this leadership began.
func (l *Leader) EpochStart() int64 { return l.epochStart }

// CommitBound returns an offset that is above every committed record. It can exceed the high
// watermark, because earlier leaders may have committed any record that this leader inherited.
func (l *Leader) CommitBound() int64 { return max(l.watermark, l.epochStart) }

// Watermark returns the offset below which every record is committed.
func (l *Leader) Watermark() int64 { return l.watermark }

// EndKnown reports whether the high watermark can be shown as the partition's end. That requires
// that no other leader, earlier or later, can have shown a client a higher one. The caller must also
// confirm that the leader's registration has not been ended early.
func (l *Leader) EndKnown(cluster ClusterState) bool {
	if l.watermark < l.epochStart || (l.pending != nil && l.pending.next.Leader != l.state.Leader) {
		return false
	}
	// If this broker's etcd lease may have expired, any in-sync follower that has stopped
	// fetching may be the new leader.
	return l.stillRegistered(cluster) || !slices.ContainsFunc(l.state.ISR, func(id int) bool {
		return id != l.state.Leader && cluster.StoppedFetching(id)
	})
}

// Writable reports whether a new record could be committed. At least minInSync members must keep
// up. If any other member does not, the leader must still be registered, so that it can remove
// that member from the in-sync set.
func (l *Leader) Writable(cluster ClusterState) bool {
	keepingUp := 0
	for _, id := range l.state.ISR {
		if id == l.state.Leader || l.followerKeepsUp(id, cluster) {
			keepingUp++
		}
	}
	return keepingUp >= l.minInSync && (l.stillRegistered(cluster) || keepingUp == len(l.state.ISR))
}

// followerKeepsUp reports whether a follower can be expected to confirm new records.
func (l *Leader) followerKeepsUp(id int, cluster ClusterState) bool {
	f := l.followers[id]
	live, alive := cluster.Live[id]
	switch {
	case f.faulty, live.Full, !alive && cluster.StoppedFetching(id), l.timeSinceHeard(id, cluster) > cluster.MaxLag:
		return false
	case f.end != unknownEnd && f.end < l.watermark:
		// The follower has lost records that it had confirmed.
		return false
	}
	return f.end >= f.catchUpEnd || cluster.Now.Sub(f.catchUpSince) <= cluster.MaxLag
}

// timeSinceHeard returns how long ago the follower was last heard from. Time before this
// leadership began does not count.
func (l *Leader) timeSinceHeard(id int, cluster ClusterState) time.Duration {
	return min(cluster.Now.Sub(cluster.Contacts[id].LastHeard), cluster.Now.Sub(l.startedAt))
}

// stillRegistered reports whether this broker still has the registration under which it was elected,
// as far as it knows, and the registration's etcd lease cannot have expired.
func (l *Leader) stillRegistered(cluster ClusterState) bool {
	return cluster.Registration == l.state.LeaderRegistration
}
