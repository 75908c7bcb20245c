// Package replica runs the partitions that one broker holds. A Replica joins
// a log to its role, leader or follower; the Set opens and removes replicas as
// the metadata says, moves batches between brokers, and writes to etcd what
// package isr decides.
//
// Locks are taken in this order: Set.assigning, Replica.gate, Replica.mu, then
// any other of the Set's. Only the gate is ever held across I/O.
package replica

import (
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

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
	// refetch asks for the replica's next fetch to be sent to leader.
	refetch(leader int, r *Replica)
}

// Replica is one broker's copy of one partition.
type Replica struct {
	self      int
	id        store.PartitionID
	log       *store.Log
	host      host
	logger    *slog.Logger
	followLog rate.Sometimes

	// gate keeps writes from outliving the role that they were made in. A
	// leader's appends share it; a follower's writes and the start of a role
	// hold it alone.
	gate sync.RWMutex

	mu    sync.Mutex
	state meta.Partition
	topic meta.Topic
	// elected is whether state names this very process as the leader.
	elected bool
	// At most one of leading and following is set, and neither while the next
	// role waits for the gate, as it has since switchingSince.
	switchingSince time.Time
	leading        *leadership
	following      *followership
	steady         bool   // see peer.Report
	fetchSeq       uint64 // of the one fetch whose reply counts
	// disputed is whether it holds committed records that its last leader lacked.
	disputed bool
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
		logger:    logger.With("topic", id.Topic, "partition", id.Partition),
		followLog: rate.Sometimes{Interval: complaintInterval},
		watchers:  map[signal]struct{}{},
	}
}

func (r *Replica) key() meta.PartitionKey {
	return meta.PartitionKey{TopicID: r.id.TopicID, Index: r.id.Partition}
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
	world := r.host.world()
	r.mu.Lock()
	defer r.mu.Unlock()
	log := r.log.State()
	return peer.Report{
		Open: !r.stuckSwitching(world), Epoch: r.state.Epoch, CaughtUp: r.steady,
		LastEpoch: log.LastEpoch, End: log.End, Committed: log.Committed, SizeBytes: log.SizeBytes, Damaged: log.Damaged,
	}
}
