// Package keytable remembers where the newest batches with an idempotency key went.
// A table is only a cache of the log's headers, and is bounded by age and by count.
package keytable

import (
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// MaxKeys is the most keys that a table holds.
const MaxKeys = 100_000

// Entry is what is remembered of a batch.
type Entry struct {
	Key         frame.Key
	Fingerprint uint64
	First, Next int64
	AppendTime  int64
}

// EntryOf describes a stamped batch.
func EntryOf(f frame.Frame) Entry {
	return Entry{Key: f.Key(), Fingerprint: f.Fingerprint(), First: f.Base(), Next: f.Next(), AppendTime: f.AppendTime()}
}

// Table maps keys to entries. The zero value is empty. It is not safe for concurrent use.
type Table struct {
	queue   []Entry           // in log order
	dropped int               // entries that have left the front of queue
	places  map[frame.Key]int // index in queue, plus dropped
}

// Add remembers a batch that follows all others, evicting the oldest if the table is full.
func (t *Table) Add(e Entry) {
	if len(t.queue) == MaxKeys {
		t.dropOldest()
	}
	if t.places == nil {
		t.places = map[frame.Key]int{}
	}
	t.places[e.Key] = t.dropped + len(t.queue)
	t.queue = append(t.queue, e)
}

// AddOlder remembers batches, given newest first, that precede all others.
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
func (t *Table) Find(key frame.Key) (Entry, bool) {
	place, ok := t.places[key]
	if !ok {
		return Entry{}, false
	}
	return t.queue[place-t.dropped], true
}

// Expire forgets batches appended before since, and those below the offset start.
func (t *Table) Expire(since, start int64) {
	for len(t.queue) > 0 && (t.queue[0].AppendTime < since || t.queue[0].First < start) {
		t.dropOldest()
	}
	if len(t.queue) == 0 {
		*t = Table{} // A map never shrinks by itself.
	}
}

func (t *Table) dropOldest() {
	if key := t.queue[0].Key; t.places[key] == t.dropped {
		delete(t.places, key)
	}
	t.queue = t.queue[1:]
	t.dropped++
}
