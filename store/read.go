package store

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/millrace-mq/millrace/store/internal/segment"
)

// Window selects the records whose timestamps are at least Since and below Until, in epoch
// milliseconds.
type Window struct{ Since, Until int64 }

// AllTime is the Window that selects every record.
var AllTime = Window{math.MinInt64, math.MaxInt64}

// Query says at which offset a read of a log begins, and how much it may return.
type Query struct {
	From, To   int64 // The read covers the offsets [From, To). If To is past End, End is used.
	MaxBytes   int
	MaxRecords int // MaxRecords limits the records, counted from From. 0 means no limit.
	Window     Window
	// RoomBytes is a hard limit on the bytes that the read adds to its buffer. Unlike MaxBytes, it also
	// applies to the first batch. 0 means no limit.
	RoomBytes int
}

// Read appends whole, verified and decompressed batches to dst, starting with the one that covers q.From.
// A batch may lack records for some or all of its offsets, so callers must continue at next. It stops after
// the batch that reaches MaxBytes or MaxRecords, so it returns the first batch whatever its size. The
// index is used to skip batches that are entirely outside the Window. One call skips only a limited
// amount, so with a Window it may return no batch although next is below To.
//
// next is the offset at which to continue. It is To if no later record can match.
//
// The error is ErrOutOfRange if From is below Start or past End, and a *CorruptError if the record at
// From is damaged. If the read reaches damage later, or would exceed RoomBytes, it ends early without
// an error. If RoomBytes allows no progress at all, the error is a *RoomError.
func (l *Log) Read(dst []byte, q Query) (batches []byte, next int64, err error) {
	err = withRescans(l.rescan, func() (s *segment.Segment, err error) {
		l.readMu.RLock()
		defer l.readMu.RUnlock()
		batches, next, s, err = l.snapshot().read(dst, q)
		return s, err
	})
	return batches, next, err
}

// read implements Read. It returns an error only if it made no progress, and then also returns the
// segment that caused the error.
func (v logSnapshot) read(dst []byte, q Query) (_ []byte, next int64, _ *segment.Segment, _ error) {
	if err := v.checkReadable(q.From); err != nil {
		return dst, q.From, nil, err
	}
	c := segment.Cursor{
		Offset: q.From, To: min(q.To, v.end.offset), Since: q.Window.Since, Until: q.Window.Until,
		Bytes: max(int64(q.MaxBytes), 1), Records: math.MaxInt64, RoomBytes: int64(cmp.Or(q.RoomBytes, math.MaxInt)),
	}
	if q.MaxRecords > 0 {
		c.Records = int64(q.MaxRecords)
	}
	for _, s := range v.segments[v.segmentIndexOf(q.From):] {
		if c.Done() {
			break
		}
		var err error
		if dst, err = s.Read(dst, &c); err == nil {
			continue
		}
		if c.Offset > q.From {
			break
		}
		if damage, found := v.damageAt(q.From); found && errors.Is(err, segment.ErrGap) {
			err = new(damage)
		}
		return dst, q.From, s, err
	}
	if c.NeedBytes > 0 && c.Offset == q.From {
		return dst, q.From, nil, &RoomError{NeedBytes: int(c.NeedBytes)}
	}
	return dst, c.Offset, nil, nil
}

// checkReadable returns an error if the log is closed or offset is outside it.
func (v logSnapshot) checkReadable(offset int64) error {
	if v.closed {
		return ErrClosed
	}
	if offset < v.start() || offset > v.end.offset {
		return fmt.Errorf("%w: %d is not within %d to %d", ErrOutOfRange, offset, v.start(), v.end.offset)
	}
	return nil
}

// EpochEnd returns the log's largest leader epoch that is not above epoch, and the offset at which that
// epoch ends. It returns NoEpoch and Start if there is no such epoch. Damaged offsets between two
// epochs are counted as part of the later one, so a follower that truncates to the result keeps no
// record whose epoch is uncertain.
func (l *Log) EpochEnd(epoch int32) (found int32, end int64, err error) {
	if v := l.snapshot(); !v.closed && epoch >= v.end.epoch {
		return v.end.epoch, v.end.offset, nil
	}
	err = withRescans(l.rescan, func() (s *segment.Segment, err error) {
		l.readMu.RLock()
		defer l.readMu.RUnlock()
		found, end, s, err = l.snapshot().epochEnd(epoch)
		return s, err
	})
	return found, end, err
}

// epochEnd implements EpochEnd. On an error it also returns the segment that caused it.
func (v logSnapshot) epochEnd(epoch int32) (found int32, end int64, _ *segment.Segment, _ error) {
	if v.closed {
		return NoEpoch, 0, nil, ErrClosed
	}
	found, end = NoEpoch, v.end.offset
	for _, s := range v.segments {
		if last := s.Summary().Epoch; last <= max(epoch, NoEpoch) {
			found = max(found, last)
			continue
		}
		within, at, err := s.EpochEnd(max(epoch, NoEpoch))
		if err != nil {
			return NoEpoch, 0, s, err
		}
		found, end = max(found, within), min(end, at)
		break
	}
	if found == NoEpoch {
		return NoEpoch, v.start(), nil, nil
	}
	return found, v.endBeforeDamage(end), nil, nil
}
