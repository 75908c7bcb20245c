package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// AnyOffset tells Append to accept whatever offset comes next, instead of expecting a specific one.
const AnyOffset int64 = -1

// Append writes a batch on the leader. It sets the offsets, the leader epoch and the append time in b's
// header, in place, and returns once b is fsynced. Concurrent calls share writes and fsyncs. Unless
// expected is AnyOffset, it is the offset that the first record must get.
//
// b's idempotency key is looked up before any other check. If b is a duplicate, Append writes nothing
// and returns the offsets of the first copy once that copy is fsynced.
//
// After an error that matches ErrUncertain the batch may or may not be in the log. After any other
// (ErrKeyMismatch, *OffsetConflictError, ErrFull, ErrFailed, ErrClosed, a malformed batch, an epoch
// below the log's last epoch) nothing was written.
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
	hasSpace := l.reserve.TryAcquire(int64(len(f)))
	if hasSpace {
		defer l.reserve.Release(int64(len(f)))
	}
	if err := l.lockWithKeyTableLoaded(f); err != nil {
		return Span{}, err
	}
	span, pending, err := l.enqueueUnlessDuplicate(f, epoch, expected, hasSpace)
	l.mu.Unlock()
	if err == nil {
		err = l.flushOrAwaitSync(pending, span.Next)
	}
	if err != nil {
		return Span{}, err
	}
	return span, nil
}

// enqueueUnlessDuplicate gives f the log's next offsets and queues it for writing. If f is a
// duplicate, it returns the offsets of the first copy instead. The caller must hold mu.
func (l *Log) enqueueUnlessDuplicate(f frame.Frame, epoch int32, expectedOffset int64, hasSpace bool) (Span, pendingWrite, error) {
	now := l.now().UnixMilli()
	if first, found := l.findBatchWithSameKey(f, now); found {
		if first.Fingerprint != f.Fingerprint() {
			return Span{}, pendingWrite{}, ErrKeyMismatch
		}
		return Span{first.First, first.Next}, l.pendingWriteFor(first.Next), nil
	}
	if err := l.checkWrite(epoch, expectedOffset, hasSpace); err != nil {
		return Span{}, pendingWrite{}, err
	}
	f.SetLeaderFields(l.queued.offset, epoch, max(now, l.lastAppend))
	return Span{f.BaseOffset(), f.NextOffset()}, l.enqueue(f), nil
}

// checkWrite returns an error if the log cannot accept a batch with this epoch at the expected offset.
// hasSpace tells whether the disk has enough free space for the batch. The caller must hold mu.
func (l *Log) checkWrite(epoch int32, expectedOffset int64, hasSpace bool) error {
	switch {
	case l.closed:
		return ErrClosed
	case l.failure != nil:
		return l.failure
	case expectedOffset != AnyOffset && expectedOffset != l.queued.offset:
		return &OffsetConflictError{Next: l.queued.offset}
	case epoch < max(l.queued.epoch, 0):
		return fmt.Errorf("epoch %d is below the log's epoch %d", epoch, max(l.queued.epoch, 0))
	case !hasSpace:
		return ErrFull
	}
	return nil
}

// Replicate writes the leader's batches on a follower, unchanged, and returns once they are fsynced.
// The batches must have valid checksums, their offsets must continue from End without a gap, and their
// epochs must not decrease. Errors are as for Append. After ErrUncertain the log may hold the first few
// of the batches.
func (l *Log) Replicate(batches []byte) error {
	frames, err := parseConsecutiveBatches(batches)
	if err != nil || len(frames) == 0 {
		return err
	}
	if err := l.raiseFormatFor(frames...); err != nil {
		return err
	}
	hasSpace := l.reserve.TryAcquire(int64(len(batches)))
	if hasSpace {
		defer l.reserve.Release(int64(len(batches)))
	}
	l.mu.Lock()
	if err := l.checkWrite(frames[0].Epoch(), frames[0].BaseOffset(), hasSpace); err != nil {
		l.mu.Unlock()
		return err
	}
	pending := l.enqueue(frames...)
	l.mu.Unlock()
	return l.flushOrAwaitSync(pending, frames[len(frames)-1].NextOffset())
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

// parseConsecutiveBatches splits data into verified batches. It fails if their offsets are not
// consecutive or their epochs decrease.
func parseConsecutiveBatches(data []byte) ([]frame.Frame, error) {
	var frames []frame.Frame
	for len(data) > 0 {
		f, err := frame.Parse(data)
		if err != nil {
			return nil, fmt.Errorf("replicate: batch %d: %w", len(frames), err)
		}
		if n := len(frames); n > 0 && (f.BaseOffset() != frames[n-1].NextOffset() || f.Epoch() < frames[n-1].Epoch()) {
			return nil, fmt.Errorf("replicate: offset %d in epoch %d cannot follow offset %d in epoch %d",
				f.BaseOffset(), f.Epoch(), frames[n-1].NextOffset()-1, frames[n-1].Epoch())
		}
		frames, data = append(frames, f), data[len(f):]
	}
	return frames, nil
}
