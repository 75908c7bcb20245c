package segment

import (
	"errors"

	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/scan"
)

// CopyBytes is how much is copied at a time.
const CopyBytes = 4 << 20

// Load opens a segment, scanning only what its index does not cover, and makes sure that all of
// it is on the disk. tornBytes is the length of the tail that is not part of it, and is left to Trim.
func (f *Folder) Load(base int64, b scan.Bounds) (s *Segment, tornBytes int64, err error) {
	s = f.New(base)
	size, err := f.disk.Size(s.path)
	if err != nil {
		return nil, 0, err
	}
	unproven, err := s.resume(size, b)
	if errors.Is(err, index.ErrMismatch) {
		s = s.unindexed()
		unproven, err = s.scan(s.path, size, b)
	}
	if err != nil {
		return nil, 0, err
	}
	if b.Limit != scan.Unknown {
		s.Seal()
	}
	return s, size - s.Size(), s.rewrite(unproven)
}

// resume loads the index and scans on from its end. Damage is believed only from a whole scan:
// the index may be what is wrong, or the files may have been put right since it was written.
func (s *Segment) resume(size int64, b scan.Bounds) (unproven int64, err error) {
	if s.index, err = index.Load(s.indexFile()); err != nil {
		return 0, err
	}
	last, sealed := s.index.Last(), b.Limit != scan.Unknown
	if last.End > size || last.SoFar.Flags&index.Gap != 0 || sealed && last.Next > b.Limit {
		return 0, index.ErrMismatch
	}
	if !sealed && last.End > 0 { // A tail is about to be judged, and maybe cut, on this entry's word.
		if _, err := s.headers(last); err != nil {
			return 0, err
		}
	}
	unproven, err = s.scan(s.path, size, b)
	if err == nil && last.End > 0 && s.Summary().Flags&index.Gap != 0 {
		err = index.ErrMismatch
	}
	return unproven, err
}

func (s *Segment) unindexed() *Segment {
	return s.with(index.New(s.indexFile(), true))
}

// scan indexes the first size bytes of the file at path, from where the index ends. It returns
// the position from which nothing proves that they were synced.
func (s *Segment) scan(path string, size int64, b scan.Bounds) (unproven int64, err error) {
	file := scan.File{Size: size, ReadAt: func(buf []byte, position int64) error {
		return s.folder.disk.ReadAt(path, buf, position)
	}}
	unproven = s.Size()
	err = scan.Walk(file, s.Size(), s.Next(), b, func(p scan.Piece) error {
		if p.Next <= b.Synced {
			unproven = p.End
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
	return unproven, err
}

// Rescan returns a segment of the same offsets, indexed afresh from the .log file.
// Nothing may be appended meanwhile.
func (s *Segment) Rescan() (*Segment, error) {
	s.folder.disk.Forget(s.path)
	s.folder.disk.Forget(s.indexFile().Path)
	size, err := s.folder.disk.Size(s.path)
	if err != nil {
		return nil, err
	}
	return s.scanAnew(s.path, min(size, s.Size()))
}

func (s *Segment) scanAnew(path string, size int64) (*Segment, error) {
	fresh := s.unindexed()
	if _, err := fresh.scan(path, size, scan.Sealed(s.Next())); err != nil {
		return nil, err
	}
	fresh.Seal()
	return fresh, nil
}

// StaleIndex reports whether the segment needs a Trim before an Append.
func (s *Segment) StaleIndex() bool { return s.index.Stale() }

// rewrite writes and syncs again the bytes from start on. That they can be read does not mean that
// they are on the disk: after a failed fsync the kernel keeps the pages but counts them clean.
func (s *Segment) rewrite(start int64) error {
	for position := start; position < s.Size(); position += CopyBytes {
		if err := s.copyTo(s.path, position, position, min(CopyBytes, s.Size()-position)); err != nil {
			return err
		}
	}
	return nil
}

// copyTo durably copies size bytes of the segment at from to the position to of the file at path.
func (s *Segment) copyTo(path string, to, from, size int64) error {
	buf := make([]byte, size)
	if err := s.folder.disk.ReadAt(s.path, buf, from); err != nil {
		return index.AsMismatch(err)
	}
	return s.folder.disk.WriteAt(path, buf, to)
}
