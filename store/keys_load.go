package store

import (
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/keytable"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// resetTables makes the key tables and the marks load again, because a repair has restored batches that
// they lack.
func (l *Log) resetTables() {
	l.writeMu.Lock() // With writeMu held no flush is running, so every batch is either synced or in l.waiting.
	defer l.writeMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keys, l.marks.table = l.newKeyTables(), nil
	for _, f := range l.waiting.batchesOrNone() {
		l.addKey(f)
	}
}

// loadKeyTable fills t with the keys in the log's batch headers. It does not block reads, or writes
// that do not use t. It leaves t unloaded if its window changes meanwhile. The caller must hold adminMu.
func (l *Log) loadKeyTable(t *idempotencyKeyTable) error {
	l.mu.Lock()
	before := *t
	l.mu.Unlock()
	if before.unloadedBelow == 0 {
		return nil
	}
	var older []keytable.Entry
	err := withRescans(l.rescanLocked, func() (s *segment.Segment, err error) {
		older, s, err = l.snapshot().unloadedKeys(&before, l.now().UnixMilli())
		return s, err
	})
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.unloadedBelow == before.unloadedBelow && t.window == before.window {
		t.AddOlder(older[:min(len(older), t.maxKeys-t.Len())])
		t.unloadedBelow = 0
	}
	return nil
}

// unloadedKeys returns, newest first, the keys that t lacks and that have not expired at the time now.
// It returns at most t.maxKeys. On an error it also returns the segment that caused it.
func (v logSnapshot) unloadedKeys(t *idempotencyKeyTable, now int64) ([]keytable.Entry, *segment.Segment, error) {
	if v.closed {
		return nil, nil, ErrClosed
	}
	var found []keytable.Entry
	since := t.oldestAppendTime(now)
	collect := func(f frame.Frame) bool {
		if f.BaseOffset() < t.unloadedBelow && f.AppendTime() >= since {
			found = append(found, keytable.EntryOf(f))
		}
		return len(found) < t.maxKeys
	}
	for _, s := range slices.Backward(v.segments) {
		if sum := s.Summary(); sum.Flags&t.kind == 0 || sum.LastAppend < since || len(found) == t.maxKeys {
			continue
		}
		if err := s.VisitKeyedBatches(t.kind, since, collect); err != nil {
			return nil, s, err
		}
	}
	return found, nil, nil
}
