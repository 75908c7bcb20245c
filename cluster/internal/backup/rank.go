package backup

import (
	"cmp"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

// rankLogsForLeadership sorts a partition's logs so that the best candidate for leader is first. It
// also reports whether that log can be trusted to hold every committed record, which requires that
// some log belongs to the exported in-sync set or was written after the export.
//
// A log can have a high epoch and still lack committed records, as the log of a leader that was
// cut off from its followers does. So a log outside the exported in-sync set can rank before
// the set's members only in three cases: its last epoch is at least the exported one, a record
// of its last epoch was committed, or it has committed more records than any member holds.
func rankLogsForLeadership(p meta.Placement, logs []replicaLog) (ranked []replicaLog, trusted bool) {
	membersEnd := int64(-1)
	for _, c := range logs {
		if slices.Contains(p.ISR, c.broker) {
			membersEnd, trusted = max(membersEnd, c.End), true
		}
		trusted = trusted || c.recent || c.LastEpoch > p.Epoch
	}
	credible := func(c replicaLog) bool {
		return !c.diverged(p, logs) &&
			(slices.Contains(p.ISR, c.broker) || c.LastEpoch >= p.Epoch || c.lastEpochCommitted() || c.Committed > membersEnd)
	}
	ranked = slices.Clone(logs)
	slices.SortStableFunc(ranked, func(a, b replicaLog) int {
		return cmp.Or(trueFirst(credible(a), credible(b)), compareProgress(a, b),
			trueFirst(slices.Contains(p.Replicas, a.broker), slices.Contains(p.Replicas, b.broker)))
	})
	return ranked, trusted
}

// lastEpochCommitted reports whether a record of the log's last epoch was committed.
func (c replicaLog) lastEpochCommitted() bool { return c.Committed > c.LastEpochStart }

// diverged reports whether the records of the log's last epoch were never committed, and
// another log has committed records of an earlier epoch at the same offsets.
func (c replicaLog) diverged(p meta.Placement, logs []replicaLog) bool {
	return !c.lastEpochCommitted() && slices.ContainsFunc(logs, func(other replicaLog) bool {
		committed := p.Partition().WithoutRestoreLosses().OffsetAfterLosses(other.Committed, other.LastEpoch)
		return other.LastEpoch != store.NoEpoch && other.LastEpoch < c.LastEpoch && committed > c.LastEpochStart
	})
}

// compareProgress orders the more advanced log first, by last epoch and then by end offset.
// Logs that compare equal end with the same record.
func compareProgress(a, b replicaLog) int {
	byEpoch := cmp.Compare(b.LastEpoch, a.LastEpoch)
	byLength := cmp.Or(cmp.Compare(b.End, a.End), trueFirst(!a.Damaged, !b.Damaged))
	if a.LastEpoch == store.NoEpoch || b.LastEpoch == store.NoEpoch {
		// A log that retention has emptied keeps its end offset but has no epoch, so compare
		// lengths first.
		return cmp.Or(byLength, byEpoch)
	}
	return cmp.Or(byEpoch, byLength)
}

// trueFirst compares two booleans so that true sorts before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
