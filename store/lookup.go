package store

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/keyindex"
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

// ReadKey returns the latest committed record of a key in a compacted log, as a batch with only that
// record. The batch's BaseOffset and LeaderEpoch are the record's. The record may be a tombstone, and the
// batch is nil if the key has no record. A text key and a binary key with the same bytes are the same key.
//
// committed is an offset below which the caller knows all records to be committed. ReadKey uses the
// log's own high watermark if that is higher.
//
// The error is ErrNotCompacted if the log's Policy does not say Compact, and a *CorruptError if the
// latest record is damaged or may be among damaged ones.
func (l *Log) ReadKey(key []byte, committed int64) (Batch, error) {
	search, err := l.searchIndex(key)
	if err == nil {
		err = l.searchUpTo(&search, committed)
	}
	if err != nil {
		return nil, err
	}
	return search.latest, search.err
}

// keySearch is the result of looking for a key among the offsets below end.
type keySearch struct {
	key        []byte
	end        int64
	generation int64 // generation is the log's when the search began.
	latest     Batch // latest holds only the key's latest record, or is nil.
	err        error // err is a *CorruptError if damage after latest may hide a later record.
}

// searchIndex looks for a key among the committed records.
func (l *Log) searchIndex(key []byte) (keySearch, error) {
	hash, missing := keyindex.HashOf(key), int64(-1)
	for {
		l.mu.Lock()
		s, compact, committed := keySearch{key: key, generation: l.rewrites.generation}, l.policy.Compact, l.committed
		l.mu.Unlock()
		if !compact {
			return s, ErrNotCompacted
		}
		found, err := l.findInKeyIndex(hash, committed)
		if err != nil {
			return s, err
		}
		s.end = found.End
		if found.Hidden.Next > 0 {
			s.err = l.corruptErrorFor(Span(found.Hidden))
		}
		// If the index names the same missing record twice, that record was removed and not replaced.
		if s.err != nil || found.Offset < 0 || found.Offset == missing {
			return s, nil
		}
		err = l.searchRange(&s, found.Offset, found.Offset+1)
		if s.latest != nil || s.err != nil || err != nil && !errors.Is(err, ErrOutOfRange) {
			return s, err
		}
		missing = found.Offset // Compaction or retention has removed the record since the index was read.
	}
}

// corruptErrorFor returns the error for the last damage that overlaps span, or nil if there is none.
func (l *Log) corruptErrorFor(span Span) error {
	for _, d := range slices.Backward(l.snapshot().damage) {
		if d.From < span.Next && span.First < d.To {
			return &d
		}
	}
	return nil
}

// searchUpTo extends a search to the fsynced offsets below to.
func (l *Log) searchUpTo(s *keySearch, to int64) error {
	v := l.snapshot()
	if to = min(to, v.end.offset); to <= s.end {
		return nil
	}
	err := l.searchRange(s, max(s.end, v.start()), to)
	s.end = to
	return err
}

// searchRange updates s with the key's records among the offsets [from, to).
func (l *Log) searchRange(s *keySearch, from, to int64) error {
	return l.visitBatches(from, to, func(b Batch) error {
		s.searchBatch(b, from, to)
		return nil
	}, func(damage *CorruptError) error {
		s.latest, s.err = nil, damage
		return nil
	})
}

func (s *keySearch) searchBatch(b Batch, from, to int64) {
	var latest Record
	for r := range b.Records() {
		if r.Offset >= to {
			break
		}
		if r.Offset >= from && r.KeyKind != NoKey && bytes.Equal(r.Key, s.key) {
			latest = *r
		}
	}
	if latest.KeyKind != NoKey {
		s.latest, s.err = batchOfRecord(&latest, b.LeaderEpoch()), nil
	}
}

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
