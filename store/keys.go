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

// How long keys are remembered, from their batch's append time.
const (
	clientKeyLife = 10 * time.Minute
	retryKeyLife  = 2 * time.Minute
)

// keyTables keeps the two kinds of key apart, so that brokers' keys never evict clients'.
// Whatever changes a log other than at its end replaces the tables, to be read again on need.
type keyTables struct{ client, retry keyTable }

type keyTable struct {
	keytable.Table
	kind index.Flags
	life time.Duration
	// unreadBelow is the offset below which the log's keys are not in the table; 0 once they are.
	unreadBelow int64
}

// newKeyTables returns tables that know nothing yet of the offsets [start, end).
func newKeyTables(start, end int64) *keyTables {
	if start == end {
		end = 0
	}
	return &keyTables{
		client: keyTable{kind: index.ClientKeys, life: clientKeyLife, unreadBelow: end},
		retry:  keyTable{kind: index.RetryKeys, life: retryKeyLife, unreadBelow: end},
	}
}

// of returns the table for f's key, or nil if it has none.
func (k *keyTables) of(f frame.Frame) *keyTable {
	switch {
	case f.HasClientKey():
		return &k.client
	case f.HasRetryKey():
		return &k.retry
	}
	return nil
}

func (k *keyTables) add(f frame.Frame) {
	if t := k.of(f); t != nil {
		t.Add(keytable.EntryOf(f))
	}
}

func (k *keyTables) expire(now, start int64) {
	k.client.Expire(k.client.since(now), start)
	k.retry.Expire(k.retry.since(now), start)
}

// since is the earliest append time that the table remembers.
func (t *keyTable) since(now int64) int64 { return now - t.life.Milliseconds() }

// Lookup finds a synced batch with b's key. The error is ErrKeyMismatch if that has other records.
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

// findKey returns the batch, synced or queued, that has f's key. It needs lockWithKeys.
func (l *Log) findKey(f frame.Frame, now int64) (keytable.Entry, bool) {
	t := l.keys.of(f)
	if t == nil {
		return keytable.Entry{}, false
	}
	e, found := t.Find(f.Key())
	return e, found && e.AppendTime >= t.since(now) && e.First >= l.start()
}

// lockWithKeys locks mu at a moment when the table for f's key is complete, unless it fails.
func (l *Log) lockWithKeys(f frame.Frame) error {
	for {
		l.mu.Lock()
		if l.closed {
			l.mu.Unlock()
			return ErrClosed
		}
		t := l.keys.of(f)
		if t == nil || t.unreadBelow == 0 {
			return nil
		}
		l.mu.Unlock()
		if err := l.readKeys(t); err != nil {
			return err
		}
	}
}

// rereadKeys replaces the tables after synced batches have appeared in the midst of the log.
func (l *Log) rereadKeys() {
	l.writeMu.Lock() // So every batch is either synced or waiting.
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

// readKeys completes t from the log. Reads, and writes that do not need t, go on meanwhile.
func (l *Log) readKeys(t *keyTable) error {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	below := t.unreadBelow // Only this function changes it.
	if below == 0 {
		return nil
	}
	var older []keytable.Entry
	err := withRescans(l.rescanLocked, func() (s *segment.Segment, err error) {
		older, s, err = l.view().keysBelow(below, t.kind, t.since(l.now().UnixMilli()))
		return s, err
	})
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	t.AddOlder(older)
	t.unreadBelow = 0
	return nil
}

// keysBelow returns, newest first, as many keyed batches below an offset as a table would hold.
// With an error it returns the segment at fault.
func (v view) keysBelow(below int64, kind index.Flags, since int64) ([]keytable.Entry, *segment.Segment, error) {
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
