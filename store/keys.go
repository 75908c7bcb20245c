package store

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/keytable"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// An idempotency key or a retry key is remembered for this long after its batch was appended.
const (
	clientKeyTTL = 10 * time.Minute
	retryKeyTTL  = 2 * time.Minute
)

// idempotencyKeyTables holds clients' idempotency keys and brokers' retry keys in separate tables,
// so that retry keys never evict client keys. A truncation, a reset or a repair replaces the tables
// with empty ones, which are loaded from the log when they are next needed.
type idempotencyKeyTables struct{ client, retry idempotencyKeyTable }

type idempotencyKeyTable struct {
	keytable.Table
	kind index.ChunkFlags
	ttl  time.Duration
	// The keys of batches below the offset unloadedBelow have not been loaded from the log yet. It is 0
	// once the table is complete.
	unloadedBelow int64
}

// newKeyTables returns empty tables for a log that holds the offsets [start, end).
func newKeyTables(start, end int64) *idempotencyKeyTables {
	if start == end {
		end = 0
	}
	return &idempotencyKeyTables{
		client: idempotencyKeyTable{kind: index.ClientKeys, ttl: clientKeyTTL, unloadedBelow: end},
		retry:  idempotencyKeyTable{kind: index.RetryKeys, ttl: retryKeyTTL, unloadedBelow: end},
	}
}

// tableFor returns the table for the kind of key that f has, or nil if f has no key.
func (k *idempotencyKeyTables) tableFor(f frame.Frame) *idempotencyKeyTable {
	switch {
	case f.HasClientKey():
		return &k.client
	case f.HasRetryKey():
		return &k.retry
	}
	return nil
}

func (k *idempotencyKeyTables) add(f frame.Frame) {
	if t := k.tableFor(f); t != nil {
		t.Add(keytable.EntryOf(f))
	}
}

func (k *idempotencyKeyTables) expire(now, start int64) {
	k.client.Expire(k.client.oldestAppendTime(now), start)
	k.retry.Expire(k.retry.oldestAppendTime(now), start)
}

// oldestAppendTime returns the earliest append time of a batch whose key has not yet expired.
func (t *idempotencyKeyTable) oldestAppendTime(now int64) int64 { return now - t.ttl.Milliseconds() }

// Lookup returns the offsets of the fsynced batch that has the same idempotency or retry key as b,
// if there is one. It returns ErrKeyMismatch if that batch has different records.
func (l *Log) Lookup(b Batch) (span Span, found bool, err error) {
	f, err := frame.ParseHeader(b)
	if err != nil {
		return Span{}, false, fmt.Errorf("look up: %w", err)
	}
	if err := l.lockWithKeyTableLoaded(f); err != nil {
		return Span{}, false, err
	}
	defer l.mu.Unlock()
	first, found := l.findBatchWithSameKey(f, l.now().UnixMilli())
	switch {
	case !found || first.Next > l.synced.offset:
		return Span{}, false, nil
	case first.Fingerprint != f.Fingerprint():
		return Span{}, false, ErrKeyMismatch
	}
	return Span{first.First, first.Next}, true, nil
}

// findBatchWithSameKey returns the synced or queued batch that has f's idempotency or retry key.
// The caller must have locked mu with lockWithKeyTableLoaded.
func (l *Log) findBatchWithSameKey(f frame.Frame, now int64) (keytable.Entry, bool) {
	t := l.keys.tableFor(f)
	if t == nil {
		return keytable.Entry{}, false
	}
	e, found := t.Find(f.Key())
	return e, found && e.AppendTime >= t.oldestAppendTime(now) && e.First >= l.startOffset()
}

// lockWithKeyTableLoaded loads the table that would hold f's idempotency or retry key, if that is
// not loaded yet, and returns with mu locked. If it returns an error, mu is not locked.
func (l *Log) lockWithKeyTableLoaded(f frame.Frame) error {
	for {
		l.mu.Lock()
		if l.closed {
			l.mu.Unlock()
			return ErrClosed
		}
		t := l.keys.tableFor(f)
		if t == nil || t.unloadedBelow == 0 {
			return nil
		}
		l.mu.Unlock()
		if err := l.loadKeyTable(t); err != nil {
			return err
		}
	}
}

// resetKeyTables makes the key tables load again, because a repair has restored batches whose keys they
// lack.
func (l *Log) resetKeyTables() {
	l.writeMu.Lock() // With writeMu held no flush is running, so every batch is either synced or in l.waiting.
	defer l.writeMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keys = newKeyTables(l.startOffset(), l.synced.offset)
	if l.waiting != nil {
		for _, f := range l.waiting.batches {
			l.keys.add(f)
		}
	}
}

// loadKeyTable fills t with the keys in the log's batch headers. It does not block reads, or writes
// that do not use t.
func (l *Log) loadKeyTable(t *idempotencyKeyTable) error {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	below := t.unloadedBelow // No other function changes this field, so mu is not needed.
	if below == 0 {
		return nil
	}
	var older []keytable.Entry
	err := withRescans(l.rescanLocked, func() (s *segment.Segment, err error) {
		older, s, err = l.snapshot().idempotencyKeysBelow(below, t.kind, t.oldestAppendTime(l.now().UnixMilli()))
		return s, err
	})
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	t.AddOlder(older)
	t.unloadedBelow = 0
	return nil
}

// idempotencyKeysBelow returns, newest first, the keys of the given kind from batches that start
// before the offset below and were appended at or after since. It returns at most keytable.MaxKeys.
// On an error it also returns the segment that caused it.
func (v logSnapshot) idempotencyKeysBelow(below int64, kind index.ChunkFlags, since int64) ([]keytable.Entry, *segment.Segment, error) {
	if v.closed {
		return nil, nil, ErrClosed
	}
	var found []keytable.Entry
	collect := func(f frame.Frame) bool {
		if f.BaseOffset() < below && f.AppendTime() >= since {
			found = append(found, keytable.EntryOf(f))
		}
		return len(found) < keytable.MaxKeys
	}
	for _, s := range slices.Backward(v.segments) {
		if sum := s.Summary(); sum.Flags&kind == 0 || sum.LastAppend < since || len(found) == keytable.MaxKeys {
			continue
		}
		if err := s.VisitKeyedBatches(kind, since, collect); err != nil {
			return nil, s, err
		}
	}
	return found, nil, nil
}
