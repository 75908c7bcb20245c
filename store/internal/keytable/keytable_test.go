package keytable

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
)

func entry(key uint64, offset int64) Entry {
	e := Entry{First: offset}
	binary.LittleEndian.PutUint64(e.Key[:], key)
	return e
}

func TestTableAgreesWithASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var table Table
	var model []Entry
	for step := range int64(20_000) {
		e := entry(random.Uint64N(300), step)
		switch growing := step/1000%2 == 0; {
		case step%997 == 0:
			e.First = -step
			table.AddOlder([]Entry{e})
			model = slices.Insert(model, 0, e)
		case len(model) == 0 || growing == (random.IntN(4) > 0):
			table.Add(e)
			model = append(model, e)
		default:
			table.DropOldest()
			model = model[1:]
		}
		key, want, wantFound := entry(random.Uint64N(300), 0).Key, Entry{}, false
		for _, e := range model {
			if e.Key == key {
				want, wantFound = e, true
			}
		}
		if got, found := table.Find(key); found != wantFound || got.First != want.First || table.Len() != len(model) {
			t.Fatalf("step %d: found offset %d (%t) among %d, want %d (%t) among %d", step, got.First, found, table.Len(), want.First, wantFound, len(model))
		}
	}
}

// BenchmarkFullTable adds keys to a table that holds a million, and drops one for each.
func BenchmarkFullTable(b *testing.B) {
	const keys = 1_000_000
	var table Table
	add := func(i int64) {
		if table.Add(entry(uint64(i), i)); table.Len() > keys {
			table.DropOldest()
		}
	}
	i := int64(0)
	for ; i < 2*keys; i++ {
		add(i)
	}
	for ; b.Loop(); i++ {
		add(i)
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.HeapAlloc)/float64(table.Len()), "heap-B/key")
}
