package replica

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// assignRole gives the replica its partition's latest metadata, and changes its role if the leader
// or the epoch has changed. The replica leads only if elected is set. That state names this
// broker as the leader is not enough, because the election may date from before a restart.
//
// The old role ends immediately. The new role begins once the old role's writes have finished.
// assignRole does not wait for those writes, because an fsync can hang.
func (r *Replica) assignRole(state meta.Partition, topic meta.Topic, elected bool) {
	cluster := r.host.clusterState()
	r.mu.Lock()
	defer r.mu.Unlock()
	sameRole := state.Epoch == r.state.Epoch && state.Leader == r.state.Leader && elected == r.elected
	r.state, r.topic, r.elected = state, topic, elected
	if sameRole {
		if r.leading != nil {
			r.leading.Update(state, topic, cluster.Now)
			r.publishWatermark()
			r.updateWritable(cluster)
			r.leading.rounds.wakeRequests()
		}
		return
	}
	r.endRole()
	switch {
	// A goroutine from an earlier call is already waiting to lock r.gate and begin the next role.
	// It will use the metadata that was just stored.
	case !r.roleChangeStart.IsZero():
	// This takes the gate after mu, against the lock order, but TryLock cannot deadlock.
	case !r.mustLeadWithPartialCopy() && r.gate.TryLock():
		r.beginRole()
		r.gate.Unlock()
	default:
		r.roleChangeStart = cluster.Now
		go func() {
			r.gate.Lock()
			defer r.gate.Unlock()
			r.mu.Lock()
			defer r.mu.Unlock()
			r.acceptPartialCopyIfLeading()
			r.roleChangeStart = time.Time{}
			r.beginRole()
		}()
	}
}

// retire ends the replica's role without starting another. Call it before the log is closed.
func (r *Replica) retire() { r.assignRole(meta.Partition{}, meta.Topic{}, false) }

// roleChangeStuck reports whether a hung write of the previous role has kept the next role
// from beginning for longer than MaxLag. The caller must hold mu.
func (r *Replica) roleChangeStuck(cluster isr.ClusterState) bool {
	return !r.roleChangeStart.IsZero() && cluster.Now.Sub(r.roleChangeStart) > cluster.MaxLag
}

// declinesLeadership reports whether the replica must refuse a leadership that a resigning
// leader handed to it, so that the controller holds an election instead. It refuses if it has
// not caught up since it restarted, because it may have lost records without the old leader
// knowing. It refuses any leadership for as long as it has the wrong keys. The caller must hold mu.
func (r *Replica) declinesLeadership() bool {
	return r.state.Resigned != 0 && !r.caughtUp || r.hasWrongKeys() && len(r.state.ISR) > 1
}

// endRole stops leading or following, and wakes everything that waits on the role. The caller
// must hold mu.
func (r *Replica) endRole() {
	if r.leading != nil {
		r.leading.answerParkedFetches()
		r.leading.rounds.wakeRequests()
		r.leading.stopHook()
	}
	r.leading, r.following = nil, nil
	r.fetchSeq++
	r.notifyWatchers()
}

// beginRole starts leading or following, as r.state requires. The caller must hold the gate
// and mu.
func (r *Replica) beginRole() {
	switch leader := r.state.Leader; {
	case r.elected && !r.declinesLeadership():
		log, cluster := r.log.State(), r.host.clusterState()
		r.leading = &leadership{
			Leader:         isr.New(r.state, r.topic, log.End, max(log.Committed, log.Start), cluster.Now),
			epoch:          r.state.Epoch,
			parkedFetches:  map[int]func(){},
			logStartUnsent: map[int]bool{},
			backlogs:       map[int]*moveBacklog{},
			rounds:         confirmations{byFollower: map[int]uint64{}},
			compacted:      map[int]int64{},

			inheritedTombstoneBound: r.tombstoneBound,
		}
		r.caughtUp = true
		r.publishWatermark()
		r.updateWritable(cluster)
		time.AfterFunc(cluster.TakeoverWait, r.host.reviewSoon)
		r.leading.stopHook = r.host.startHook(r, r.leading)
	case r.elected:
		r.logger.Info("declining a leadership that was handed over, since this log has not caught up after a restart")
	case leader != 0 && leader != r.self:
		r.beginFollowing()
	}
}
