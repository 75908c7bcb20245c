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

// Keys are remembered for this long after their batch's append time.
const (
	clientKeyTTL = 10 * time.Minute
	retryKeyTTL  = 2 * time.Minute
)

// keyTables holds clients' idempotency keys and brokers' retry keys in separate tables, so that retry
// keys never evict client keys. A truncation, a reset or a repair replaces the tables with empty ones,
// which are loaded from the log when they are next needed.
type keyTables struct{ client, retry keyTable }

type keyTable struct {
	keytable.Table
	kind index.Flags
	ttl  time.Duration
	// The keys of batches below the offset unloadedBelow have not been loaded from the log yet. It is 0
	// once the table is complete.
	unloadedBelow int64
}

// newKeyTables returns empty tables for a log that holds the offsets [start, end).
func newKeyTables(start, end int64) *keyTables {
	if start == end {
		end = 0
	}
	return &keyTables{
		client: keyTable{kind: index.ClientKeys, ttl: clientKeyTTL, unloadedBelow: end},
		retry:  keyTable{kind: index.RetryKeys, ttl: retryKeyTTL, unloadedBelow: end},
	}
}

// tableFor returns the table for the kind of key that f has, or nil if f has no key.
func (k *keyTables) tableFor(f frame.Frame) *keyTable {
	switch {
	case f.HasClientKey():
		return &k.client
	case f.HasRetryKey():
		return &k.retry
	}
	return nil
}

func (k *keyTables) add(f frame.Frame) {
	if t := k.tableFor(f); t != nil {
		t.Add(keytable.EntryOf(f))
	}
}

func (k *keyTables) expire(now, start int64) {
	k.client.Expire(k.client.oldestAppendTime(now), start)
	k.retry.Expire(k.retry.oldestAppendTime(now), start)
}

// oldestAppendTime returns the earliest append time of a batch whose key has not yet expired.
func (t *keyTable) oldestAppendTime(now int64) int64 { return now - t.ttl.Milliseconds() }

// Lookup returns the offsets of the fsynced batch that has the same key as b, if there is one. It
// returns ErrKeyMismatch if that batch has different records.
func (l *Log) Lookup(b Batch) (span Span, found bool, err error) {
	f, err := frame.ParseHeader(b)
	if err != nil {
		return Span{}, false, fmt.Errorf("look up: %w", err)
	}
	if err := l.lockWithKeys(f); err != nil {
		return Span{}, false, err
	}
	defer l.mu.Unlock()
	first, found := l.findKey(f, l.now().UnixMilli())
	switch {
	case !found || first.Next > l.synced.offset:
		return Span{}, false, nil
	case first.Fingerprint != f.Fingerprint():
		return Span{}, false, ErrKeyMismatch
	}
	return Span{first.First, first.Next}, true, nil
}

// findKey returns the synced or queued batch that has f's key. The caller must have locked mu with
// lockWithKeys.
func (l *Log) findKey(f frame.Frame, now int64) (keytable.Entry, bool) {
	t := l.keys.tableFor(f)
	if t == nil {
		return keytable.Entry{}, false
	}
	e, found := t.Find(f.Key())
	return e, found && e.AppendTime >= t.oldestAppendTime(now) && e.First >= l.start()
}

// lockWithKeys loads the table for f's key if necessary, and returns with mu locked. If it returns an
// error, mu is not locked.
func (l *Log) lockWithKeys(f frame.Frame) error {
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
		if err := l.loadKeys(t); err != nil {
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
	l.keys = newKeyTables(l.start(), l.synced.offset)
	if l.waiting != nil {
		for _, f := range l.waiting.batches {
			l.keys.add(f)
		}
	}
}

// loadKeys fills t with the keys in the log's batch headers. It does not block reads, or writes that do
// not use t.
func (l *Log) loadKeys(t *keyTable) error {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	below := t.unloadedBelow // No other function changes this field, so mu is not needed.
	if below == 0 {
		return nil
	}
	var older []keytable.Entry
	err := withRescans(l.rescanLocked, func() (s *segment.Segment, err error) {
		older, s, err = l.snapshot().keysBelow(below, t.kind, t.oldestAppendTime(l.now().UnixMilli()))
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

// keysBelow returns, newest first, the keys of the given kind from batches that start before the offset
// below and were appended at or after since. It returns at most keytable.MaxKeys. On an error it also
// returns the segment that caused it.
func (v snapshot) keysBelow(below int64, kind index.Flags, since int64) ([]keytable.Entry, *segment.Segment, error) {
	if v.closed {
		return nil, nil, ErrClosed
	}
	var found []keytable.Entry
	collect := func(f frame.Frame) bool {
		if f.Base() < below && f.AppendTime() >= since {
			found = append(found, keytable.EntryOf(f))
		}
		return len(found) < keytable.MaxKeys
	}
	for _, s := range slices.Backward(v.segments) {
		if sum := s.Summary(); sum.Flags&kind == 0 || sum.LastAppend < since || len(found) == keytable.MaxKeys {
			continue
		}
		if err := s.Keys(kind, since, collect); err != nil {
			return nil, s, err
		}
	}
	return found, nil, nil
}
