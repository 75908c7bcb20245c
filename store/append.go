package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// AnyOffset lets Append put a batch wherever the log ends.
const AnyOffset int64 = -1

// Append is the leader's write. It stamps b's header in place with its offsets, epoch and append
// time, and returns once b is fsynced. Concurrent calls share writes and syncs. Unless expected
// is AnyOffset, it is the offset that the first record must get.
//
// b's key is looked up before any other check: a duplicate writes nothing, and returns the first
// copy's span once that copy is synced.
//
// After an error that matches ErrUncertain the batch may or may not be in the log. After any
// other (ErrKeyMismatch, *OffsetConflictError, ErrFull, ErrFailed, ErrClosed, a malformed batch,
// an epoch below the last) nothing was written.
func (l *Log) Append(b Batch, epoch int32, expected int64) (Span, error) {
	f, err := frame.Parse(b)
	if err == nil && len(f) != len(b) {
		err = errors.New("more bytes follow the batch")
	}
	if err != nil {
		return Span{}, fmt.Errorf("append: %w", err)
	}
	if err := l.raiseFormatFor(f); err != nil {
		return Span{}, err
	}
	room := l.reserve.Claim(int64(len(f)))
	if room {
		defer l.reserve.Release(int64(len(f)))
	}
	if err := l.lockWithKeys(f); err != nil {
		return Span{}, err
	}
	span, t, err := l.admit(f, epoch, expected, room)
	l.mu.Unlock()
	if err == nil {
		err = l.await(t, span.Next)
	}
	if err != nil {
		return Span{}, err
	}
	return span, nil
}

// admit gives f its place in the log, or finds the place that it has. It needs mu.
func (l *Log) admit(f frame.Frame, epoch int32, expected int64, room bool) (Span, ticket, error) {
	now := l.now().UnixMilli()
	if first, found := l.findKey(f, now); found {
		if first.Fingerprint != f.Fingerprint() {
			return Span{}, ticket{}, ErrKeyMismatch
		}
		return Span{first.First, first.Next}, l.ticketFor(first.Next), nil
	}
	if err := l.checkWrite(epoch, expected, room); err != nil {
		return Span{}, ticket{}, err
	}
	f.Stamp(l.queued.offset, epoch, max(now, l.lastAppend))
	return Span{f.Base(), f.Next()}, l.enqueue(f), nil
}

// checkWrite says why a batch of the epoch cannot go to the offset expected. It needs mu.
func (l *Log) checkWrite(epoch int32, expected int64, room bool) error {
	switch {
	case l.closed:
		return ErrClosed
	case l.failure != nil:
		return l.failure
	case expected != AnyOffset && expected != l.queued.offset:
		return &OffsetConflictError{Next: l.queued.offset}
	case epoch < max(l.queued.epoch, 0):
		return fmt.Errorf("epoch %d is below the log's epoch %d", epoch, max(l.queued.epoch, 0))
	case !room:
		return ErrFull
	}
	return nil
}

// Replicate is the follower's write. It checks that the batches are intact, go on from End without
// a hole and never fall in epoch, stores them unchanged, and returns once they are fsynced. Errors
// are as for Append; after ErrUncertain the log may hold the first few of the batches.
func (l *Log) Replicate(batches []byte) error {
	frames, err := parseSeries(batches)
	if err != nil || len(frames) == 0 {
		return err
	}
	if err := l.raiseFormatFor(frames...); err != nil {
		return err
	}
	room := l.reserve.Claim(int64(len(batches)))
	if room {
		defer l.reserve.Release(int64(len(batches)))
	}
	l.mu.Lock()
	if err := l.checkWrite(frames[0].Epoch(), frames[0].Base(), room); err != nil {
		l.mu.Unlock()
		return err
	}
	t := l.enqueue(frames...)
	l.mu.Unlock()
	return l.await(t, frames[len(frames)-1].Next())
}

// raiseFormatFor raises the data folder's format if one of the batches needs format 2. Its error
// matches ErrClosed or ErrFailed. The caller must hold none of the log's locks except repairMu.
func (l *Log) raiseFormatFor(batches ...frame.Frame) error {
	if !slices.ContainsFunc(batches, frame.Frame.HasDeliveryTimes) {
		return nil
	}
	err := l.raiseFormat()
	if err != nil && !errors.Is(err, ErrClosed) {
		return fmt.Errorf("%w: raise the data folder's format: %w", ErrFailed, err)
	}
	return err
}

// parseSeries splits data into batches that follow one another.
func parseSeries(data []byte) ([]frame.Frame, error) {
	var frames []frame.Frame
	for len(data) > 0 {
		f, err := frame.Parse(data)
		if err != nil {
			return nil, fmt.Errorf("replicate: batch %d: %w", len(frames), err)
		}
		if n := len(frames); n > 0 && (f.Base() != frames[n-1].Next() || f.Epoch() < frames[n-1].Epoch()) {
			return nil, fmt.Errorf("replicate: offset %d in epoch %d cannot follow offset %d in epoch %d",
				f.Base(), f.Epoch(), frames[n-1].Next()-1, frames[n-1].Epoch())
		}
		frames, data = append(frames, f), data[len(f):]
	}
	return frames, nil
}
