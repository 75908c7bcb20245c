package store

import (
	"errors"
	"fmt"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// KeyVersion identifies the latest record of a key. The zero value stands for a key that has no record.
type KeyVersion struct {
	// Exists is false if the key has no record, or if the latest one is a tombstone.
	Exists bool
	Epoch  int32 // Epoch is the leader epoch of the record's batch.
	Offset int64
}

// Condition makes an append depend on the latest record of a key, among all that the log has given an
// offset, whether or not they are committed.
type Condition struct {
	Key []byte
	// Holds reports whether the batch may be appended. It is called with a lock of the log held, so it
	// must return quickly and must not call the log.
	Holds func(latest KeyVersion) bool
}

// ConditionError means that an append has written nothing because its Condition did not hold.
type ConditionError struct {
	Latest KeyVersion
	// The refusal is final once the offsets below DependsOn are committed. They are fsynced.
	DependsOn int64
}

func (e *ConditionError) Error() string { return "the key's latest record is not the expected one" }

// version describes the record that the search has found, and returns the offset after it.
func (s *keySearch) version() (_ KeyVersion, next int64) {
	if s.latest == nil {
		return KeyVersion{}, 0
	}
	return KeyVersion{Exists: !s.latest.HasTombstones(), Epoch: s.latest.LeaderEpoch(), Offset: s.latest.BaseOffset()}, s.latest.NextOffset()
}

// lockWithKeySearched is lockWithTablesLoaded for an append with a condition. It also looks for the
// condition's key in the whole log, and does the I/O for that before it locks mu. A failure of the search
// is returned in its err field, because it does not matter if f turns out to be a repeat.
func (l *Log) lockWithKeySearched(f frame.Frame, key []byte) (keySearch, error) {
	s, failure := l.searchIndex(key)
	for {
		if failure == nil {
			failure = l.searchUpTo(&s, l.snapshot().end.offset)
		}
		if err := l.lockWithTablesLoaded(f, f.HasSources()); err != nil {
			return s, err
		}
		outdated := s.generation != l.rewrites.generation || errors.Is(failure, ErrOutOfRange)
		if failure != nil && !outdated {
			return keySearch{err: fmt.Errorf("look up the key: %w", failure)}, nil
		}
		if !outdated && s.end == l.synced.offset {
			for _, g := range [...]*flushGroup{l.flushing, l.waiting} {
				for _, queued := range g.batchesOrNone() {
					s.searchBatch(Batch(queued), s.end, l.queued.offset)
				}
			}
			return s, nil
		}
		l.mu.Unlock()
		if outdated {
			s, failure = l.searchIndex(key)
		}
	}
}

// awaitOthersWrite waits for another caller's write that ends at next. If that write fails, the error says
// that this caller has written nothing.
func (l *Log) awaitOthersWrite(pending pendingWrite, next int64) error {
	if err := l.flushOrAwaitSync(pending, next); err != nil {
		return fmt.Errorf("%w: the write that the condition depends on has failed", ErrFailed)
	}
	return nil
}

// epochAt returns the leader epoch of the first copy of a repeated batch, which covers offset.
func (l *Log) epochAt(offset int64) (epoch int32, err error) {
	err = l.visitBatches(offset, offset+1, func(b Batch) error {
		epoch = b.LeaderEpoch()
		return nil
	}, nil)
	if err != nil {
		return 0, fmt.Errorf("%w: cannot read the first copy of a repeated batch: %w", ErrUncertain, err)
	}
	return epoch, nil
}
