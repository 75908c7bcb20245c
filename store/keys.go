package store

import (
	"fmt"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/keytable"
)

// A key is remembered for a window of time after its batch was appended, and only while it is among
// the newest keys of its kind.
const (
	// DefaultIdempotencyWindow is the window of clients' keys in a log whose Policy sets none.
	DefaultIdempotencyWindow = 10 * time.Minute
	// MaxIdempotencyKeys is the most clients' keys that a log remembers.
	MaxIdempotencyKeys = 1_000_000

	retryKeyWindow = 2 * time.Minute
	maxRetryKeys   = 100_000
)

// idempotencyKeyTables holds clients' idempotency keys and brokers' retry keys in separate tables,
// so that retry keys never evict client keys. A truncation, a reset or a repair replaces the tables
// with empty ones, which are loaded from the log when they are next needed.
type idempotencyKeyTables struct{ client, retry idempotencyKeyTable }

type idempotencyKeyTable struct {
	keytable.Table
	kind    index.ChunkFlags
	window  time.Duration
	maxKeys int
	// The keys of batches below the offset unloadedBelow have not been loaded from the log yet. It is 0
	// once the table is complete.
	unloadedBelow int64
}

// newKeyTables returns tables that hold none of the log's keys yet. The caller must hold mu.
func (l *Log) newKeyTables() *idempotencyKeyTables {
	end := l.synced.offset
	if l.startOffset() == end {
		end = 0
	}
	return &idempotencyKeyTables{
		client: idempotencyKeyTable{kind: index.ClientKeys, window: l.policy.IdempotencyWindow, maxKeys: MaxIdempotencyKeys, unloadedBelow: end},
		retry:  idempotencyKeyTable{kind: index.RetryKeys, window: retryKeyWindow, maxKeys: maxRetryKeys, unloadedBelow: end},
	}
}

// tableFor returns the table for the kind of key that f has, or nil if f is nil or has no key.
func (k *idempotencyKeyTables) tableFor(f frame.Frame) *idempotencyKeyTable {
	switch {
	case f == nil:
		return nil
	case f.HasClientKey():
		return &k.client
	case f.HasRetryKey():
		return &k.retry
	}
	return nil
}

// oldestAppendTime returns the earliest append time of a batch whose key has not yet expired.
func (t *idempotencyKeyTable) oldestAppendTime(now int64) int64 { return now - t.window.Milliseconds() }

// setWindow changes the window of a log that ends at the offset end. A longer window brings back keys
// that have expired, so those are loaded again, as a replica that has just started would load them.
func (t *idempotencyKeyTable) setWindow(window time.Duration, end int64) {
	if window > t.window {
		t.unloadedBelow = end
		if oldest, ok := t.Oldest(); ok {
			t.unloadedBelow = oldest.First
		}
	}
	t.window = window
}

// addKey remembers the key of a batch that has just been queued, if it has one. The caller must hold mu.
func (l *Log) addKey(f frame.Frame) {
	if t := l.keys.tableFor(f); t != nil {
		t.Add(keytable.EntryOf(f))
		l.trimKeyTable(t, f.AppendTime())
	}
}

// trimKeyTable removes the keys that have expired, whose batches have left the log, or that are too
// many. The caller must hold mu.
func (l *Log) trimKeyTable(t *idempotencyKeyTable, now int64) {
	for oldest, ok := t.Oldest(); ok; oldest, ok = t.Oldest() {
		switch {
		case oldest.AppendTime < t.oldestAppendTime(now):
		case oldest.First < l.startOffset():
			l.countKeyForgottenEarly(t, &l.forgotten.byRetention)
		case t.Len() > t.maxKeys:
			l.countKeyForgottenEarly(t, &l.forgotten.byLimit)
		default:
			return
		}
		t.DropOldest()
	}
}

// Lookup is LookupWith for callers that need only the offsets.
func (l *Log) Lookup(b Batch) (span Span, found bool, err error) {
	first, found, err := l.LookupWith(b, AppendOptions{})
	return first.Span, found, err
}

// LookupWith returns what AppendWith would, provided that the log has an fsynced batch with the same
// idempotency or retry key as b. It never writes.
func (l *Log) LookupWith(b Batch, o AppendOptions) (_ Appended, found bool, err error) {
	f, err := frame.Parse(b)
	if err != nil {
		return Appended{}, false, fmt.Errorf("look up: %w", err)
	}
	if err := l.lockWithTablesLoaded(f, false); err != nil {
		return Appended{}, false, err
	}
	first, found := l.findBatchWithSameKey(f, l.now().UnixMilli())
	found = found && first.Next() <= l.synced.offset
	l.mu.Unlock()
	if !found {
		return Appended{}, false, nil
	}
	appended, err := l.describeFirstCopy(f, first, pendingWrite{}, o)
	return appended, err == nil, err
}

// findBatchWithSameKey returns the synced or queued batch that has f's idempotency or retry key.
// The caller must have locked mu with lockWithTablesLoaded.
func (l *Log) findBatchWithSameKey(f frame.Frame, now int64) (keytable.Entry, bool) {
	t := l.keys.tableFor(f)
	if t == nil {
		return keytable.Entry{}, false
	}
	e, found := t.Find(f.Key())
	return e, found && e.AppendTime >= t.oldestAppendTime(now) && e.First >= l.startOffset()
}

// describeFirstCopy returns the result for a batch f that has the key of the batch first. It waits for
// the pending write of that batch. The caller must hold none of the log's locks.
func (l *Log) describeFirstCopy(f frame.Frame, first keytable.Entry, pending pendingWrite, o AppendOptions) (Appended, error) {
	if first.Fingerprint != f.Fingerprint() && !o.IgnoreKeyMismatch {
		return Appended{}, ErrKeyMismatch
	}
	a := Appended{Span: Span{first.First, first.Next()}, DependsOn: first.Next()}
	err := l.flushOrAwaitSync(pending, a.DependsOn)
	if err == nil && repeatsPartlyStoredBatch(f, first) {
		a.Duplicates, err = l.droppedFromFirstCopy(f, first.First)
	}
	if err == nil && l.currentPolicy().Compact {
		a.Epoch, err = l.epochAt(first.First)
	}
	if err != nil {
		return Appended{}, err
	}
	return a, nil
}
