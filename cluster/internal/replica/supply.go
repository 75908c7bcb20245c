package replica

import (
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// replyBytes is where a reply to a follower stops, so that one partition that
// is catching up does not hold the others back.
const replyBytes = 1 << 20

// owed is a leader's duty to answer one fetch.
type owed struct {
	fetch   peer.Fetch
	finding peer.Reply
	// With a Match, these tell whose log to go on from.
	replica *Replica
	under   *leadership
	// For a copy that a move is filling, these are what Replica.pace found.
	backlog    *backlog
	chargeFrom int64
	wait       bool
}

func refusal(f peer.Fetch) owed { return owed{fetch: f, finding: peer.Reply{Verdict: peer.Refused}} }

// admit takes a follower's fetch, and calls due, now or later, when there is
// something to answer. due must not block. Only a fetch in the present epoch
// from a matching log counts as progress.
func (r *Replica) admit(from peer.Hello, f peer.Fetch, due func(owed)) {
	l := r.leadership()
	if l == nil || l.epoch != f.Epoch {
		due(refusal(f))
		return
	}
	finding, err := compare(r.log, f)
	if err != nil {
		r.logger.Warn("cannot compare a follower's log", "follower", from.Broker, "error", err)
	}

	world := r.host.world()
	r.mu.Lock()
	defer r.mu.Unlock()
	// Damage can hide where an epoch ends, and the follower may have the good
	// copy. It is not asked to cut while another member could lead instead.
	doubtful := finding.Verdict != peer.Match && r.log.State().Damaged && len(r.state.ISR) > 1
	// A new replica may hear of its move first. Were its fetch parked uncounted,
	// it would never join the in-sync set of an idle partition.
	stranger := !slices.Contains(r.state.Replicas, from.Broker)
	if err != nil || doubtful || stranger || r.leading != l {
		due(refusal(f))
		return
	}
	answer := owed{fetch: f, finding: finding, replica: r, under: l}
	delete(l.parked, from.Broker)
	if finding.Verdict != peer.Match {
		due(answer)
		return
	}
	r.noteSynced(world.Now)
	l.Fetched(from.Broker, from.Registration, f.End, f.Unfit, world)
	r.publish()
	r.checkWritable(world)
	if l.Pending() {
		r.host.reviewSoon()
	}
	answer.backlog, answer.chargeFrom, answer.wait = r.pace(from.Broker, f.End)
	if f.Matched && f.End == l.End() && f.Committed >= l.Watermark() {
		l.parked[from.Broker] = func() { due(answer) }
	} else {
		due(answer)
	}
}

func (r *Replica) leadership() *leadership {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leading
}

// settle builds the reply, appending its batches to dst.
func (o owed) settle(dst []byte, sliceBytes int) (reply peer.Reply, batches []byte) {
	reply, batches = o.finding, dst
	if reply.Verdict == peer.Match {
		reply, batches = o.replica.continueFrom(o, sliceBytes, dst)
	}
	reply.Key, reply.Seq = o.fetch.Key, o.fetch.Seq
	return reply, batches
}

// continueFrom reads the synced batches that follow a matching log.
func (r *Replica) continueFrom(o owed, sliceBytes int, dst []byte) (_ peer.Reply, batches []byte) {
	end, l, log := o.fetch.End, o.under, r.log.State()
	var charged int
	var err error
	if o.backlog != nil {
		batches, charged, err = r.readPaced(o, log.End, sliceBytes, dst)
	} else {
		batches, _, err = r.log.Read(dst, store.Query{From: end, To: log.End, MaxBytes: replyBytes, Window: store.AllTime})
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.leading != l: // what was read may be another leader's
		return peer.Reply{Verdict: peer.Refused}, dst
	case err != nil:
		return peer.Reply{Verdict: peer.Refused, Cause: err.Error()}, dst
	case len(batches) > len(dst) && store.Batch(batches[len(dst):]).BaseOffset() != end:
		// An empty log can end inside a batch after data loss was accepted.
		return peer.Reply{Verdict: peer.Restart, Offset: log.Start}, dst
	}
	return peer.Reply{Verdict: peer.Match, Watermark: l.Watermark(), Complete: l.Complete(), BacklogBytes: charged}, batches
}
