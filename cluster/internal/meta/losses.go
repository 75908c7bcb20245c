package meta

import "slices"

// Loss says that a reader must not trust what it read from Offset on in an epoch before Epoch.
// Unless Restore is set, it records an election that accepted data loss, and those records are gone.
type Loss struct {
	Epoch  int32 `json:"leader_epoch"`
	Offset int64 `json:"offset"`
	// Restore marks a Loss that a restore has recorded for the topic's queues, whose logs may be
	// older or newer than the topic's. It does not allow any replica to drop committed records.
	Restore bool `json:"restore,omitzero"`
}

// These limit each kind of Loss in a partition, and with it the size of the record in etcd.
// One restore may record a Loss for each leader epoch since its export, so it needs more room.
const maxLosses, maxRestoreLosses = 16, 64

// WithLoss returns p with a Loss added, which says that the records committed from offset on in
// earlier epochs are gone. That begins a new generation.
func (p Partition) WithLoss(offset int64) Partition {
	p.Generation = p.CurrentGeneration() + 1
	p.Losses = appendLossAndMergeOldest(p.Losses, Loss{Epoch: p.Epoch, Offset: offset}, maxLosses)
	return p
}

// CurrentGeneration returns a number that is raised whenever the partition's offsets may be used again
// for other records. It starts at 0, an accepted data loss adds 1, and a restore sets it to the time of
// the restore. A broker of the first release does not keep the Generation field, so the listed losses
// count as well.
func (p Partition) CurrentGeneration() int64 {
	var accepted int64
	for _, loss := range p.Losses {
		if !loss.Restore {
			accepted++
		}
	}
	return max(p.Generation, accepted)
}

// WithRestoreLoss returns p with a Loss added that has Restore set. The epoch must be later than
// that of every Loss in p.
func (p Placement) WithRestoreLoss(epoch int32, offset int64) Placement {
	p.Losses = appendLossAndMergeOldest(p.Losses, Loss{Epoch: epoch, Offset: offset, Restore: true}, maxRestoreLosses)
	return p
}

// appendLossAndMergeOldest returns a copy of losses with one added. If that makes more than limit
// of its kind, it merges the two oldest of that kind and keeps the lower offset. A reader may then
// read records twice, but it never skips any.
func appendLossAndMergeOldest(losses []Loss, added Loss, limit int) []Loss {
	losses = append(slices.Clone(losses), added)
	var sameKind []int
	for i, loss := range losses {
		if loss.Restore == added.Restore {
			sameKind = append(sameKind, i)
		}
	}
	if len(sameKind) <= limit {
		return losses
	}
	oldest, next := sameKind[0], sameKind[1]
	losses[next].Offset = min(losses[oldest].Offset, losses[next].Offset)
	return slices.Delete(losses, oldest, oldest+1)
}

// WithoutRestoreLosses returns p with only the losses that an operator has accepted.
func (p Partition) WithoutRestoreLosses() Partition {
	p.Losses = slices.DeleteFunc(slices.Clone(p.Losses), func(loss Loss) bool { return loss.Restore })
	return p
}

// LostDataSinceEpoch reports whether an operator accepted data loss after the epoch.
func (p Partition) LostDataSinceEpoch(epoch int32) bool {
	return slices.ContainsFunc(p.Losses, func(loss Loss) bool { return !loss.Restore && loss.Epoch > epoch })
}

// NewestLossEpoch returns the epoch in which the latest loss was recorded, or 0 if there was none.
func (p Partition) NewestLossEpoch() int32 {
	if len(p.Losses) == 0 {
		return 0
	}
	return p.Losses[len(p.Losses)-1].Epoch
}

// OffsetAfterLosses takes an offset that was read in the given epoch. If records before that
// offset have been lost since, it returns the offset of the first lost record. Otherwise it
// returns the offset unchanged.
func (p Partition) OffsetAfterLosses(offset int64, epoch int32) int64 {
	for _, loss := range p.Losses {
		if loss.Epoch > epoch {
			offset = min(offset, loss.Offset)
		}
	}
	return offset
}
