// Package keytable maps the idempotency keys of recent batches to their offsets. A table only caches
// what the log's batch headers say, and is limited by age and by count.
//
// A table may hold a million keys, so it is a hash table of its own that takes about 65 bytes a key.
// Keys leave in the order in which they came, which lets it drop one without unlinking it.
package keytable

import (
	"hash/maphash"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// Entry holds the idempotency key, the offsets and the append time of one batch.
type Entry struct {
	Key         frame.DeduplicationKey
	Fingerprint uint64
	First       int64
	AppendTime  int64
	lastDelta   uint32
	// older is 1 plus the index of the previous entry in the same bucket, or 0 if there is none.
	older uint32
}

// EntryOf returns the entry for a batch that already has its offsets.
func EntryOf(f frame.Frame) Entry {
	return Entry{
		Key: f.Key(), Fingerprint: f.Fingerprint(), First: f.BaseOffset(), AppendTime: f.AppendTime(),
		lastDelta: uint32(f.NextOffset() - f.BaseOffset() - 1),
	}
}

// Next is the offset after the batch.
func (e Entry) Next() int64 { return e.First + int64(e.lastDelta) + 1 }

var seed = maphash.MakeSeed()

// Table maps idempotency keys to the batches that carried them. The zero value is empty. It is not
// safe for concurrent use.
type Table struct {
	entries []Entry  // entries is in offset order.
	dropped int      // dropped is the number of entries at the front that no longer count.
	buckets []uint32 // buckets holds 1 plus the index of each bucket's newest entry, or 0.
}

// Len is the number of batches in the table.
func (t *Table) Len() int { return len(t.entries) - t.dropped }

// Add adds a batch that is newer than all others in the table.
func (t *Table) Add(e Entry) {
	if len(t.entries) == cap(t.entries) {
		t.rebuild(nil)
	}
	bucket := t.bucketOf(e.Key)
	e.older, *bucket = *bucket, uint32(len(t.entries)+1)
	t.entries = append(t.entries, e)
}

// AddOlder adds batches that are older than all others in the table. They must be given newest first.
func (t *Table) AddOlder(older []Entry) { t.rebuild(older) }

// rebuild moves the table to new memory that holds older and the current entries, and a quarter more.
func (t *Table) rebuild(older []Entry) {
	newer := t.entries[t.dropped:]
	size := (len(older)+len(newer))*5/4 + 8
	*t = Table{entries: make([]Entry, 0, size), buckets: make([]uint32, size)}
	for _, e := range slices.Backward(older) {
		t.Add(e)
	}
	for _, e := range newer {
		t.Add(e)
	}
}

func (t *Table) bucketOf(key frame.DeduplicationKey) *uint32 {
	return &t.buckets[maphash.Comparable(seed, key)%uint64(len(t.buckets))]
}

// Find returns the newest batch with the key.
func (t *Table) Find(key frame.DeduplicationKey) (Entry, bool) {
	if t.Len() == 0 {
		return Entry{}, false
	}
	for link := *t.bucketOf(key); int(link) > t.dropped; link = t.entries[link-1].older {
		if e := t.entries[link-1]; e.Key == key {
			return e, true
		}
	}
	return Entry{}, false
}

// Oldest returns the oldest batch, if the table is not empty.
func (t *Table) Oldest() (Entry, bool) {
	if t.Len() == 0 {
		return Entry{}, false
	}
	return t.entries[t.dropped], true
}

// DropOldest removes the oldest batch. The table must not be empty.
func (t *Table) DropOldest() {
	switch t.dropped++; {
	case t.Len() == 0:
		*t = Table{}
	case t.Len() < len(t.entries)/4:
		t.rebuild(nil)
	}
}
