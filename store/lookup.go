package store

import (
	"bytes"
	"errors"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/keyindex"
)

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
		if damage := l.lastDamageIn(Span(found.Hidden)); damage != nil {
			s.err = damage
			return s, nil //nolint:nilerr // The search goes on, and a later record makes the damage irrelevant.
		}
		// If the index names the same missing record twice, that record was removed and not replaced.
		if found.Offset < 0 || found.Offset == missing {
			return s, nil
		}
		err = l.searchRange(&s, found.Offset, found.Offset+1)
		if s.latest != nil || s.err != nil || err != nil && !errors.Is(err, ErrOutOfRange) {
			return s, err
		}
		missing = found.Offset // Compaction or retention has removed the record since the index was read.
	}
}

// lastDamageIn returns the last damage that overlaps span, or nil if there is none.
func (l *Log) lastDamageIn(span Span) *CorruptError {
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
