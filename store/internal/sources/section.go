// Package sources encodes which sources a batch's records came from, and derives the sources' marks
// from a sequence of batches. A mark is the highest sequence that a log has stored for a source.
//
// The package does no I/O. docs/internals/storage.md has the layouts.
package sources

import (
	"encoding/binary"
	"errors"
	"iter"
	"math"
)

// MaxNameBytes is the length of the longest name that the formats can hold.
const MaxNameBytes = math.MaxUint8

// A section begins with one of these bytes, which says what the batch does to its sources' marks.
const (
	kindSet     = 0
	kindForget  = 1
	kindChanges = 2 // The batch is a rewritten one, and the section says for each source which of the two it does.
)

// sectionHeadBytes is the size of a section's kind and of its number of sources.
const sectionHeadBytes = 1 + 4

var (
	le         = binary.LittleEndian
	errSection = errors.New("the batch's list of sources is malformed")
)

// Source is one of a batch's sources, with the lowest and the highest sequence of its records there.
type Source struct {
	Name        []byte
	First, Last int64
}

// Section is the part of a batch that lists its sources. The zero value lists none.
type Section struct {
	// Forget is true if the batch removes the marks of its sources, instead of setting them.
	Forget  bool
	entries []byte // entries holds the sources.
	origins []byte // origins holds the source and the sequence of each record.
	changes []byte // changes takes the place of origins in a rewritten batch.
}

// ParseSection checks the list of sources in data. The result shares its memory with data.
func ParseSection(data []byte) (Section, error) {
	if len(data) < sectionHeadBytes || data[0] > kindChanges {
		return Section{}, errSection
	}
	rest := data[sectionHeadBytes:]
	for range le.Uint32(data[1:]) {
		e, after, ok := cutEntry(rest)
		if !ok || e.a < 0 || e.b < e.a {
			return Section{}, errSection
		}
		rest = after
	}
	entries := data[sectionHeadBytes : len(data)-len(rest)]
	if data[0] != kindChanges {
		return Section{Forget: data[0] == kindForget, entries: entries, origins: rest}, nil
	}
	if int64(len(rest)) != int64(le.Uint32(data[1:]))*changeBytes {
		return Section{}, errSection
	}
	return Section{entries: entries, changes: rest}, nil
}

// Sources iterates over the batch's sources.
func (s Section) Sources() iter.Seq[Source] {
	return func(yield func(Source) bool) {
		for e, rest, ok := cutEntry(s.entries); ok; e, rest, ok = cutEntry(rest) {
			if !yield(Source{Name: e.name, First: e.a, Last: e.b}) {
				return
			}
		}
	}
}

// Origin is the source and the sequence of one record. Name is nil if the record has no source.
type Origin struct {
	Name     []byte
	Sequence int64
}

// Origins returns the origin of each of the batch's count records.
func (s Section) Origins(count int) ([]Origin, error) {
	var latest []Origin // latest holds each source with the sequence of its latest record so far.
	for source := range s.Sources() {
		latest = append(latest, Origin{source.Name, source.First})
	}
	origins := make([]Origin, count)
	for i, rest := 0, s.origins; len(rest) > 0; i++ {
		number, n := binary.Uvarint(rest)
		if n <= 0 || i == count || number > uint64(len(latest)) {
			return nil, errSection
		}
		if rest = rest[n:]; number == 0 {
			continue
		}
		o := &latest[number-1]
		step, n := binary.Uvarint(rest)
		if n <= 0 || step > uint64(math.MaxInt64-o.Sequence) {
			return nil, errSection
		}
		o.Sequence += int64(step)
		origins[i], rest = *o, rest[n:]
	}
	return origins, nil
}

// entry is a name with two numbers. Sections and snapshots both store their sources in this form.
type entry struct {
	name []byte
	a, b int64
}

// entryBytes is the size of a stored entry, not counting its name.
const entryBytes = 1 + 8 + 8

func appendEntry(dst []byte, name string, a, b int64) []byte {
	dst = append(append(dst, byte(len(name))), name...)
	return le.AppendUint64(le.AppendUint64(dst, uint64(a)), uint64(b))
}

// cutEntry decodes the entry at the start of data. ok is false if there is no valid one.
func cutEntry(data []byte) (e entry, rest []byte, ok bool) {
	if len(data) == 0 || data[0] == 0 || len(data) < entryBytes+int(data[0]) {
		return entry{}, nil, false
	}
	end := 1 + int(data[0])
	return entry{data[1:end:end], int64(le.Uint64(data[end:])), int64(le.Uint64(data[end+8:]))}, data[end+16:], true
}
