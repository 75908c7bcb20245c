// Package isr decides, for one partition in one leader epoch, what is
// committed, who is in sync, and when the leader should give way. It does no
// I/O and reads no clock: events and time go in, and changes for etcd come out.
//
// The invariant is that every broker that etcd lists in the in-sync set, or
// might come to list through a write that is still open, has fsynced every
// record below the watermark.
package isr

import (
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Leader is one broker's leadership of one partition in one epoch. It is not
// safe for concurrent use.
type Leader struct {
	state  meta.Partition
	topic  meta.Topic
	quorum int
	since  time.Time

	epochStart int64 // the log's end when the epoch began
	end        int64 // the leader's own synced end
	watermark  int64

	followers map[int]*follower
	open      *proposal
}

// unknown is a follower's end until a fetch in this epoch vouches for it.
const unknown = -1

type follower struct {
	end          int64
	registration meta.Registration // under which end was reported
	unfit        bool
	// The follower owes the log up to target, and has since owingSince. Judging
	// lag by this and not by the newest end lets it trail a busy leader.
	target     int64
	owingSince time.Time
	// awaited is set while the watermark waits at target for it to join.
	awaited bool
	// inSyncSince is when this leader first saw it in the in-sync set.
	inSyncSince time.Time
}

// proposal is a write to the partition's key that etcd may yet apply.
type proposal struct {
	next   meta.Partition       // what it would bring about
	change meta.PartitionChange // the write itself or, once it has failed, the one that closes it
	sent   bool
}

// New begins a leadership over a log that is synced up to end and known to be
// committed up to watermark.
func New(state meta.Partition, topic meta.Topic, end, watermark int64, now time.Time) *Leader {
	l := &Leader{since: now, epochStart: end, end: end, watermark: watermark, followers: map[int]*follower{}}
	l.Update(state, topic, now)
	return l
}

// Update takes in the partition's record, in the same epoch, as etcd has it.
func (l *Leader) Update(state meta.Partition, topic meta.Topic, now time.Time) {
	// Only a moved revision proves that a write can no longer be applied.
	if l.open != nil && state.Revision != l.open.change.Next.Revision {
		l.open = nil
	}
	for _, id := range state.Replicas {
		if id == state.Leader {
			continue
		}
		if l.followers[id] == nil {
			l.followers[id] = &follower{end: unknown, target: l.end, owingSince: now}
		}
		if state.InSync(id) && !l.state.InSync(id) {
			l.followers[id].inSyncSince = now
		}
	}
	l.state, l.topic, l.quorum = state, topic, meta.TopicPartition{Topic: topic, Partition: state}.MinInSync()
	l.advance()
}

// Synced records that the leader's own log is on disk up to end.
func (l *Leader) Synced(end int64, now time.Time) {
	l.end = max(l.end, end)
	for _, f := range l.followers {
		l.charge(f, now)
	}
	l.advance()
}

// Fetched records that a follower's log matches the leader's and is on disk
// up to end. An unfit follower is damaged or cannot write, and confirms nothing.
func (l *Leader) Fetched(id int, registration meta.Registration, end int64, unfit bool, w ClusterState) {
	f := l.followers[id]
	if f == nil {
		return
	}
	near := f.end != unknown && (f.awaited || end >= f.target) && f.prompt(w)
	f.end, f.registration, f.unfit = end, registration, unfit
	if unfit {
		f.end = unknown
	}
	f.awaited = near && l.eligible(id, w)
	l.charge(f, w.Now)
	// Under load a follower is level with the watermark only for a moment, so
	// its joining is opened here and now, which holds the watermark to it.
	l.admit(id, w)
	l.advance()
}

// charge gives a follower that has met its target the next one.
func (l *Leader) charge(f *follower, now time.Time) {
	if f.end >= f.target {
		f.target, f.owingSince = l.end, now
	}
}

// advance moves the watermark to the least end among the members, counting
// those of an open change too, but not past what an awaited follower owes.
func (l *Leader) advance() {
	if len(l.state.ISR) < l.quorum {
		return
	}
	least := l.end
	for id, f := range l.followers {
		if l.state.InSync(id) || (l.open != nil && l.open.next.InSync(id)) {
			least = min(least, f.end)
		} else if f.awaited {
			least = min(least, f.target)
		}
	}
	l.watermark = max(l.watermark, least)
}

// End returns the leader's own synced end.
func (l *Leader) End() int64 { return l.end }

// EpochStart returns the log's end at the moment when this leadership began.
func (l *Leader) EpochStart() int64 { return l.epochStart }

// CommitBound returns an offset that no committed record reaches. Earlier leaders
// may have committed anything below the epoch's start.
func (l *Leader) CommitBound() int64 { return max(l.watermark, l.epochStart) }

// Watermark returns the offset below which every record is committed.
func (l *Leader) Watermark() int64 { return l.watermark }

// EndKnown reports whether the watermark is at least as high as any that
// another leader, earlier or later, can have shown to a client.
func (l *Leader) EndKnown(w ClusterState) bool {
	if l.watermark < l.epochStart || (l.open != nil && l.open.next.Leader != l.state.Leader) {
		return false
	}
	// With its lease in doubt, a leader may have been replaced by any member
	// that has stopped calling.
	return l.leased(w) || !slices.ContainsFunc(l.state.ISR, func(id int) bool {
		return id != l.state.Leader && w.quiet(id)
	})
}

// Writable reports whether a new record could be committed: enough members
// keep up, and any that do not can be dropped.
func (l *Leader) Writable(w ClusterState) bool {
	keepingUp := 0
	for _, id := range l.state.ISR {
		if id == l.state.Leader || l.keepsUp(id, w) {
			keepingUp++
		}
	}
	return keepingUp >= l.quorum && (l.leased(w) || keepingUp == len(l.state.ISR))
}

// keepsUp reports whether a follower can be expected to confirm new records.
func (l *Leader) keepsUp(id int, w ClusterState) bool {
	f := l.followers[id]
	live, alive := w.Live[id]
	switch {
	case f.unfit, live.Full, !alive && w.quiet(id), l.silence(id, w) > w.MaxLag:
		return false
	case f.end != unknown && f.end < l.watermark:
		return false // it has lost records that it once confirmed
	}
	return f.end >= f.target || w.Now.Sub(f.owingSince) <= w.MaxLag
}

// silence returns how long a follower has gone unheard under this leadership.
func (l *Leader) silence(id int, w ClusterState) time.Duration {
	return min(w.Now.Sub(w.Contacts[id].LastHeard), w.Now.Sub(l.since))
}

// leased reports whether the registration under which this leader was elected
// is known to be running, so that no failover can have replaced it.
func (l *Leader) leased(w ClusterState) bool { return w.Registration == l.state.LeaderRegistration }
