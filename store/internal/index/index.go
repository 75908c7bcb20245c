// Package index is a segment's sparse index: one entry for each stretch of batches.
//
// Entries cover the segment without holes and describe synced bytes only. The newest stay in
// memory until Flush; the rest are read from the file when needed, each under its own checksum.
package index

import (
	"errors"
	"path/filepath"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// StretchBytes is the size at which a stretch ends. A batch that large is a stretch by itself,
// and every batch starts within this many bytes of its stretch's start.
const StretchBytes = 16 << 10

// ErrMismatch means that a segment's files are not what its index says; a scan tells which is wrong.
var ErrMismatch = errors.New("the segment and its index disagree")

// File says where an index is stored and whose it is.
type File struct {
	Disk *disk.Disk
	Path string
	Base int64  // the segment's first offset
	Seed uint32 // differs between partitions
}

// Index is one segment's index. One goroutine may add while another flushes and any number read.
type Index struct {
	file File

	mu sync.Mutex // never held during I/O
	contents
	stale bool // the file may hold more than the stored entries
}

// contents is a list of entries in three parts. A copy stays valid while the original grows.
type contents struct {
	stored  int     // how many are in the file
	pending []Entry // the complete ones after those
	last    Entry   // the last of all, or an empty one
	growing bool    // last is incomplete, and so in neither of the other parts
}

// New returns an empty index. If stale is set the file may exist, and the first Flush or Trim
// empties it.
func New(f File, stale bool) *Index {
	none := Entry{Base: f.Base, Next: f.Base, Times: noTimes, SoFar: Summary{Times: noTimes, Epoch: NoEpoch}}
	return &Index{file: f, contents: contents{last: none}, stale: stale}
}

// Load opens an index, reading only its last entry.
func Load(f File) (*Index, error) {
	size, err := f.Disk.Size(f.Path)
	if err != nil {
		return nil, err
	}
	x := New(f, size%EntryBytes != 0)
	if x.stored = int(size / EntryBytes); x.stored > 0 {
		r := x.Reader()
		defer r.Close()
		x.last, err = r.At(x.stored - 1)
	}
	return x, err
}

// Prefix returns a stale index with the first n of x's entries, to take the place of x.
func (x *Index) Prefix(n int) (*Index, error) {
	p := New(x.file, true)
	if n == 0 {
		return p, nil
	}
	r := x.Reader()
	defer r.Close()
	p.stored = min(n, r.stored)
	p.pending = slices.Clone(r.pending[:n-p.stored])
	var err error
	p.last, err = r.At(n - 1)
	return p, err
}

// Last returns the last entry, which is an empty one if there is none.
func (x *Index) Last() Entry {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.last
}

// Add notes the segment's next batches, of which it needs only the headers.
func (x *Index) Add(batches ...frame.Frame) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, f := range batches {
		if !x.growing || f.Size() >= StretchBytes {
			x.complete()
			x.last, x.growing = x.last.successor(), true
		}
		x.last.addBatch(f)
		if x.last.End-x.last.Position >= StretchBytes {
			x.complete()
		}
	}
}

// AddGap notes that nothing is readable up to the offset next and the byte end.
func (x *Index) AddGap(next, end int64) Entry {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.complete()
	e := x.last.successor()
	e.Next, e.End, e.Flags = next, end, Gap
	e.SoFar.Flags |= Gap
	x.last, x.pending = e, append(x.pending, e)
	return e
}

// Seal completes the last stretch, so that Flush stores it.
func (x *Index) Seal() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.complete()
}

func (x *Index) complete() {
	if x.growing {
		x.pending, x.growing = append(x.pending, x.last), false
	}
}

// Stale reports whether the file needs a Trim before the segment may change.
func (x *Index) Stale() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.stale
}

// Trim durably drops from the file whatever is not part of the index.
func (x *Index) Trim() error { return x.store(0) }

// Flush durably stores the complete entries. After a failure they stay in memory.
func (x *Index) Flush() error {
	x.mu.Lock()
	n := len(x.pending)
	x.mu.Unlock()
	return x.store(n)
}

// store trims the file and moves n pending entries into it.
func (x *Index) store(n int) error {
	x.mu.Lock()
	stored, entries, stale := x.stored, x.pending[:n], x.stale
	x.mu.Unlock()
	if n == 0 && !stale {
		return nil
	}
	buf := make([]byte, n*EntryBytes)
	for i := range entries {
		entries[i].encode(buf[i*EntryBytes:], &x.file, stored+i)
	}
	position := int64(stored) * EntryBytes
	err := x.file.Disk.Update(x.file.Path, vfs.Create, func(f vfs.File) error {
		if stale {
			if err := f.Truncate(position); err != nil {
				return err
			}
		}
		_, err := f.WriteAt(buf, position)
		return err
	})
	if err == nil && stored == 0 { // The file may be new.
		err = x.file.Disk.SyncDir(filepath.Dir(x.file.Path))
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	if x.stale = err != nil; err == nil {
		x.stored, x.pending = stored+n, append([]Entry(nil), x.pending[n:]...)
	}
	return err
}
