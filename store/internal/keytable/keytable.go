// Package keytable maps the idempotency keys of recent batches to their offsets. A table only caches
// what the log's batch headers say, and is limited by age and by count.
package keytable

import (
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// MaxKeys is the most keys that a table holds.
const MaxKeys = 100_000

// Entry holds the idempotency key, the offsets and the append time of one batch.
type Entry struct {
	Key         frame.DeduplicationKey
	Fingerprint uint64
	First, Next int64
	AppendTime  int64
}

// EntryOf returns the entry for a batch that already has its offsets.
func EntryOf(f frame.Frame) Entry {
	return Entry{Key: f.Key(), Fingerprint: f.Fingerprint(), First: f.BaseOffset(), Next: f.NextOffset(), AppendTime: f.AppendTime()}
}

// Table maps idempotency keys to the batches that carried them. The zero value is empty. It is not
// safe for concurrent use.
type Table struct {
	queue   []Entry                        // queue holds the entries in offset order.
	dropped int                            // dropped counts the entries that were removed from the front of queue.
	indexes map[frame.DeduplicationKey]int // indexes maps a key to its index in queue plus dropped.
}

// Add adds a batch that is newer than all others in the table. If the table is full, it evicts the
// oldest.
func (t *Table) Add(e Entry) {
	if len(t.queue) == MaxKeys {
		t.dropOldest()
	}
	if t.indexes == nil {
		t.indexes = map[frame.DeduplicationKey]int{}
	}
	t.indexes[e.Key] = t.dropped + len(t.queue)
	t.queue = append(t.queue, e)
}

// AddOlder adds batches that are older than all others in the table. They must be given newest first.
func (t *Table) AddOlder(older []Entry) {
	newer := t.queue
	*t = Table{}
	for _, e := range slices.Backward(older) {
		t.Add(e)
	}
	for _, e := range newer {
		t.Add(e)
	}
}

// Find returns the newest batch with the key.
func (t *Table) Find(key frame.DeduplicationKey) (Entry, bool) {
	i, ok := t.indexes[key]
	if !ok {
		return Entry{}, false
	}
	return t.queue[i-t.dropped], true
}

// Expire removes the batches that were appended before minAppendTime, or that begin below startOffset.
func (t *Table) Expire(minAppendTime, startOffset int64) {
	for len(t.queue) > 0 && (t.queue[0].AppendTime < minAppendTime || t.queue[0].First < startOffset) {
		t.dropOldest()
	}
	if len(t.queue) == 0 {
		*t = Table{} // Go maps do not shrink, so replace the map to free its memory.
	}
}

func (t *Table) dropOldest() {
	if key := t.queue[0].Key; t.indexes[key] == t.dropped {
		delete(t.indexes, key)
	}
	t.queue = t.queue[1:]
	t.dropped++
}
