package index

import (
	"errors"
	"io"
	"io/fs"
	"sync"
)

// blockEntries is the number of entries that are read from the file at a time.
const blockEntries = 64

// Reader reads the entries that an index had when the Reader was created. It is not safe for concurrent
// use.
type Reader struct {
	index *Index
	entryList
	first, count int // block caches count stored entries, starting with entry number first.
	block        [blockEntries * EntryBytes]byte
}

var readers = sync.Pool{New: func() any { return new(Reader) }}

// Reader returns a Reader for the current entries of x. The caller must close it.
func (x *Index) Reader() *Reader {
	r := readers.Get().(*Reader)
	x.mu.Lock()
	defer x.mu.Unlock()
	r.index, r.entryList, r.count = x, x.entryList, 0
	return r
}

// Close returns r to a pool. It must not be used afterwards.
func (r *Reader) Close() {
	r.index, r.pending = nil, nil
	readers.Put(r)
}

// Len is the number of entries.
func (r *Reader) Len() int {
	if r.growing {
		return r.stored + len(r.pending) + 1
	}
	return r.stored + len(r.pending)
}

// At returns entry i, where 0 <= i < Len.
func (r *Reader) At(i int) (e Entry, err error) {
	switch {
	case i >= r.stored+len(r.pending):
		return r.last, nil
	case i >= r.stored:
		return r.pending[i-r.stored], nil
	case i < r.first || i >= r.first+r.count:
		if err := r.loadAround(i); err != nil {
			return e, err
		}
	}
	if !e.decode(r.block[(i-r.first)*EntryBytes:], &r.index.file, i) {
		return e, ErrMismatch
	}
	return e, nil
}

func (r *Reader) loadAround(i int) error {
	r.first, r.count = max(0, i-blockEntries/2), 0
	f, count := &r.index.file, min(blockEntries, r.stored-r.first)
	if err := f.Disk.ReadAt(f.Path, r.block[:count*EntryBytes], int64(r.first)*EntryBytes); err != nil {
		return AsMismatch(err)
	}
	r.count = count
	return nil
}

// AsMismatch turns the error of reading from a short or missing file into ErrMismatch.
func AsMismatch(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		return ErrMismatch
	}
	return err
}

// Search does a binary search, and returns the first i in [lo, hi) whose entry satisfies ok, or hi if
// none does. If ok is true for an entry, it must be true for all later ones.
func (r *Reader) Search(lo, hi int, ok func(Entry) bool) (int, error) {
	for lo < hi {
		mid := lo + (hi-lo)/2
		e, err := r.At(mid)
		if err != nil {
			return 0, err
		}
		if ok(e) {
			hi = mid
		} else {
			lo = mid + 1
		}
	}
	return lo, nil
}

// Find returns the number of the entry that holds offset, or Len if offset is past the last entry.
func (r *Reader) Find(offset int64) (int, error) {
	past := func(e Entry) bool { return e.Next > offset }
	n := r.Len()
	if offset >= r.last.Next {
		return n, nil
	}
	if r.stored < n {
		if e, _ := r.At(r.stored); e.Base <= offset { // This entry is in memory, so At cannot fail.
			return r.Search(r.stored, n, past)
		}
	}
	// Records usually have similar sizes, so interpolating the offset gives a good guess. The entry is
	// then usually in the block around the guess, which takes one read.
	base := r.index.file.Base
	guess := int(float64(n) * float64(offset-base) / float64(r.last.Next-base))
	lo, hi := max(0, guess-blockEntries/2+1), min(n, guess+blockEntries/2-1)
	i, err := r.Search(lo, hi, past)
	switch {
	case err != nil:
		return 0, err
	case i == lo:
		return r.Search(0, lo, past)
	case i == hi:
		return r.Search(hi, n, past)
	}
	return i, nil
}
