// Package keyindex maps the keys of a log's committed records to the offset of each key's latest record.
//
// An index is a list of runs, which are files that cover consecutive ranges of offsets, followed by a
// table in memory for the newest offsets. It names records only by their offsets, so it stays valid while
// segments are rewritten and joined. It can always be built again from the log. docs/internals/storage.md has the
// layout of a run.
package keyindex

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// Suffix ends the name of a run's file, which segment.RangePath makes.
const Suffix = ".keys"

// A table is full at maxTableKeys. While all tables together hold more than maxSharedKeys, it is full at
// minTableKeys. A key takes about 50 bytes.
const (
	minTableKeys  = 256
	maxTableKeys  = 100_000
	maxSharedKeys = 500_000
)

// Folder is the place of one log's runs.
type Folder struct {
	Disk      *disk.Disk
	Dir       string
	Partition string        // Partition is mixed into the checksums.
	TableKeys *atomic.Int64 // TableKeys counts the keys in the tables of all indexes that share memory.
	// CheckRoom is called before a run of about this size is written. Its error prevents that.
	CheckRoom func(bytes int64) error
}

func (f *Folder) runAt(span Span) *Run {
	return &Run{
		Span: span, disk: f.Disk, path: segment.RangePath(f.Dir, span.First, span.Next, Suffix),
		seed: frame.Checksum(fmt.Appendf(nil, "%s/%d/%d", f.Partition, span.First, span.Next)),
	}
}

// Index is the key index of one log. Calls that change it must not run at the same time as any other.
type Index struct {
	folder *Folder
	runs   []*Run // runs is in order of offsets. Its elements are never overwritten.
	table  map[Hash]record
	span   Span // span holds the offsets that the table covers.
	hidden Span // hidden includes those of them that are damaged.
}

// Load returns the index of a log that holds the given offsets. It uses the longest chain of valid runs
// that it finds from the log's start on, and deletes the other runs.
func (f *Folder) Load(log Span) (*Index, error) {
	entries, err := f.Disk.List(f.Dir)
	if err != nil {
		return nil, err
	}
	var found []*Run
	for _, e := range entries {
		if first, next, ok := segment.ParseRangeName(e.Name, Suffix); ok {
			found = append(found, f.runAt(Span{first, next}))
		}
	}
	slices.SortFunc(found, func(a, b *Run) int { return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Next, a.Next)) })
	x, end := &Index{folder: f}, log.First
	for _, r := range found {
		var err error = &CorruptError{r}
		if (r.First == end || r.First < end && len(x.runs) == 0) && end < r.Next && r.Next <= log.Next {
			err = r.readHeader()
		}
		if err == nil {
			x.runs, end = append(x.runs, r), r.Next
		} else if _, unusable := errors.AsType[*CorruptError](err); !unusable {
			return nil, err
		} else if err := r.Remove(); err != nil {
			return nil, err
		}
	}
	x.ResetTable(end)
	return x, nil
}

// ReachesPast reports whether name is that of a run with offsets from the given one on.
func ReachesPast(name string, offset int64) bool {
	_, next, ok := segment.ParseRangeName(name, Suffix)
	return ok && next > offset
}

// RemoveFrom deletes the files of the runs that reach past offset. No Index may be using them. The caller
// must sync the folder.
func (f *Folder) RemoveFrom(offset int64) error {
	entries, err := f.Disk.List(f.Dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if ReachesPast(e.Name, offset) {
			if err := f.Disk.Remove(filepath.Join(f.Dir, e.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Runs returns the runs in order. The result stays valid when the index changes.
func (x *Index) Runs() []*Run { return slices.Clip(x.runs) }

// Table returns the offsets that are indexed only in memory. Their end is the end of the index.
func (x *Index) Table() Span { return x.span }

// ResetTable frees the table, and starts an empty one at offset, which must be where the runs end.
func (x *Index) ResetTable(offset int64) {
	x.folder.TableKeys.Add(-int64(len(x.table)))
	x.table, x.span, x.hidden = nil, Span{offset, offset}, Span{}
}

// Add indexes a record that is not below the end of the index.
func (x *Index) Add(h Hash, offset int64, tombstone bool) {
	if x.table == nil {
		x.table = map[Hash]record{}
	}
	r, keys := record(offset<<1), len(x.table)
	if tombstone {
		r++
	}
	if x.table[h], x.span.Next = r, offset+1; len(x.table) > keys {
		x.folder.TableKeys.Add(1)
	}
}

// Advance moves the end of the index to next, past offsets that have no record with a key.
func (x *Index) Advance(next int64) { x.span.Next = next }

// AdvancePastDamage moves the end of the index to next, past offsets that cannot be read.
func (x *Index) AdvancePastDamage(next int64) {
	x.hidden, x.span.Next = x.hidden.union(Span{x.span.Next, next}), next
}

// TableIsFull reports whether it is time for Flush.
func (x *Index) TableIsFull() bool {
	return len(x.table) >= maxTableKeys || len(x.table) >= minTableKeys && x.folder.TableKeys.Load() > maxSharedKeys
}

// Flush turns the table into a run, unless it covers no offset.
func (x *Index) Flush() error {
	if x.span.First == x.span.Next {
		return nil
	}
	entries := make([]entry, 0, len(x.table))
	for h, r := range x.table {
		entries = append(entries, entry{h, r})
	}
	slices.SortFunc(entries, func(a, b entry) int { return a.hash.compare(b.hash) })
	run, err := x.folder.writeRun(x.span, x.hidden, int64(len(entries)), func(add func(entry) error) (err error) {
		for i := 0; i < len(entries) && err == nil; i++ {
			err = add(entries[i])
		}
		return err
	})
	if err == nil {
		x.runs = append(x.runs, run)
		x.ResetTable(run.Next)
	}
	return err
}

// Replace puts the given runs, if any, in the place of consecutive old ones, and deletes the files of those.
func (x *Index) Replace(old []*Run, with ...*Run) (err error) {
	first := slices.Index(x.runs, old[0])
	x.runs = slices.Concat(x.runs[:first], with, x.runs[first+len(old):])
	for _, r := range old {
		err = errors.Join(err, r.Remove())
	}
	return err
}

// Found is the result of a lookup.
type Found struct {
	Offset int64 // Offset is that of the key's latest indexed record, or -1.
	// Hidden includes all offsets after Offset that were damaged when they were indexed.
	Hidden Span
	End    int64 // End is the end of the index.
}

// Find looks up the latest record of a key.
func (x *Index) Find(h Hash) (Found, error) {
	r, ok := x.table[h]
	found := Found{Offset: -1, Hidden: x.hidden, End: x.span.Next}
	f := finders.Get().(*finder)
	defer finders.Put(f)
	f.run = nil
	for i := len(x.runs) - 1; i >= 0 && !ok; i-- {
		var err error
		if r, ok, err = f.find(x.runs[i], h); err != nil {
			return found, err
		}
		found.Hidden = found.Hidden.union(x.runs[i].Hidden)
	}
	if ok {
		found.Offset = r.offset()
	}
	if found.Hidden.First = max(found.Hidden.First, found.Offset+1); found.Hidden.First >= found.Hidden.Next {
		found.Hidden = Span{}
	}
	return found, nil
}
