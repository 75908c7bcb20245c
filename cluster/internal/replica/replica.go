// Package replica runs the partitions that one broker holds. A Replica combines a log with its
// role, which is leader or follower. Set wires together the parts that act on all
// replicas:
//
//   - replicaRegistry holds the open replicas.
//   - viewApplier opens and deletes logs as the metadata changes.
//   - roleAssigner tells each replica whether to lead or follow.
//   - fetchServer and fetchers are the leader's and the follower's sides of replication.
//   - isrReviewer writes to etcd the changes that package isr decides on.
//   - repairer replaces damaged batches with intact ones from other replicas.
//   - localNode serves appends and reads, also by key.
//   - leaderHooks runs Config.OnLead during each leadership, and gives it a Leader.
//
// Locks are taken in this order: roleAssigner.mu, Replica.gate, Replica.mu, then any other
// lock. Only the gate is ever held across I/O.
package replica

import (
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
	"github.com/millrace-mq/millrace/store/iolock"
)

// Replica is one partition's log on this broker, together with the role that the broker has
// for it.
type Replica struct {
	self   int
	id     store.PartitionID
	log    *store.Log
	host   replicaHost
	logger *slog.Logger
	// followErrorLog limits how often a failure to follow the leader is logged.
	followErrorLog rate.Sometimes

	// gate keeps a new role from beginning while a write of the previous role is in progress.
	// A leader's appends hold it for reading. A follower's writes and beginRole hold it
	// exclusively.
	gate iolock.Mutex

	// mu guards the fields below.
	mu    sync.Mutex
	state meta.Partition
	topic meta.Topic
	// elected is whether the partition's metadata names this process as the leader, and not an
	// earlier process with the same broker id.
	elected bool
	// roleChangeStart is when the next role began to wait for the gate, or zero if none waits.
	roleChangeStart time.Time
	// At most one of leading and following is set. Neither is set while a role waits to lock gate.
	leading   *leadership
	following *followerState
	// caughtUp is whether the log has held every committed record at some time since this process
	// started.
	caughtUp bool
	// fetchSeq is the sequence number of the latest fetch. Replies to other fetches are
	// ignored.
	fetchSeq uint64
	// leaderLacksCommitted is whether the log holds committed records that its last leader
	// lacked.
	leaderLacksCommitted bool
	// tombstoneBound is the offset below which the log may remove tombstones.
	tombstoneBound int64
	// checkedLossEpoch is the epoch of the latest data loss that the log is known not to depend on.
	checkedLossEpoch int32
	// watchers are raised when the high watermark or the role changes, and when the partition
	// starts or stops taking writes.
	watchers map[wakeSignal]struct{}
}

// newReplica returns a Replica that has no role yet. fresh means that the log was just created
// for a new partition, so it cannot have lost records and counts as caught up.
func newReplica(self int, id store.PartitionID, log *store.Log, fresh bool, h replicaHost, logger *slog.Logger) *Replica {
	return &Replica{
		self: self, id: id, log: log, host: h, caughtUp: fresh,
		logger:         logger.With("topic", id.Topic, "partition", id.Partition),
		followErrorLog: rate.Sometimes{Interval: errorLogInterval},
		watchers:       map[wakeSignal]struct{}{},
	}
}

func (r *Replica) partitionKey() meta.PartitionKey {
	return meta.PartitionKey{TopicID: r.id.TopicID, Index: r.id.Partition}
}

// watch adds s to the replica's watchers, until unwatch removes it.
func (r *Replica) watch(s wakeSignal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchers[s] = struct{}{}
}

func (r *Replica) unwatch(s wakeSignal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.watchers, s)
}

// notifyWatchers raises every watcher's signal. The caller must hold mu.
func (r *Replica) notifyWatchers() {
	for s := range r.watchers {
		s.raise()
	}
}

// report describes the replica for peer.Node.Report. A replica whose role change is stuck is
// reported as not open, so that the controller does not elect it.
func (r *Replica) report() peer.ReplicaReport {
	cluster := r.host.clusterState()
	r.mu.Lock()
	defer r.mu.Unlock()
	log := r.log.State()
	return peer.ReplicaReport{
		Open: !r.roleChangeStuck(cluster), Epoch: r.state.Epoch, CaughtUp: r.caughtUp,
		LastEpoch: log.LastEpoch, End: log.End, Committed: log.Committed, SizeBytes: log.SizeBytes,
		Damaged: log.Damaged || r.hasWrongKeys(),
	}
}
