package store

import (
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/segment"
)

// errTruncated fails the writes that were queued when the log was truncated or reset, because their
// offsets are no longer valid.
var errTruncated = fmt.Errorf("%w: it was truncated while the write waited", ErrFailed)

// Truncate durably removes everything after the last intact batch that ends at or before offset. If
// there is no such batch, the log becomes empty at Start. Committed is lowered to the new End if it was
// higher, and the keys and the damage in the removed part are forgotten. An offset below Start gives
// ErrOutOfRange; use Reset for that. If the disk fails, the log may already show the new End, and
// truncates its files as it recovers.
func (l *Log) Truncate(offset int64) error {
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
		kept, s, err := v.segmentsAfterTruncation(offset)
		if err != nil {
			return s, err
		}
		return nil, l.replaceSegmentsAndReconcile(kept, false)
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

// Reset durably empties the log and sets Start, End and Committed to offset, which may be higher or
// lower than before. A crash leaves the log either unchanged or empty. If the disk fails, the log
// already shows the reset, and deletes its files as it recovers.
func (l *Log) Reset(offset int64) error {
	if offset < 0 {
		return fmt.Errorf("%w: %d is negative", ErrOutOfRange, offset)
	}
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.snapshot().closed {
		return ErrClosed
	}
	return l.replaceSegmentsAndReconcile([]*segment.Segment{l.folder.New(offset)}, true)
}

// replaceSegmentsAndReconcile replaces the log's segments with the given ones, first in memory and
// then on disk. The caller must hold adminMu and writeMu.
func (l *Log) replaceSegmentsAndReconcile(segments []*segment.Segment, reset bool) error {
	l.readMu.Lock()
	l.mu.Lock()
	l.setSegments(segments)
	l.synced = logEnd{l.activeSegment().Next(), lastEpoch(segments)}
	l.committed = max(l.startOffset(), min(l.committed, l.synced.offset))
	l.resetting = l.resetting || reset
	l.discardUnsynced(errTruncated)
	l.mu.Unlock()
	l.readMu.Unlock()
	return l.reconcile()
}
