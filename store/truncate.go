package store

import (
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/segment"
)

// errCut turns away writes that were queued behind a cut; their offsets are void.
var errCut = fmt.Errorf("%w: it was cut back while the write waited", ErrFailed)

// Truncate durably cuts the log back to the last intact batch that ends at or before offset, or
// to Start if there is none. Committed comes down with it, and keys and damage past the cut are
// forgotten. An offset below Start is ErrOutOfRange; use Reset. If the disk fails, the log may
// already show the cut, and finishes it as it recovers.
func (l *Log) Truncate(offset int64) error {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	return withRescans(l.rescanLocked, func() (*segment.Segment, error) {
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
		v := l.view()
		offset := min(offset, v.end.offset)
		if err := v.check(offset); err != nil {
			return nil, err
		}
		if v.intactEnd(offset) == v.end.offset {
			// There is nothing to cut, but an earlier cut may have failed or died before its syncs.
			return nil, l.conform()
		}
		kept, s, err := v.prefix(offset)
		if err != nil {
			return s, err
		}
		return nil, l.cut(kept, false)
	})
}

// prefix returns the segments as they are to be after Truncate, or the segment at fault.
func (v view) prefix(offset int64) ([]*segment.Segment, *segment.Segment, error) {
	for {
		i := v.locate(offset)
		last, err := v.segments[i].Prefix(offset)
		if err != nil {
			return nil, v.segments[i], err
		}
		if offset = v.intactEnd(last.Next()); offset == last.Next() {
			return append(slices.Clone(v.segments[:i]), last), nil, nil
		}
	}
}

// Reset durably empties the log, which goes on at offset, be that higher or lower than before.
// Committed becomes offset. A crash leaves the log as it was or empty. If the disk fails, the log
// already shows the reset, and finishes it as it recovers.
func (l *Log) Reset(offset int64) error {
	if offset < 0 {
		return fmt.Errorf("%w: %d is negative", ErrOutOfRange, offset)
	}
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.view().closed {
		return ErrClosed
	}
	return l.cut([]*segment.Segment{l.folder.New(offset)}, true)
}

// cut makes segments the whole log, in memory and then on disk. It needs adminMu and writeMu.
func (l *Log) cut(segments []*segment.Segment, reset bool) error {
	l.readMu.Lock()
	l.mu.Lock()
	l.setSegments(segments)
	l.synced = tip{l.active().Next(), lastEpoch(segments)}
	l.committed = max(l.start(), min(l.committed, l.synced.offset))
	l.resetting = l.resetting || reset
	l.rewind(errCut)
	l.mu.Unlock()
	l.readMu.Unlock()
	return l.conform()
}
