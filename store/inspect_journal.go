package store

import (
	"errors"
	"io/fs"
	"math"
	"path/filepath"
	"syscall"

	"github.com/millrace-mq/millrace/store/internal/journal"
	"github.com/millrace-mq/millrace/store/internal/scan"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// readJournal reads the journal of a data folder, if it has one.
func (in *inspection) readJournal(dataFolder string) error {
	dir := filepath.Join(dataFolder, journal.FolderName)
	listing, err := in.fs.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	in.journal, err = journal.Read(dir, listing, func(path string) ([]byte, error) {
		data, err := in.readFileStart(path, math.MaxInt64)
		if errors.Is(err, fs.ErrNotExist) { // A running broker has just deleted the file.
			return nil, nil
		}
		return data, err
	})
	return err
}

// inspectSegmentOf inspects segment i of the log in dir as it will be after the journal's replay.
func (in *inspection) inspectSegmentOf(dir string, files logLayout, i int) error {
	base, bounds := files.bases[i], files.segmentBounds(i)
	path := segment.Path(dir, base, segment.LogSuffix)
	if i < len(files.bases)-1 {
		return in.inspectSegment(path, base, bounds, nil)
	}
	absolute, err := filepath.Abs(dir) // dir may be ".", which is not the folder's name.
	if err != nil {
		return err
	}
	entries, err := files.entriesToReplay(in.journal.Entries[filepath.Base(absolute)], "", func(base int64) (size int64, err error) {
		err = in.withFile(segment.Path(dir, base, segment.LogSuffix), func(f scan.File) error { size = f.Size; return nil })
		return size, err
	})
	if err != nil {
		return err
	}
	if len(entries) > 0 && files.hasCheckpoint {
		bounds.Synced = max(bounds.Synced, entries[len(entries)-1].Next)
	}
	if len(entries) > 0 && entries[0].Segment != base { // Their segment file is missing.
		entries = nil
	}
	return in.inspectSegment(path, base, bounds, extentsOf(entries))
}

// withExtents returns f as it would be with the extents written to it.
func withExtents(f scan.File, extents []segment.Extent) scan.File {
	if len(extents) == 0 {
		return f
	}
	return scan.File{Size: max(f.Size, extents[len(extents)-1].End()), ReadAt: func(buf []byte, position int64) error {
		inFile := min(int64(len(buf)), max(0, f.Size-position))
		if clear(buf[inFile:]); inFile > 0 {
			if err := f.ReadAt(buf[:inFile], position); err != nil {
				return err
			}
		}
		segment.CopyExtents(buf, position, extents)
		return nil
	}}
}
