// Package replica runs the partitions that one broker holds. A Replica joins
// a log to its role, leader or follower; the Set opens and removes replicas as
// the metadata says, moves batches between brokers, and writes to etcd what
// package isr decides.
//
// Locks are taken in this order: Replica.gate, Replica.mu, then any of the
// Set's. Only the gate is ever held across I/O.
package replica

import (
	"log/slog"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// host is what a Replica needs of the broker around it.
type host interface {
	// world returns the present, as package isr sees it.
	world() isr.World
	// reviewSoon asks for the replica's pending write to etcd to be made.
	reviewSoon()
}

// Replica is one broker's copy of one partition.
type Replica struct {
	self   int
	id     store.PartitionID
	log    *store.Log
	host   host
	logger *slog.Logger

	// gate keeps writes from outliving the role that they were made in. A
	// leader's appends share it; a follower's writes and changes of role hold
	// it alone.
	gate sync.RWMutex

	mu    sync.Mutex
	state meta.Partition
	// At most one of leading and following is set.
	leading   *leadership
	following *followership
	steady    bool   // see peer.Report
	fetchSeq  uint64 // of the one fetch whose reply counts
	// watchers are signalled when the watermark, the role or writability changes.
	watchers map[signal]struct{}
}

// signal wakes one goroutine, and never blocks the sender.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// newReplica wraps a log, which is fresh if it was made just now and so cannot
// have lost anything.
func newReplica(self int, id store.PartitionID, log *store.Log, fresh bool, h host, logger *slog.Logger) *Replica {
	return &Replica{
		self: self, id: id, log: log, host: h, steady: fresh,
		logger:   logger.With("topic", id.Topic, "partition", id.Partition),
		watchers: map[signal]struct{}{},
	}
}

func (r *Replica) key() meta.PartitionKey {
	return meta.PartitionKey{TopicID: r.id.TopicID, Index: r.id.Partition}
}

// assign takes in the partition's record. The replica leads only if elected is
// set too: being named as leader is not enough, since the name may date from
// before a restart. Calls of assign must not overlap.
func (r *Replica) assign(state meta.Partition, quorum int, elected bool) {
	r.mu.Lock()
	sameRole := state.Epoch == r.state.Epoch && state.Leader == r.state.Leader && elected == (r.leading != nil)
	if sameRole {
		defer r.mu.Unlock()
		r.state = state
		if r.leading != nil {
			r.leading.Update(state, quorum, r.host.world().Now)
			r.publish()
			r.checkWritable(r.host.world())
		}
		return
	}
	r.mu.Unlock()

	r.gate.Lock()
	defer r.gate.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endRole()
	r.state = state
	switch {
	case elected:
		r.lead(quorum)
	case state.Leader != 0 && state.Leader != r.self:
		r.following = &followership{}
	}
}

// retire ends the replica's role for good, before its log is closed.
func (r *Replica) retire() { r.assign(meta.Partition{}, 0, false) }

// endRole runs under the gate and mu.
func (r *Replica) endRole() {
	if r.leading != nil {
		r.leading.releaseFetches()
	}
	r.leading, r.following = nil, nil
	r.fetchSeq++
	r.notify()
}

func (r *Replica) watch(s signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchers[s] = struct{}{}
}

func (r *Replica) unwatch(s signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.watchers, s)
}

// notify runs under mu.
func (r *Replica) notify() {
	for s := range r.watchers {
		s.raise()
	}
}

func (r *Replica) report() peer.Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	log := r.log.State()
	return peer.Report{
		Open: true, Epoch: r.state.Epoch, Steady: r.steady,
		LastEpoch: log.LastEpoch, End: log.End, Committed: log.Committed, Damaged: log.Damaged,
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
	// writers counts appends inside the log, the last of which came out, or the
	// first of which went in, at wroteAt.
	writers int
	wroteAt time.Time
}

// lead runs under the gate and mu.
func (r *Replica) lead(quorum int) {
	log, world := r.log.State(), r.host.world()
	r.leading = &leadership{
		Leader: isr.New(r.state, quorum, log.End, max(log.Committed, log.Start), world.Now),
		epoch:  r.state.Epoch,
		parked: map[int]func(){},
	}
	r.steady = true
	r.publish()
	r.checkWritable(world)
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
