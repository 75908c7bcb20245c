package segment

import (
	"errors"

	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/scan"
)

// CopyBytes is the most that one step of copying a segment reads and writes.
const CopyBytes = 4 << 20

// Load opens a segment and makes sure that all of it is on the disk. It scans only the bytes that the
// index does not cover. tornBytes is the length of the torn tail, which stays in the file until Trim is
// called.
func (f *Folder) Load(base int64, b scan.KnownOffsets) (s *Segment, tornBytes int64, err error) {
	s = f.New(base)
	size, err := f.disk.Size(s.path)
	if err != nil {
		return nil, 0, err
	}
	unsyncedFrom, err := s.loadIndexAndScanTail(size, b)
	if errors.Is(err, index.ErrMismatch) {
		s = s.withEmptyIndex()
		unsyncedFrom, err = s.scanIntoIndex(s.path, size, b)
	}
	if err != nil {
		return nil, 0, err
	}
	if b.Limit != scan.Unknown {
		s.Seal()
	}
	return s, size - s.Size(), s.rewriteAndSyncFrom(unsyncedFrom)
}

// loadIndexAndScanTail loads the index and scans the bytes after its last entry. If an existing index
// is involved in any sign of damage, it returns index.ErrMismatch so that the caller scans the whole
// file. The index itself may be wrong, or the .log file may have been restored since the index was
// written.
func (s *Segment) loadIndexAndScanTail(size int64, b scan.KnownOffsets) (unsyncedFrom int64, err error) {
	if s.index, err = index.Load(s.indexFile()); err != nil {
		return 0, err
	}
	last, sealed := s.index.Last(), b.Limit != scan.Unknown
	if last.End > size || last.Cumulative.Flags&index.Gap != 0 || sealed && last.Next > b.Limit {
		return 0, index.ErrMismatch
	}
	// The bytes after this entry may be truncated as a torn tail, so first check the entry against the
	// .log file.
	if !sealed && last.End > 0 {
		if _, err := s.batchHeadersIn(last); err != nil {
			return 0, err
		}
	}
	unsyncedFrom, err = s.scanIntoIndex(s.path, size, b)
	if err == nil && last.End > 0 && s.Summary().Flags&index.Gap != 0 {
		err = index.ErrMismatch
	}
	return unsyncedFrom, err
}

func (s *Segment) withEmptyIndex() *Segment {
	return s.withIndex(index.New(s.indexFile(), true))
}

// scanIntoIndex indexes the file at path, from where the index ends up to the position size. It
// returns the position from which the bytes are not known to have been fsynced.
func (s *Segment) scanIntoIndex(path string, size int64, b scan.KnownOffsets) (unsyncedFrom int64, err error) {
	file := scan.File{Size: size, ReadAt: func(buf []byte, position int64) error {
		return s.folder.disk.ReadAt(path, buf, position)
	}}
	unsyncedFrom = s.Size()
	err = scan.Walk(file, s.Size(), s.Next(), b, func(p scan.Piece) error {
		if p.Next <= b.Synced {
			unsyncedFrom = p.End
		}
		switch p.Kind {
		case scan.Batch:
			s.index.Add(p.Frame)
		case scan.Damage:
			if e := s.index.AddGap(p.Next, p.End); p.Next > p.Base {
				s.gaps = append(s.gaps, Gap{Entry: e, Cause: p.Cause})
			}
		case scan.Torn:
		}
		return nil
	})
	return unsyncedFrom, err
}

// Rescan returns a replacement for s that covers the same offsets, with an index rebuilt from the .log
// file. The caller must prevent appends while it runs.
func (s *Segment) Rescan() (*Segment, error) {
	s.folder.disk.CloseCached(s.path)
	s.folder.disk.CloseCached(s.indexFile().Path)
	size, err := s.folder.disk.Size(s.path)
	if err != nil {
		return nil, err
	}
	return s.scanWithNewIndex(s.path, min(size, s.Size()))
}

func (s *Segment) scanWithNewIndex(path string, size int64) (*Segment, error) {
	fresh := s.withEmptyIndex()
	if _, err := fresh.scanIntoIndex(path, size, scan.SealedAt(s.Next())); err != nil {
		return nil, err
	}
	fresh.Seal()
	return fresh, nil
}

// HasStaleIndex reports whether the index file may contain outdated entries. If so, call Trim before
// Append.
func (s *Segment) HasStaleIndex() bool { return s.index.HasStaleEntries() }

// rewriteAndSyncFrom writes and syncs the bytes from start on again. Being readable does not prove
// that they are on the disk, because after a failed fsync Linux keeps the pages in its cache and
// marks them clean.
func (s *Segment) rewriteAndSyncFrom(start int64) error {
	for position := start; position < s.Size(); position += CopyBytes {
		if err := s.copyTo(s.path, position, position, min(CopyBytes, s.Size()-position)); err != nil {
			return err
		}
	}
	return nil
}

// copyTo reads size bytes at sourcePosition in the segment, and durably writes them at destPosition
// in the file at destPath.
func (s *Segment) copyTo(destPath string, destPosition, sourcePosition, size int64) error {
	buf := make([]byte, size)
	if err := s.folder.disk.ReadAt(s.path, buf, sourcePosition); err != nil {
		return index.AsMismatch(err)
	}
	return s.folder.disk.WriteAt(destPath, buf, destPosition)
}
