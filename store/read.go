package store

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/millrace-mq/millrace/store/internal/segment"
)

// Window is the record timestamps from Since up to but not including Until, in epoch milliseconds.
type Window struct{ Since, Until int64 }

// AllTime is the Window that leaves nothing out.
var AllTime = Window{math.MinInt64, math.MaxInt64}

// Query says what to read.
type Query struct {
	From, To   int64 // To is clamped to End
	MaxBytes   int
	MaxRecords int // counted from From; 0: no limit
	Window     Window
	// RoomBytes, unless 0, is the most that the read may add to its buffer, even for one batch.
	RoomBytes int
}

// Read appends whole, verified batches to dst, starting with the one that holds q.From, and stops
// after the batch that reaches MaxBytes or MaxRecords; so there is always a first batch, whatever
// its size. Batches wholly outside the Window are skipped through the index. The work of one call
// is bounded, so under a Window it may return no batch and yet next < To.
//
// next is the offset to go on from, and is To if nothing later can match.
// The error is ErrOutOfRange if From is below Start or past End, and a *CorruptError if From is
// in damage. Damage further on just ends the read early. So does want of RoomBytes, which
// is a *RoomError if the read got nowhere.
func (l *Log) Read(dst []byte, q Query) (batches []byte, next int64, err error) {
	err = withRescans(l.rescan, func() (s *segment.Segment, err error) {
		l.readMu.RLock()
		defer l.readMu.RUnlock()
		batches, next, s, err = l.view().read(dst, q)
		return s, err
	})
	return batches, next, err
}

// read returns an error only if it got nowhere, and then also the segment at fault.
func (v view) read(dst []byte, q Query) (_ []byte, next int64, _ *segment.Segment, _ error) {
	if err := v.check(q.From); err != nil {
		return dst, q.From, nil, err
	}
	c := segment.Cursor{
		Offset: q.From, To: min(q.To, v.end.offset), Since: q.Window.Since, Until: q.Window.Until,
		Bytes: max(int64(q.MaxBytes), 1), Records: math.MaxInt64, Room: int64(cmp.Or(q.RoomBytes, math.MaxInt)),
	}
	if q.MaxRecords > 0 {
		c.Records = int64(q.MaxRecords)
	}
	for _, s := range v.segments[v.locate(q.From):] {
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
	if c.Need > 0 && c.Offset == q.From {
		return dst, q.From, nil, &RoomError{NeedBytes: int(c.Need)}
	}
	return dst, c.Offset, nil, nil
}

// check says why nothing can be done at offset.
func (v view) check(offset int64) error {
	if v.closed {
		return ErrClosed
	}
	if offset < v.start() || offset > v.end.offset {
		return fmt.Errorf("%w: %d is not within %d to %d", ErrOutOfRange, offset, v.start(), v.end.offset)
	}
	return nil
}

// EpochEnd returns the largest epoch, up to the given one, among the batches held, and the offset
// at which it ends; or NoEpoch and Start if there is none. Damage between two epochs counts
// towards the later one, so that a replica which cuts at the answer keeps nothing in doubt.
func (l *Log) EpochEnd(epoch int32) (found int32, end int64, err error) {
	if v := l.view(); !v.closed && epoch >= v.end.epoch {
		return v.end.epoch, v.end.offset, nil
	}
	err = withRescans(l.rescan, func() (s *segment.Segment, err error) {
		l.readMu.RLock()
		defer l.readMu.RUnlock()
		found, end, s, err = l.view().epochEnd(epoch)
		return s, err
	})
	return found, end, err
}

// epochEnd returns, with an error, the segment at fault.
func (v view) epochEnd(epoch int32) (found int32, end int64, _ *segment.Segment, _ error) {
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
	return found, v.intactEnd(end), nil, nil
}
