package store

import (
	"fmt"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// Replicate writes the leader's batches on a follower, unchanged, and returns once they are fsynced.
// The batches must have valid checksums, their offsets must continue from End without a gap, and their
// epochs must not decrease. Errors are as for Append. After ErrUncertain the log may hold the first few
// of the batches. On a compacted log, call PrepareToCopy first.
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

// parseConsecutiveBatches splits data into verified batches. It fails if their offsets are not
// consecutive or their epochs decrease.
func parseConsecutiveBatches(data []byte) ([]frame.Frame, error) {
	var frames []frame.Frame
	for len(data) > 0 {
		f, err := parsePlain(data)
		if err == nil {
			_, err = sourceSectionOf(f)
		}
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
