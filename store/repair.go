package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// errSegmentGone stops the repair of a segment that was removed or replaced while the repair ran.
var errSegmentGone = errors.New("the segment was replaced")

// RepairFetch returns another replica's batches, beginning with the one that covers the offset from, and
// that replica's Compaction as it was both before and after the read: the lower Offset of the two, and the
// higher of the other fields. The batches may reach past the damage on both sides.
type RepairFetch func(from int64) (batches []byte, source Compaction, err error)

// Repair is RepairFrom for a log that is not compacted.
func (l *Log) Repair(s Span, fetch func(from int64) ([]byte, error)) error {
	return l.RepairFrom(s, func(from int64) ([]byte, Compaction, error) {
		batches, err := fetch(from)
		return batches, Compaction{}, err
	})
}

// RepairFrom restores every damaged range that overlaps s, with batches from another replica. Each damaged
// segment is copied and then replaced by a rename, so a crash leaves it either unchanged or repaired, and
// the disk needs space for the copy. Reads and writes continue during a repair, and never wait for fetch.
//
// It fails with the errors of CheckRepairSource, and lowers the compacted offset if the source's is lower.
func (l *Log) RepairFrom(s Span, fetch RepairFetch) error {
	l.repairMu.Lock()
	defer l.repairMu.Unlock()
	for {
		v := l.snapshot()
		if v.closed {
			return ErrClosed
		}
		damaged, gap, found := v.firstGapIn(s)
		if !found {
			return nil
		}
		err := l.repairGap(damaged, gap, fetch)
		switch {
		case err == nil:
			s.First = gap.Next
		case errors.Is(err, index.ErrMismatch):
			return errors.Join(err, l.rescan(damaged))
		case !errors.Is(err, errSegmentGone):
			return fmt.Errorf("repair offsets %d to %d: %w", gap.Base, gap.Next-1, wrapIfFull(err))
		}
	}
}

func (v logSnapshot) firstGapIn(span Span) (*segment.Segment, segment.Gap, bool) {
	for _, s := range v.segments {
		for _, g := range s.Gaps() {
			if max(g.Base, span.First) < min(g.Next, span.Next) {
				return s, g, true
			}
		}
	}
	return nil, segment.Gap{}, false
}

// repairGap builds a copy of s in which gap is filled with fetched batches, and replaces s with that
// copy.
func (l *Log) repairGap(s *segment.Segment, gap segment.Gap, fetch RepairFetch) error {
	l.writeMu.Lock()
	err := l.rollIfActive(s)
	l.writeMu.Unlock()
	if err != nil {
		return err
	}
	minEpoch, maxEpoch, err := l.epochsAround(s, gap)
	if err != nil {
		return err
	}
	patch := s.StartPatch(gap, minEpoch, maxEpoch)
	defer l.discardPatch(patch)
	for !patch.Done() {
		var batches []byte
		if from, needed := patch.OffsetToFetch(); needed {
			if batches, err = l.fetchForGap(Span{from, gap.Next}, fetch); err != nil {
				return err
			}
		}
		if err := l.withSegmentIfPresent(s, func() error { return l.writePatchStep(patch, batches) }); err != nil {
			return err
		}
	}
	defer l.stopRewrites()()
	return l.withSegmentIfPresent(s, func() error { return l.installPatch(s, patch) })
}

// fetchForGap returns the next batches for the missing offsets, cut to fit, and prepares the log to hold
// them.
func (l *Log) fetchForGap(missing Span, fetch RepairFetch) ([]byte, error) {
	batches, source, err := fetch(missing.First)
	if err != nil {
		return nil, err
	}
	frames, err := parseConsecutiveBatches(batches)
	if err != nil {
		return nil, fmt.Errorf("the other replica's copy of offset %d: %w", missing.First, err)
	}
	// Batches that were never rewritten have the same bounds in all logs that agree.
	rewritten := l.currentPolicy().Compact || l.currentPolicy().Compress || l.hasRewrittenBatches()
	if rewritten || slices.ContainsFunc(frames, frame.Frame.IsRewritten) {
		batches = CutBatches(batches, missing.First, missing.Next)
	}
	for b := range Batches(batches) {
		if err := l.raiseFormatFor(frame.Frame(b)); err != nil {
			return nil, err
		}
	}
	return batches, l.noteRepairSource(missing, source)
}

func (l *Log) hasRewrittenBatches() bool {
	return slices.ContainsFunc(l.snapshot().segments, func(s *segment.Segment) bool { return s.Summary().Flags&index.Rewritten != 0 })
}

// epochsAround returns the leader epochs of the intact batches just before and just after a gap in s.
func (l *Log) epochsAround(s *segment.Segment, gap segment.Gap) (before, after int32, err error) {
	v := l.snapshot()
	damage, found := v.damageAt(gap.Base)
	if !found || !v.contains(s) {
		return 0, 0, errSegmentGone
	}
	before = max(gap.Cumulative.Epoch, lastEpoch(v.segments[:v.segmentIndexOf(s.Base())]))
	next, _, err := l.Read(nil, Query{From: damage.To, To: v.end.offset, Window: AllTime})
	if len(next) > 0 {
		return before, Batch(next).LeaderEpoch(), nil
	}
	if !l.snapshot().contains(s) {
		return 0, 0, errSegmentGone
	}
	if _, damaged := errors.AsType[*CorruptError](err); damaged {
		err = nil
	}
	return before, v.end.epoch, err
}

// withSegmentIfPresent calls do with adminMu held. It returns errSegmentGone instead if s is no
// longer in the log.
func (l *Log) withSegmentIfPresent(s *segment.Segment, do func() error) error {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	if !l.snapshot().contains(s) {
		return errSegmentGone
	}
	return do()
}

// writePatchStep writes the next part of the repaired copy, or returns ErrFull if the disk is low on
// space.
func (l *Log) writePatchStep(patch *segment.Patch, batches []byte) error {
	size := max(int64(len(batches)), segment.CopyBytes)
	if !l.reserve.TryAcquire(size) {
		return ErrFull
	}
	defer l.reserve.Release(size)
	return patch.Step(batches)
}

// installPatch replaces s with its finished, repaired copy. The caller must hold the locks of
// stopRewrites, and adminMu.
func (l *Log) installPatch(s *segment.Segment, patch *segment.Patch) error {
	repaired, err := patch.Result()
	if err != nil {
		return err
	}
	// The key index may lack the restored records, and compaction must not drop a record because of that.
	l.unloadKeyIndex()
	if err := l.removeKeyRunsFrom(s.Base()); err != nil {
		return err
	}
	l.readMu.Lock()
	if err = patch.Install(repaired); err == nil {
		l.replaceSegment(s, repaired)
	}
	l.readMu.Unlock()
	if err != nil {
		return err
	}
	l.resetTables()
	l.mu.Lock()
	l.rewindRewrites()
	l.mu.Unlock()
	l.logger.Info("repaired a segment from another replica", "file", s.Path())
	return l.markFailedIfError(l.disk.SyncDir(l.dir))
}

func (l *Log) discardPatch(patch *segment.Patch) {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	if !l.snapshot().closed { // Once the log is closed, its folder may belong to another log.
		_ = patch.Discard() // If this fails, the next Open deletes the copy.
	}
}
