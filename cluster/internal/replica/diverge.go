package replica

import (
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// An epoch has only one leader, and a leader only appends. So if two logs hold a batch of the
// same epoch at the same offset, they are equal up to that batch, and comparing epochs finds
// where two logs diverge. The high watermark cannot be used for this: a follower learns it
// late, so truncating to it would drop committed records.

// compareLogs compares the leader's log with the end of a follower's log, as the follower's
// fetch describes it. The reply's status is Match, Diverged or Reset.
func compareLogs(log *store.Log, f peer.Fetch) (peer.FetchReply, error) {
	own := log.State()
	reset := peer.FetchReply{Status: peer.Reset, Offset: own.Start}
	if f.End < own.Start {
		return reset, nil
	}
	// The follower has no batches, so none can differ from the leader's.
	if f.LastEpoch == store.NoEpoch {
		if f.End > own.End {
			return reset, nil
		}
		return compareBaseMarks(log, f)
	}
	epoch, end, err := log.EpochEnd(f.LastEpoch)
	switch {
	case err != nil:
		return peer.FetchReply{}, err
	case epoch == store.NoEpoch:
		return reset, nil
	case epoch != f.LastEpoch || end < f.End:
		return peer.FetchReply{Status: peer.Diverged, Epoch: epoch, Offset: end}, nil
	}
	return peer.FetchReply{Status: peer.Match}, nil
}

// truncation is the change that a follower must make to its log after a Diverged or Reset
// reply.
type truncation struct {
	// offset is where the log ends afterwards.
	offset int64
	// reset is whether the records below offset are dropped too, which leaves the log empty.
	reset bool
}

// planTruncation works out the truncation that a reply asks for. After Diverged, the log ends
// where the reply's epoch ends in the leader's log or in this one, whichever is lower.
func planTruncation(log *store.Log, reply peer.FetchReply) (truncation, error) {
	if reply.Status == peer.Reset {
		return truncation{offset: reply.Offset, reset: true}, nil
	}
	epoch, end, err := log.EpochEnd(reply.Epoch)
	if err != nil {
		return truncation{}, err
	}
	start := log.State().Start
	if epoch == store.NoEpoch {
		end = start
	}
	offset := min(end, reply.Offset)
	return truncation{offset: offset, reset: offset < start}, nil
}

// apply changes the log. marks is the reply's payload. A Diverged reply has none, so a log that it
// empties gets its marks when the leader checks the next fetch.
func (t truncation) apply(log *store.Log, marks []byte) error {
	if t.reset {
		return log.ResetWithMarks(t.offset, marks)
	}
	return log.Truncate(t.offset)
}

// endBeforeDamage returns end or, if the offset just below end is damaged, the first offset of that
// damage. Damage hides where an epoch ends, so a truncation may remove a damaged range even
// though the leader has those records. That is safe, because the range was unreadable here.
func endBeforeDamage(log *store.Log, end int64) int64 {
	for _, damage := range log.Damage() {
		if damage.First < end && end <= damage.Next {
			return damage.First
		}
	}
	return end
}
