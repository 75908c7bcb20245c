package backup

import (
	"cmp"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

// rank sorts copies, best first, and reports whether the first may lead. That
// takes a member of the exported in-sync set, or a copy that went past the export.
//
// A copy can have a high epoch and yet lack committed records, as that of a leader
// that was cut off does. One outside the set comes before the members only if it
// may have led since, its last epoch counted, or it has more committed than they hold.
func rank(p meta.Placement, copies []logCopy) (ranked []logCopy, trusted bool) {
	membersEnd := int64(-1)
	for _, c := range copies {
		if slices.Contains(p.ISR, c.broker) {
			membersEnd, trusted = max(membersEnd, c.End), true
		}
		trusted = trusted || c.recent || c.LastEpoch > p.Epoch
	}
	credible := func(c logCopy) bool {
		return !c.cutOff(p, copies) &&
			(slices.Contains(p.ISR, c.broker) || c.LastEpoch >= p.Epoch || c.confirmed() || c.Committed > membersEnd)
	}
	ranked = slices.Clone(copies)
	slices.SortStableFunc(ranked, func(a, b logCopy) int {
		return cmp.Or(preferring(credible(a), credible(b)), fuller(a, b),
			preferring(slices.Contains(p.Replicas, a.broker), slices.Contains(p.Replicas, b.broker)))
	})
	return ranked, trusted
}

// confirmed reports whether a record of the copy's last epoch was committed.
func (c logCopy) confirmed() bool { return c.Committed > c.LastEpochStart }

// cutOff reports whether the copy's last epoch came to nothing: in its place,
// another copy has committed records of an earlier one.
func (c logCopy) cutOff(p meta.Placement, copies []logCopy) bool {
	return !c.confirmed() && slices.ContainsFunc(copies, func(other logCopy) bool {
		committed := meta.Partition{Losses: p.Losses}.OffsetAfterLosses(other.Committed, other.LastEpoch)
		return other.LastEpoch != store.NoEpoch && other.LastEpoch < c.LastEpoch && committed > c.LastEpochStart
	})
}

// fuller orders the copy that went further first. Copies that tie have the same last record.
func fuller(a, b logCopy) int {
	byEpoch := cmp.Compare(b.LastEpoch, a.LastEpoch)
	byLength := cmp.Or(cmp.Compare(b.End, a.End), preferring(!a.Damaged, !b.Damaged))
	if a.LastEpoch == store.NoEpoch || b.LastEpoch == store.NoEpoch {
		return cmp.Or(byLength, byEpoch) // retention leaves an empty log its end, but no epoch
	}
	return cmp.Or(byEpoch, byLength)
}

// preferring orders true first.
func preferring(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
