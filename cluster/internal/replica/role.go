package replica

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// assign takes in the partition's record. The replica leads only if elected is
// set too: being named as leader is not enough, since the name may date from
// before a restart.
//
// A role ends at once, and the next begins when the last write of the old one
// is out of the log. assign does not wait for that, since a sync can hang.
func (r *Replica) assign(state meta.Partition, topic meta.Topic, elected bool) {
	world := r.host.world()
	r.mu.Lock()
	defer r.mu.Unlock()
	sameRole := state.Epoch == r.state.Epoch && state.Leader == r.state.Leader && elected == r.elected
	r.state, r.topic, r.elected = state, topic, elected
	if sameRole {
		if r.leading != nil {
			r.leading.Update(state, topic, world.Now)
			r.publish()
			r.checkWritable(world)
		}
		return
	}
	r.endRole()
	switch {
	case !r.switchingSince.IsZero(): // the goroutine below will see the new record
	case r.gate.TryLock(): // which cannot deadlock, though it is out of order
		r.beginRole()
		r.gate.Unlock()
	default:
		r.switchingSince = world.Now
		go func() {
			r.gate.Lock()
			defer r.gate.Unlock()
			r.mu.Lock()
			defer r.mu.Unlock()
			r.switchingSince = time.Time{}
			r.beginRole()
		}()
	}
}

// retire ends the replica's role for good, before its log is closed.
func (r *Replica) retire() { r.assign(meta.Partition{}, meta.Topic{}, false) }

// stuckSwitching reports whether a write of the last role has hung. It runs under mu.
func (r *Replica) stuckSwitching(w isr.World) bool {
	return !r.switchingSince.IsZero() && w.Now.Sub(r.switchingSince) > w.MaxLag
}

// declines reports whether the replica must leave the partition to an election.
// A leader that resigns may not have heard from it since it restarted, and so
// cannot know what it has lost. It runs under mu.
func (r *Replica) declines() bool { return r.state.Resigned != 0 && !r.steady }

// endRole runs under mu.
func (r *Replica) endRole() {
	if r.leading != nil {
		r.leading.releaseFetches()
	}
	r.leading, r.following = nil, nil
	r.fetchSeq++
	r.notify()
}

// beginRole runs under the gate and mu.
func (r *Replica) beginRole() {
	switch leader := r.state.Leader; {
	case r.elected && !r.declines():
		log, world := r.log.State(), r.host.world()
		r.leading = &leadership{
			Leader:   isr.New(r.state, r.topic, log.End, max(log.Committed, log.Start), world.Now),
			epoch:    r.state.Epoch,
			parked:   map[int]func(){},
			backlogs: map[int]*backlog{},
		}
		r.steady = true
		r.publish()
		r.checkWritable(world)
		r.host.reviewSoon()
	case leader != 0 && leader != r.self:
		r.following = &followership{}
		r.host.refetch(leader, r)
	}
}

// leadership is what a replica keeps while it leads in one epoch.
type leadership struct {
	*isr.Leader
	epoch    int32
	writable bool
	// published is the watermark that the log and the watchers know of.
	published int64
	// parked holds each follower's unanswered fetch, as the call that answers it.
	parked map[int]func()
	// backlogs holds an entry for each follower that a move is filling.
	backlogs map[int]*backlog
	// writers counts appends inside the log, the last of which came out, or the
	// first of which went in, at wroteAt.
	writers int
	wroteAt time.Time
}

// publish makes a moved watermark known. It runs under mu, on a leader.
func (r *Replica) publish() {
	if l := r.leading; l.Watermark() > l.published {
		l.published = l.Watermark()
		r.log.Commit(l.published)
		l.releaseFetches()
		r.notify()
	}
}

// checkWritable runs under mu, on a leader.
func (r *Replica) checkWritable(w isr.World) {
	if writable := r.leading.Writable(w); writable != r.leading.writable {
		r.leading.writable = writable
		r.notify()
	}
}

func (l *leadership) releaseFetches() {
	for _, answer := range l.parked {
		answer()
	}
	clear(l.parked)
}
