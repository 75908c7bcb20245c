package sources

import (
	"errors"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// These are the byte positions in a stored snapshot. Its checksum is at position 0.
const (
	versionAt    = 4
	incompleteAt = 5
	offsetAt     = 6
	marksAt      = 14

	snapshotVersion = 1
)

// MaxSnapshotBytes is far more than any valid snapshot takes.
const MaxSnapshotBytes = 64 << 20

// ErrSnapshot means that bytes are not an intact snapshot.
var ErrSnapshot = errors.New("the snapshot of the sources' marks is missing or damaged")

// Snapshot is a copy of a Table.
type Snapshot struct {
	Offset     int64
	Incomplete bool
	Marks      []Mark
}

// Snapshot copies the table.
func (t *Table) Snapshot() Snapshot {
	return Snapshot{Offset: t.Offset, Incomplete: t.Incomplete, Marks: t.Marks(0)} // Nothing has expired at time 0.
}

// SortByName sorts marks by the names of their sources.
func SortByName(marks []Mark) {
	slices.SortFunc(marks, func(a, b Mark) int { return strings.Compare(a.Source, b.Source) })
}

// Encode returns the stored form of s. It sorts s.Marks, so equal snapshots give equal bytes.
func (s Snapshot) Encode() []byte {
	data := make([]byte, marksAt)
	data[versionAt] = snapshotVersion
	if s.Incomplete {
		data[incompleteAt] = 1
	}
	le.PutUint64(data[offsetAt:], uint64(s.Offset))
	SortByName(s.Marks)
	for _, m := range s.Marks {
		data = appendEntry(data, m.Source, m.Sequence, m.Updated)
	}
	le.PutUint32(data, frame.Checksum(data[versionAt:]))
	return data
}

// Decode returns the table in a stored snapshot. The only error is ErrSnapshot.
func Decode(data []byte) (*Table, error) {
	if len(data) < marksAt || le.Uint32(data) != frame.Checksum(data[versionAt:]) ||
		data[versionAt] != snapshotVersion || data[incompleteAt] > 1 {
		return nil, ErrSnapshot
	}
	t := &Table{Offset: int64(le.Uint64(data[offsetAt:])), Incomplete: data[incompleteAt] == 1}
	for rest := data[marksAt:]; len(rest) > 0; {
		e, after, ok := cutEntry(rest)
		if !ok || e.a < 0 || e.b < 0 {
			return nil, ErrSnapshot
		}
		t.set(e.name, e.a, e.b)
		rest = after
	}
	return t, nil
}
