package store

import "fmt"

// PrepareToCopy must be called before each Replicate on a compacted log. source is the other log's
// Compaction, as it was after the batches had been read. The call does no I/O on a follower that has
// caught up.
//
// The error is ErrNeedsReset if this log may hold a value whose tombstone it can no longer get from the
// source. After a reset the call succeeds, and so does every later one while the log is refilled.
func (l *Log) PrepareToCopy(source Compaction) error {
	l.mu.Lock()
	before, end, empty := l.compaction, l.synced.offset, l.startOffset() == l.synced.offset
	unsaved := l.rewrites.unsaved
	l.mu.Unlock()
	removedBelow := before.RemovedBelow
	switch {
	case end >= source.RemovedBelow: // The source has every tombstone that this log has yet to get.
		removedBelow = min(removedBelow, end)
	case empty || removedBelow >= source.RemovedBelow:
		removedBelow = source.RemovedBelow
	default:
		return fmt.Errorf("%w: it ends at offset %d, and the tombstone at offset %d is gone", ErrNeedsReset, end, source.RemovedBelow-1)
	}
	lacksReplaced := end < source.ReplacedBelow && before.ReplacedBelow < source.ReplacedBelow
	if removedBelow == before.RemovedBelow && !lacksReplaced && !unsaved {
		return nil
	}
	return l.updateCompaction(func(c *Compaction) {
		if c.RemovedBelow == before.RemovedBelow {
			c.RemovedBelow = removedBelow
		}
		if lacksReplaced {
			c.ReplacedBelow = max(c.ReplacedBelow, source.ReplacedBelow)
		}
	})
}

// AcceptPartialCopy durably lowers RemovedBelow and ReplacedBelow to End. It is for a log that was still
// being copied, and must now take appends at offsets that were to come from its source.
func (l *Log) AcceptPartialCopy() error {
	return l.updateCompaction(func(c *Compaction) {
		c.RemovedBelow, c.ReplacedBelow = min(c.RemovedBelow, l.synced.offset), min(c.ReplacedBelow, l.synced.offset)
	})
}

// CheckRepairSource reports whether the damaged offsets may be filled from a log whose Compaction is
// source. The error is ErrSourceNotCompacted if the source may hold a value whose tombstone this log has
// removed, and ErrNeedsReset if it is the other way round. RepairFrom makes this check too.
func (l *Log) CheckRepairSource(damaged Span, source Compaction) error {
	switch own := l.Compaction(); {
	case damaged.First < own.RemovedBelow && source.erasedBelow() < own.RemovedBelow:
		return ErrSourceNotCompacted
	case damaged.First < source.RemovedBelow && own.erasedBelow() < min(source.RemovedBelow, damaged.Next):
		return fmt.Errorf("%w: its damaged part may have held a tombstone that is gone", ErrNeedsReset)
	}
	return nil
}

// noteRepairSource durably records that the damaged offsets are being filled from another log.
func (l *Log) noteRepairSource(damaged Span, source Compaction) error {
	if err := l.CheckRepairSource(damaged, source); err != nil {
		return err
	}
	if source == (Compaction{}) && l.Compaction() == source {
		return nil
	}
	return l.updateCompaction(func(c *Compaction) {
		c.Offset = min(c.Offset, max(source.Offset, damaged.First))
		if damaged.First < source.RemovedBelow {
			c.RemovedBelow = max(c.RemovedBelow, min(source.RemovedBelow, damaged.Next))
		}
		if damaged.First < source.ReplacedBelow {
			c.ReplacedBelow = max(c.ReplacedBelow, source.ReplacedBelow)
		}
	})
}
