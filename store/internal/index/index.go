// Package index implements a segment's sparse index. It divides the segment into chunks, which are runs
// of consecutive batches of about 16 KiB, and keeps one entry for each chunk.
//
// The entries cover the whole segment and describe only fsynced bytes. New entries stay in memory until
// Flush. The others are read from the file when needed, and each has its own checksum.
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

// ChunkBytes is the size at which a chunk is complete. A batch of this size or more gets a chunk of its
// own, and every batch starts within ChunkBytes of the start of its chunk.
const ChunkBytes = 16 << 10

// ErrMismatch means that the index is invalid or does not match the .log file. Scanning the .log file
// shows which of the two is wrong.
var ErrMismatch = errors.New("the segment and its index disagree")

// File identifies an index file and the segment that it belongs to.
type File struct {
	Disk *disk.Disk
	Path string
	Base int64  // Base is the segment's first offset.
	Seed uint32 // Seed is mixed into the checksums, and differs between partitions.
}

// Index is one segment's index. One goroutine may call Add while another calls Flush and any number
// read.
type Index struct {
	file File

	mu sync.Mutex // mu guards the fields below. It is never held during I/O.
	entryList
	stale bool // stale is true if the file may have outdated bytes after the stored entries.
}

// entryList lists an index's entries: first those in the file, then the complete ones in memory, and
// then the one that is still growing. A copy of it stays valid while entries are added to the original.
type entryList struct {
	stored  int     // stored is the number of entries in the file.
	pending []Entry // pending holds the complete entries that are not in the file yet.
	last    Entry   // last is the newest entry, or an empty entry if there is none.
	growing bool    // growing is true if last is incomplete, and so is neither stored nor pending.
}

// New returns an empty index. Set stale if an outdated file may exist. The first Flush or Trim then
// empties that file.
func New(f File, stale bool) *Index {
	none := Entry{Base: f.Base, Next: f.Base, Times: noTimes, Cumulative: Summary{Times: noTimes, Epoch: NoEpoch}}
	return &Index{file: f, entryList: entryList{last: none}, stale: stale}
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

// Prefix returns a replacement for x that has only its first n entries. The result is stale, because
// the file keeps the later entries until Trim or Flush.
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

// Last returns the last entry, or an empty entry if the index has none.
func (x *Index) Last() Entry {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.last
}

// Size returns the byte position at which the last entry ends. It is cheaper than Last.
func (x *Index) Size() int64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.last.End
}

// Add indexes the segment's next batches. It reads only their headers.
func (x *Index) Add(batches ...frame.Frame) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, f := range batches {
		if !x.growing || f.Size() >= ChunkBytes {
			x.completeLastChunk()
			x.last, x.growing = x.last.nextEmptyEntry(), true
		}
		x.last.addBatch(f)
		if x.last.End-x.last.Position >= ChunkBytes {
			x.completeLastChunk()
		}
	}
}

// AddGap adds an entry for a damaged range, which runs from the end of the index up to the offset next
// and the byte position end.
func (x *Index) AddGap(next, end int64) Entry {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.completeLastChunk()
	e := x.last.nextEmptyEntry()
	e.Next, e.End, e.Flags = next, end, Gap
	e.Cumulative.Flags |= Gap
	x.last, x.pending = e, append(x.pending, e)
	return e
}

// Seal marks the index's last entry as complete although its part of the segment is not full, so
// that Flush stores it.
func (x *Index) Seal() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.completeLastChunk()
}

func (x *Index) completeLastChunk() {
	if x.growing {
		x.pending, x.growing = append(x.pending, x.last), false
	}
}

// HasStaleEntries reports whether the file may contain outdated entries. If so, call Trim before
// changing the segment.
func (x *Index) HasStaleEntries() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.stale
}

// Trim durably removes outdated entries from the end of the file.
func (x *Index) Trim() error { return x.trimAndWritePending(0) }

// Flush durably stores the complete entries. After a failure they stay in memory.
func (x *Index) Flush() error {
	x.mu.Lock()
	n := len(x.pending)
	x.mu.Unlock()
	return x.trimAndWritePending(n)
}

// trimAndWritePending removes outdated entries from the file, and then appends the first n pending
// entries to it.
func (x *Index) trimAndWritePending(n int) error {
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
	err := x.file.Disk.UpdateAndSync(x.file.Path, vfs.Create, func(f vfs.File) error {
		if stale {
			if err := f.Truncate(position); err != nil {
				return err
			}
		}
		_, err := f.WriteAt(buf, position)
		return err
	})
	if err == nil && stored == 0 { // The file may have just been created, so its name must be synced too.
		err = x.file.Disk.SyncDir(filepath.Dir(x.file.Path))
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	if x.stale = err != nil; err == nil {
		x.stored, x.pending = stored+n, append([]Entry(nil), x.pending[n:]...)
	}
	return err
}
