package store

import (
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/sources"
)

// errTruncated fails the writes that were queued when the log was truncated or reset, because their
// offsets are no longer valid.
var errTruncated = fmt.Errorf("%w: it was truncated while the write waited", ErrFailed)

// Truncate durably removes everything after the last intact batch that ends at or before offset. If
// there is no such batch, the log becomes empty at Start. Committed is lowered to the new End if it was
// higher, the keys and the damage in the removed part are forgotten, and the marks go back to what they
// were at the new End. An offset below Start gives ErrOutOfRange; use Reset for that. If the disk fails,
// the log may already show the new End, and truncates its files as it recovers.
//
// The error is ErrNeedsReset, and nothing changes, if the log would lose a record because of which
// compaction has dropped an older one.
func (l *Log) Truncate(offset int64) error {
	defer l.stopRewrites()()
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	return withRescans(l.rescanLocked, func() (*segment.Segment, error) {
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
		v := l.snapshot()
		offset := min(offset, v.end.offset)
		if err := v.checkReadable(offset); err != nil {
			return nil, err
		}
		if v.endBeforeDamage(offset) == v.end.offset {
			// There is nothing to remove, but an earlier truncation may have failed or crashed before
			// it synced the files.
			return nil, l.reconcile()
		}
		if err := l.writeTail(); err != nil {
			return nil, err
		}
		kept, s, err := v.segmentsAfterTruncation(offset)
		if err != nil {
			return s, err
		}
		if end, needed := kept[len(kept)-1].Next(), l.Compaction().ReplacedBelow; end < needed {
			return nil, fmt.Errorf("%w: it would end at offset %d, and is compacted up to %d", ErrNeedsReset, end, needed)
		}
		return nil, l.replaceSegmentsAndReconcile(kept, nil)
	})
}

// segmentsAfterTruncation returns the segments that remain after a truncation at offset. On an
// error it returns the segment that caused it.
func (v logSnapshot) segmentsAfterTruncation(offset int64) ([]*segment.Segment, *segment.Segment, error) {
	for {
		i := v.segmentIndexOf(offset)
		last, err := v.segments[i].Prefix(offset)
		if err != nil {
			return nil, v.segments[i], err
		}
		if offset = v.endBeforeDamage(last.Next()); offset == last.Next() {
			return append(slices.Clone(v.segments[:i]), last), nil, nil
		}
	}
}

// Reset is ResetWithMarks for a log that is to have no marks.
func (l *Log) Reset(offset int64) error { return l.ResetWithMarks(offset, nil) }

// ResetWithMarks durably empties the log and sets Start, End and Committed to offset, which may be
// higher or lower than before. The log's marks become those in snapshot, which is a result of
// ExportMarks. A crash leaves the log either unchanged or empty, and never at a new offset without the
// new marks. If the disk fails, the log may already show the reset, and deletes its files as it recovers.
func (l *Log) ResetWithMarks(offset int64, snapshot []byte) error {
	if offset < 0 {
		return fmt.Errorf("%w: %d is negative", ErrOutOfRange, offset)
	}
	table, err := importMarks(snapshot, offset)
	if err == nil && len(snapshot) > 0 {
		err = l.raiseFormat()
	}
	if err != nil {
		return fmt.Errorf("reset: %w", err)
	}
	defer l.stopRewrites()()
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.snapshot().closed {
		return ErrClosed
	}
	if err := l.writeTail(); err != nil { // The log must be whole if a crash undoes the reset.
		return err
	}
	var marks marksState
	if len(snapshot) > 0 {
		if marks.base, err = l.writeBaseSnapshotForReset(table); err != nil {
			return err
		}
		marks.used = true
	}
	return l.replaceSegmentsAndReconcile([]*segment.Segment{l.folder.New(offset)}, &marks)
}

// writeBaseSnapshotForReset stores the base snapshot that the log will have after a reset. If that
// overwrites the current one, it first empties the log, so that a crash cannot leave the old batches with
// the new marks. The caller must hold adminMu and writeMu.
func (l *Log) writeBaseSnapshotForReset(table *sources.Table) (baseSnapshot, error) {
	if err := l.recover(); err != nil { // Until a failed log has recovered, its checkpoint may name another start.
		return baseSnapshot{}, err
	}
	l.mu.Lock()
	start, current := l.startOffset(), marksState{used: l.marks.used, base: l.marks.base}
	l.mu.Unlock()
	if table.Offset != start || !current.base.required {
		return l.writeBaseSnapshot(table)
	}
	if err := l.replaceSegmentsAndReconcile([]*segment.Segment{l.folder.New(start)}, &current); err != nil {
		return baseSnapshot{}, err
	}
	base, err := l.writeBaseSnapshot(table)
	if err != nil {
		// The file may now hold either marks, so they count as lost until it has been read again.
		l.markFailed(err)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.marks.base.lost = true
	}
	return base, err
}

// replaceSegmentsAndReconcile replaces the log's segments with the given ones, first in memory and
// then on disk. For a reset, resetTo holds the state of the empty log's marks, and otherwise it is nil.
// The log must have no tail. The caller must hold the locks of stopRewrites, adminMu and writeMu.
func (l *Log) replaceSegmentsAndReconcile(segments []*segment.Segment, resetTo *marksState) error {
	l.readMu.Lock()
	l.mu.Lock()
	l.setSegments(segments)
	l.synced = logEnd{l.activeSegment().Next(), lastEpoch(segments)}
	l.committed = max(l.startOffset(), min(l.committed, l.synced.offset))
	if resetTo != nil {
		l.resetting, l.marks, l.markSnapshots = true, *resetTo, nil
		l.compaction, l.check = Compaction{}, checkpoint.Check{}
		l.rewrites.history, l.rewrites.savedBytes, l.rewrites.tombstoneBound = checkpoint.History{}, 0, 0
	}
	l.startGeneration()
	l.rewindRewrites()
	l.forgetSnapshotsOutsideLog()
	l.discardUnsynced(errTruncated)
	l.mu.Unlock()
	l.readMu.Unlock()
	return l.reconcile()
}
