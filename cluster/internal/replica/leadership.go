package replica

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// leadership is what a replica keeps while it leads in one epoch.
type leadership struct {
	*isr.Leader
	epoch int32
	// writable is the latest result of isr.Leader.Writable.
	writable bool
	// published is the high watermark that the log and the watchers were last told of.
	published int64
	// parkedFetches holds, by follower, the fetch that waits for new records or a new high
	// watermark. Calling the function queues the fetch's reply.
	parkedFetches map[int]func()
	// logStartUnsent is true for each follower that has not sent a fetch since the log's start
	// last moved. Its next fetch is not parked.
	logStartUnsent map[int]bool
	// backlogs holds an entry for each follower that a move's throttle applies to.
	backlogs map[int]*moveBacklog
	// rounds tracks the confirmations of this leadership that reads by key wait for.
	rounds confirmations
	// keyWaiters has a lock of its own.
	keyWaiters keyWaiters
	// compacted holds the compacted offset of each follower that has fetched in this epoch.
	// inheritedTombstoneBound stands in for those of the others.
	compacted               map[int]int64
	inheritedTombstoneBound int64
	// activeAppends is the number of appends that are being written to the log.
	activeAppends int
	// lastProgress is when an append last finished, or began while no other was active. It is
	// used to detect a hung disk.
	lastProgress time.Time
	// stopHook cancels the context that Config.OnLead was given for this leadership.
	stopHook func()
}

// publishWatermark tells the log, the followers and the watchers if the high watermark has
// advanced. The caller must hold mu, and the replica must be leading.
func (r *Replica) publishWatermark() {
	if l := r.leading; l.Watermark() > l.published {
		l.published = l.Watermark()
		r.log.Commit(l.published)
		l.answerParkedFetches()
		r.notifyWatchers()
	}
}

// updateWritable recomputes whether the partition takes writes, and wakes the watchers if that
// has changed. The caller must hold mu, and the replica must be leading.
func (r *Replica) updateWritable(cluster isr.ClusterState) {
	if writable := r.leading.Writable(cluster); writable != r.leading.writable {
		r.leading.writable = writable
		r.notifyWatchers()
	}
}

func (l *leadership) answerParkedFetches() {
	for _, answer := range l.parkedFetches {
		answer()
	}
	clear(l.parkedFetches)
}

// leadership returns the current leadership, or nil if the replica does not lead.
func (r *Replica) leadership() *leadership {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leading
}

// proposeMetadataChange returns the change, if any, that the replica proposes to its partition's
// metadata. A replica that is damaged or has the wrong keys leaves the in-sync set, unless it is the last
// member. An elected replica that cannot lead steps down. A leader proposes whatever package isr decides.
func (r *Replica) proposeMetadataChange(cluster isr.ClusterState) (change meta.PartitionChange, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	damaged, failed := r.log.Faults()
	l := r.leading
	if l != nil {
		r.updateWritable(cluster)
		r.updateTombstoneBound()
	}
	switch {
	case (damaged || r.hasWrongKeys()) && r.state.InSync(r.self) && len(r.state.ISR) > 1:
		change, ok = meta.PartitionChange{Next: r.state.WithoutISRMember(r.self)}, cluster.Registration != 0
	case r.elected && (r.roleChangeStuck(cluster) || r.declinesLeadership()):
		change, ok = meta.PartitionChange{Next: r.state.WithoutLeader()}, cluster.Registration != 0
	case l != nil:
		change, ok = l.NextChangeToWrite(cluster, l.logHealth(damaged, failed, cluster))
		r.publishWatermark()
	}
	change.Key = r.partitionKey()
	return change, ok
}

// logHealth classifies the leader's own log. A log whose appends have made no progress for MaxLag
// counts as unwritable.
func (l *leadership) logHealth(damaged, failed bool, cluster isr.ClusterState) isr.LogHealth {
	switch hung := l.activeAppends > 0 && cluster.Now.Sub(l.lastProgress) > cluster.MaxLag; {
	case failed, hung:
		return isr.Unwritable
	case damaged:
		return isr.Damaged
	}
	return isr.Healthy
}

// recordFailedChange records that the change from the last call of proposeMetadataChange was
// refused by etcd or timed out.
func (r *Replica) recordFailedChange() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leading != nil {
		r.leading.ChangeFailed()
	}
}
