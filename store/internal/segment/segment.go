// Package segment is one .log file with its index.
//
// A Segment only ever grows, and shows only synced batches. Whatever else changes one (a cut, a
// rescan, a repair) returns a new Segment, and the owner sees to it that the old one is out of
// use before the files change. One goroutine may append while another flushes and any number
// read. A method that returns index.ErrMismatch is to be tried again on the result of Rescan.
package segment

import (
	"bufio"
	"io"
	"sync"

	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// Segment is the batches from one base offset on.
type Segment struct {
	folder *Folder
	path   string
	base   int64
	index  *index.Index
	gaps   []Gap
}

// Gap is a stretch of offsets that cannot be read.
type Gap struct {
	index.Entry
	Cause error
}

// Folder is a partition's folder.
type Folder struct {
	disk *disk.Disk
	dir  string
	seed uint32
}

// NewFolder returns the folder at dir. An index that was written for another owner is not valid in it.
func NewFolder(d *disk.Disk, dir, owner string) *Folder {
	return &Folder{disk: d, dir: dir, seed: frame.Checksum([]byte(owner))}
}

// New returns an empty segment. It does not touch the disk, where there must be no index for it.
func (f *Folder) New(base int64) *Segment {
	s := &Segment{folder: f, base: base, path: Path(f.dir, base, LogSuffix)}
	s.index = index.New(s.indexFile(), false)
	return s
}

// with returns a segment on the same files under another index.
func (s *Segment) with(x *index.Index) *Segment {
	return &Segment{folder: s.folder, path: s.path, base: s.base, index: x}
}

func (s *Segment) indexFile() index.File {
	return index.File{Disk: s.folder.disk, Path: Path(s.folder.dir, s.base, IndexSuffix), Base: s.base, Seed: s.folder.seed}
}

// Path is the path of the .log file.
func (s *Segment) Path() string { return s.path }

// Base is the first offset.
func (s *Segment) Base() int64 { return s.base }

// Next is the offset after the last, gaps included.
func (s *Segment) Next() int64 { return s.index.Last().Next }

// Size is the length in bytes.
func (s *Segment) Size() int64 { return s.index.Last().End }

// Summary describes the intact batches.
func (s *Segment) Summary() index.Summary { return s.index.Last().SoFar }

// Gaps returns the known damage in order. The caller must not change it.
func (s *Segment) Gaps() []Gap { return s.gaps }

// EndsInGap reports whether the last stretch is damage, after which nothing may be appended:
// a scan could take the new bytes for the rest of a short batch.
func (s *Segment) EndsInGap() bool { return s.index.Last().Flags&index.Gap != 0 }

// gatherBytes is the size up to which batches are copied together to share a write.
const gatherBytes = 64 << 10

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, gatherBytes) }}

// Append writes and syncs stamped batches. After a failure, call Trim before the next Append.
func (s *Segment) Append(batches []frame.Frame) error {
	err := s.folder.disk.Update(s.path, vfs.ReadWrite, func(f vfs.File) error {
		w := writers.Get().(*bufio.Writer)
		defer writers.Put(w)
		w.Reset(io.NewOffsetWriter(f, s.Size()))
		for _, b := range batches {
			_, _ = w.Write(b) // The first error sticks, and Flush returns it.
		}
		return w.Flush()
	})
	if err == nil {
		s.index.Add(batches...)
	}
	return err
}

// Seal notes that nothing more will be appended.
func (s *Segment) Seal() { s.index.Seal() }

// FlushIndex stores the index entries that are only in memory.
func (s *Segment) FlushIndex() error { return s.index.Flush() }

// Trim durably drops from the files whatever is not part of the segment. The index goes first,
// so that it never describes bytes which are gone.
func (s *Segment) Trim() error {
	if err := s.index.Trim(); err != nil {
		return err
	}
	return s.folder.disk.Truncate(s.path, s.Size())
}

// Remove deletes the files. The caller syncs the folder.
func (s *Segment) Remove() error {
	if err := s.folder.disk.Remove(s.indexFile().Path); err != nil {
		return err
	}
	return s.folder.disk.Remove(s.path)
}
