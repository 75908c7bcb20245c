package keyindex

import "slices"

// Replaced tells which records of a log the records at some newer offsets have replaced. It takes at most
// 16 bytes for each key among those offsets.
type Replaced struct {
	// Newer holds the newer offsets. Nothing after them counts as replaced.
	Newer  Span
	latest []int64 // latest holds, in order, the offsets in Newer that are their key's latest.
	older  []int64 // older holds, in order, the offsets before Newer that are replaced.
	hidden Span    // The index says nothing about these offsets, so they do not count as replaced.
}

// FindReplaced compares the runs in newer with each other and with the runs before them, among whose
// offsets no key may appear twice in the log. It reads only those blocks of older that may hold a key of
// newer, and each at most about once.
func FindReplaced(older, newer []*Run, pace Pace) (*Replaced, error) {
	keys, hidden := totals(newer)
	r := &Replaced{Newer: Span{newer[0].First, newer[len(newer)-1].Next}, latest: make([]int64, 0, keys), hidden: hidden}
	finders := make([]finder, len(older))
	err := visitLatest(newer, pace, func(e entry) error {
		r.latest = append(r.latest, e.record.offset())
		for i, run := range slices.Backward(older) {
			previous, found, err := finders[i].find(run, e.hash)
			if found {
				r.older = append(r.older, previous.offset())
			}
			if found || err != nil {
				return err
			}
		}
		return nil
	})
	slices.Sort(r.latest)
	slices.Sort(r.older)
	return r, err
}

// Has reports whether the record at offset is replaced. The record must have a key.
func (r *Replaced) Has(offset int64) bool {
	if offset < r.Newer.First {
		_, found := slices.BinarySearch(r.older, offset)
		return found
	}
	if offset >= r.Newer.Next || r.hidden.First <= offset && offset < r.hidden.Next {
		return false
	}
	_, isLatest := slices.BinarySearch(r.latest, offset)
	return !isLatest
}

// FirstCandidate returns the first offset in [from, to) that may be replaced, or to if there is none.
func (r *Replaced) FirstCandidate(from, to int64) int64 {
	if i, _ := slices.BinarySearch(r.older, from); i < len(r.older) {
		return min(r.older[i], to)
	}
	// Where consecutive offsets are all the latest of their keys, none of them is replaced.
	offset := max(from, r.Newer.First)
	for i, _ := slices.BinarySearch(r.latest, offset); offset < to && i < len(r.latest) && r.latest[i] == offset; i++ {
		offset++
	}
	if offset >= r.Newer.Next {
		return to
	}
	return min(offset, to)
}
