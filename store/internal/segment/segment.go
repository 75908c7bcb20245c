// Package segment implements one segment of a log: a .log file and its index.
//
// A Segment only grows, and exposes only fsynced batches. A truncation, a rescan or a repair returns a
// new Segment, and the caller must stop using the old one before the files change. One goroutine may
// append while another flushes the index and any number read. If a method returns index.ErrMismatch,
// call Rescan and retry on its result.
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

// Segment is a .log file and its index. It holds consecutive batches, starting at its base offset.
type Segment struct {
	folder *Folder
	path   string
	base   int64
	index  *index.Index
	gaps   []Gap
	tail   tail
}

// Gap is a range of offsets that cannot be read because their bytes are damaged or missing.
type Gap struct {
	index.Entry
	Cause error
}

// Folder is a partition's folder. It creates and loads the segments in it.
type Folder struct {
	disk  *disk.Disk
	codec *frame.CachingCodec
	dir   string
	seed  uint32
}

// NewFolder returns the folder at dir. partition identifies the partition and is mixed into index
// checksums, so that an index copied from another partition is rejected.
func NewFolder(d *disk.Disk, codec *frame.CachingCodec, dir, partition string) *Folder {
	return &Folder{disk: d, codec: codec, dir: dir, seed: frame.Checksum([]byte(partition))}
}

// New returns an empty segment without doing any I/O. No index file may exist for this base offset.
func (f *Folder) New(base int64) *Segment {
	s := &Segment{folder: f, base: base, path: Path(f.dir, base, LogSuffix)}
	s.index = index.New(s.indexFile(), false)
	return s
}

// withIndex returns a Segment for the same files that uses the index x.
func (s *Segment) withIndex(x *index.Index) *Segment {
	return &Segment{folder: s.folder, path: s.path, base: s.base, index: x}
}

func (s *Segment) indexFile() index.File {
	return index.File{Disk: s.folder.disk, Path: Path(s.folder.dir, s.base, IndexSuffix), Base: s.base, Seed: s.folder.seed}
}

// Path is the path of the .log file.
func (s *Segment) Path() string { return s.path }

// Base is the offset of the segment's first record.
func (s *Segment) Base() int64 { return s.base }

// Next is the offset after the segment's last record, whether or not that record is damaged.
func (s *Segment) Next() int64 { return s.index.Last().Next }

// Size is the length of the segment's .log file in bytes, once that has the tail.
func (s *Segment) Size() int64 { return s.index.Size() }

// Summary returns what the index knows about all of the segment's intact batches together.
func (s *Segment) Summary() index.Summary { return s.index.Last().Cumulative }

// Gaps returns the known damage in order. The caller must not change it.
func (s *Segment) Gaps() []Gap { return s.gaps }

// EndsInGap reports whether the segment ends in damage. Nothing may be appended to such a segment,
// because a later scan could mistake the new bytes for the rest of a truncated batch.
func (s *Segment) EndsInGap() bool { return s.index.Last().Flags&index.Gap != 0 }

// AppendState returns what decides whether more batches fit in the segment. It reads the index only once.
func (s *Segment) AppendState() (size int64, empty, endsInGap bool) {
	last := s.index.Last()
	return last.End, last.Next == s.base, last.Flags&index.Gap != 0
}

// writeBufferBytes is the size of the buffer that combines small batches into one write.
const writeBufferBytes = 64 << 10

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeBufferBytes) }}

// Append writes and fsyncs the tail, and batches that already have their offsets. After a failure, call
// Trim before the next Append of batches.
func (s *Segment) Append(batches []frame.Frame) error {
	err := s.folder.disk.UpdateAndSync(s.path, vfs.ReadWrite, func(f vfs.File) error {
		w := writers.Get().(*bufio.Writer)
		defer writers.Put(w)
		w.Reset(io.NewOffsetWriter(f, s.fileSize()))
		for _, e := range s.Tail() {
			_, _ = w.Write(e.Data)
		}
		for _, b := range batches {
			_, _ = w.Write(b) // bufio.Writer keeps the first error, and Flush returns it.
		}
		return w.Flush()
	})
	if err == nil {
		s.tail.empty()
		s.index.Add(batches...)
	}
	return err
}

// Seal completes the last index entry. Call it when nothing more will be appended.
func (s *Segment) Seal() { s.index.Seal() }

// FlushIndex stores the index entries that are only in memory.
func (s *Segment) FlushIndex() error { return s.index.Flush() }

// Trim durably truncates the files to what the Segment contains. It truncates the index first, so that
// the index never describes bytes that are gone. The tail stays in memory.
func (s *Segment) Trim() error {
	if err := s.index.Trim(); err != nil {
		return err
	}
	return s.folder.disk.Truncate(s.path, s.fileSize())
}

// renameFrom makes the file at path the segment's .log file. It first empties the index file, which
// describes the previous one. The caller must sync the folder.
func (s *Segment) renameFrom(path string) error {
	if err := s.index.Trim(); err != nil {
		return err
	}
	return s.folder.disk.Rename(path, s.path)
}

// RemoveFiles deletes the files. The caller must sync the folder.
func (s *Segment) RemoveFiles() error {
	if err := s.folder.disk.Remove(s.indexFile().Path); err != nil {
		return err
	}
	return s.folder.disk.Remove(s.path)
}
