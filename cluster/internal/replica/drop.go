package replica

import (
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// The log of an internal topic is not shortened by retention. Instead its leader commits a
// snapshot, and then drops the segments before it. Each fetch reply carries the leader's log
// start, and a follower drops its own segments before that offset once it holds the snapshot.
// A follower therefore never removes old records before it has what replaces them.

// dropSegmentsAsLeader removes the segments that end at or below offset, provided that l is still the
// current leadership and has committed every record below offset.
func (r *Replica) dropSegmentsAsLeader(l *leadership, offset int64) error {
	r.gate.RLock()
	defer r.gate.RUnlock()
	if err := r.checkCanDropSegments(l, offset); err != nil {
		return err
	}
	before := r.log.State().Start
	err := r.log.DropBefore(offset)
	// The log's start offset can have advanced even if deleting the files failed, so the followers
	// are told in either case.
	if r.log.State().Start > before {
		r.announceLogStart(l)
	}
	if err != nil {
		return r.toAPIError(err)
	}
	return nil
}

func (r *Replica) checkCanDropSegments(l *leadership, offset int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.leading != l:
		return r.errNotLeader()
	case !r.topic.Internal():
		return fmt.Errorf("%s is not internal, so only retention removes its records", r.name())
	case offset > l.Watermark():
		return r.errOutOfRange(offset, r.log.State().Start, l.Watermark())
	}
	return nil
}

// announceLogStart makes sure that every follower gets a reply that carries the log's new
// start, even if nothing more is appended. Parked fetches are answered now, and each
// follower's next fetch is answered without being parked.
func (r *Replica) announceLogStart(l *leadership) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range r.state.Replicas {
		l.logStartUnsent[id] = true
	}
	l.answerParkedFetches()
}

// dropSegmentsAsFollower removes the segments before the leader's log start, as given in a Match
// reply whose batches are already stored. It does nothing unless the log holds, undamaged, every
// record from that start up to the reply's CommitBound. The caller must hold the gate.
//
// The reply's high watermark would not be a safe bound. A leader that has just restarted can
// have a watermark that lies before the snapshot.
func (r *Replica) dropSegmentsAsFollower(reply peer.FetchReply) error {
	if reply.LogStart == 0 || r.log.End() < reply.CommitBound {
		return nil
	}
	if slices.ContainsFunc(r.log.Damage(), func(damage store.Span) bool { return damage.Next > reply.LogStart }) {
		return nil
	}
	return r.log.DropBefore(reply.LogStart)
}

// dropSegmentsAfterRepair retries the drop that the leader's last reply allowed, in case damage had
// prevented it. An idle partition gets no further reply that would do so.
func (r *Replica) dropSegmentsAfterRepair() error {
	// A leader has no such reply and returns here, before it takes r.gate. Waiting for that lock
	// would hold up its appends.
	if r.lastMatchReply().LogStart == 0 {
		return nil
	}
	r.gate.Lock()
	defer r.gate.Unlock()
	return r.dropSegmentsAsFollower(r.lastMatchReply())
}

// lastMatchReply returns the last Match reply from the current leader, or the zero reply if the
// replica is not a follower whose log matches.
func (r *Replica) lastMatchReply() peer.FetchReply {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.following == nil || !r.following.matched {
		return peer.FetchReply{}
	}
	return r.following.lastMatch
}
