package replica

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// followership is what a replica keeps while it follows in one epoch.
type followership struct {
	matched bool
	// halted is set once the leader has asked for committed records to be cut.
	halted bool
	// saidUnfit is what the last fetch told the leader.
	saidUnfit bool
}

// errRefused means that the leader wants to be asked again later.
var errRefused = errors.New("the leader refused the fetch")

func unfit(damaged, failed bool) bool { return damaged || failed }

// nextFetch returns the fetch to send to leader, if the replica follows it.
// Replies to earlier fetches no longer count, so an exchange whose ctx has
// ended gets none: it would void its successor's.
func (r *Replica) nextFetch(ctx context.Context, leader int) (peer.Fetch, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.following
	if f == nil || f.halted || r.state.Leader != leader || ctx.Err() != nil {
		return peer.Fetch{}, false
	}
	log := r.log.State()
	r.fetchSeq++
	f.saidUnfit = unfit(log.Damaged, log.Failed)
	return peer.Fetch{
		Key: r.key(), Seq: r.fetchSeq, Epoch: r.state.Epoch,
		End: log.End, LastEpoch: log.LastEpoch, Committed: log.Committed,
		Matched: f.matched, Unfit: f.saidUnfit,
	}, true
}

// staleFetch returns the leader, if any, that holds a fetch whose Unfit is no
// longer true to the log.
func (r *Replica) staleFetch() (leader int, stale bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.Leader, r.following != nil && r.following.saidUnfit != unfit(r.log.Faults())
}

// absorb acts on a leader's reply. Unless the reply was superseded, the
// caller owes the leader another fetch: at once, or after an error a little later.
func (r *Replica) absorb(reply peer.Reply, batches []byte) (superseded bool, err error) {
	r.gate.Lock()
	defer r.gate.Unlock()
	r.mu.Lock()
	f, current := r.following, reply.Seq == r.fetchSeq
	r.mu.Unlock()
	if f == nil || !current {
		return true, nil
	}
	switch reply.Verdict {
	case peer.Match:
		return false, r.extend(f, reply, batches)
	case peer.Diverged, peer.Restart:
		return false, r.cutBack(f, reply)
	}
	if reply.Cause != "" {
		return false, fmt.Errorf("the leader cannot read what comes next: %s", reply.Cause)
	}
	return false, errRefused
}

func (r *Replica) extend(f *followership, reply peer.Reply, batches []byte) error {
	if len(batches) > 0 {
		if err := r.log.Replicate(batches); err != nil {
			return err
		}
	}
	r.log.Commit(reply.Watermark)
	r.mu.Lock()
	defer r.mu.Unlock()
	f.matched, r.disputed = true, false
	r.steady = r.steady || r.log.State().End >= reply.Complete
	return nil
}

func (r *Replica) cutBack(f *followership, reply peer.Reply) error {
	c, err := planCut(r.log, reply)
	if err != nil {
		return err
	}
	if err := r.permitCut(f, c); err != nil {
		return err
	}
	r.logger.Info("cutting the log back to match the leader's", "from", r.log.State().End, "to", c.offset)
	return c.apply(r.log)
}

func (r *Replica) permitCut(f *followership, c cut) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	log := r.log.State()
	switch {
	case c.offset < intactEnd(r.log, log.Committed) && !r.state.LostSince(log.LastEpoch):
		f.halted, r.disputed = true, true
		r.logger.Error("the leader lacks committed records; replication has stopped, and this copy is kept",
			"leader", r.state.Leader, "leader_has", c.offset, "committed", log.Committed)
		return errRefused
	case log.Damaged && r.state.InSync(r.self):
		// A cut inside damage goes further back, and takes the sign of it along.
		return errRefused
	}
	f.matched = false
	return nil
}
