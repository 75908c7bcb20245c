package replica

import (
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// Two logs that hold a batch of the same epoch at the same offset are equal up
// to there, because an epoch has one leader, and a leader only appends. So
// epochs tell where logs part. The watermark cannot: a follower learns it late,
// and cutting back to it would drop committed records.

// compare is the leader's finding on where a follower's log ends.
func compare(log *store.Log, f peer.Fetch) (peer.Reply, error) {
	own := log.State()
	restart := peer.Reply{Verdict: peer.Restart, Offset: own.Start}
	if f.End < own.Start {
		return restart, nil
	}
	if f.LastEpoch == store.NoEpoch { // it holds no batch that could differ
		if f.End > own.End {
			return restart, nil
		}
		return peer.Reply{Verdict: peer.Match}, nil
	}
	epoch, end, err := log.EpochEnd(f.LastEpoch)
	switch {
	case err != nil:
		return peer.Reply{}, err
	case epoch == store.NoEpoch:
		return restart, nil
	case epoch != f.LastEpoch || end < f.End:
		return peer.Reply{Verdict: peer.Diverged, Epoch: epoch, Offset: end}, nil
	}
	return peer.Reply{Verdict: peer.Match}, nil
}

// cut is how a follower's log must change after a Diverged or Restart reply.
type cut struct {
	offset int64
	empty  bool // drop what lies below offset too
}

func planCut(log *store.Log, reply peer.Reply) (cut, error) {
	if reply.Verdict == peer.Restart {
		return cut{offset: reply.Offset, empty: true}, nil
	}
	epoch, end, err := log.EpochEnd(reply.Epoch)
	if err != nil {
		return cut{}, err
	}
	start := log.State().Start
	if epoch == store.NoEpoch {
		end = start
	}
	offset := min(end, reply.Offset)
	return cut{offset: offset, empty: offset <= start}, nil
}

func (c cut) apply(log *store.Log) error {
	if c.empty {
		return log.Reset(c.offset)
	}
	return log.Truncate(c.offset)
}

// intactEnd moves end back over any damage that comes just before it. Damage
// hides where an epoch ends, so a cut may take it although the leader has those
// records, and nothing readable is lost by that.
func intactEnd(log *store.Log, end int64) int64 {
	for _, damage := range log.Damage() {
		if damage.First < end && end <= damage.Next {
			return damage.First
		}
	}
	return end
}
