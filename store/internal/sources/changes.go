package sources

import (
	"iter"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// changeBytes is the size of what a rewritten batch's section stores for each source after the list of
// sources: whether it is forgotten, an offset and an append time.
const changeBytes = 1 + 8 + 8

// Change is the last thing that a batch does to the mark of one source.
type Change struct {
	Source
	Forget bool
	// Offset and AppendTime are the last offset and the append time of the batch that the leader appended.
	Offset, AppendTime int64
}

// ChangesOf iterates over the changes of f, whose section s is.
func (s Section) ChangesOf(f frame.Frame) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		details := s.changes
		for source := range s.Sources() {
			c := Change{Source: source, Forget: s.Forget, Offset: f.NextOffset() - 1, AppendTime: f.AppendTime()}
			if len(details) > 0 {
				c.Forget, c.Offset, c.AppendTime = details[0] == kindForget, int64(le.Uint64(details[1:])), int64(le.Uint64(details[9:]))
				details = details[changeBytes:]
			}
			if !yield(c) {
				return
			}
		}
	}
}

// Changes builds the section of a rewritten batch. It keeps only the last change of each source. The zero
// value is ready to use.
type Changes struct {
	list    []Change
	indexes map[string]int // indexes maps a name to its index in list.
	bytes   int
}

// Reset empties the list but keeps its memory.
func (w *Changes) Reset() {
	clear(w.indexes)
	w.list, w.bytes = w.list[:0], 0
}

// AddFrom adds the changes that f has made at the offsets [from, to).
func (w *Changes) AddFrom(f frame.Frame, from, to int64) {
	if !f.HasSources() {
		return
	}
	section, _ := ParseSection(f.SourceSection()) // A log stores no batch whose section is malformed.
	for c := range section.ChangesOf(f) {
		if c.Offset < from || c.Offset >= to {
			continue
		}
		if i, known := w.indexes[string(c.Name)]; known {
			c.Name = w.list[i].Name
			w.list[i] = c
			continue
		}
		if w.indexes == nil {
			w.indexes = map[string]int{}
		}
		c.Name = append([]byte(nil), c.Name...)
		w.indexes[string(c.Name)], w.list = len(w.list), append(w.list, c)
		w.bytes += entryBytes + len(c.Name) + changeBytes
	}
}

// Size is the number of bytes that AppendSection appends.
func (w *Changes) Size() int {
	if len(w.list) == 0 {
		return 0
	}
	return sectionHeadBytes + w.bytes
}

// AppendSection appends the section to dst, unless the list is empty.
func (w *Changes) AppendSection(dst []byte) []byte {
	if len(w.list) == 0 {
		return dst
	}
	dst = le.AppendUint32(append(dst, kindChanges), uint32(len(w.list)))
	for _, c := range w.list {
		dst = appendEntry(dst, string(c.Name), c.First, c.Last)
	}
	for _, c := range w.list {
		kind := byte(kindSet)
		if c.Forget {
			kind = kindForget
		}
		dst = le.AppendUint64(le.AppendUint64(append(dst, kind), uint64(c.Offset)), uint64(c.AppendTime))
	}
	return dst
}
