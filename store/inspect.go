package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/journal"
	"github.com/millrace-mq/millrace/store/internal/scan"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/sources"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// Finding describes a damaged or torn part of a segment file or of the journal, or a damaged base snapshot.
type Finding struct {
	File     string
	Position int64
	Bytes    int64 // Bytes is the length of the bad part. It is 0 if the batches are missing from the file.
	From, To int64 // The offsets [From, To) are lost. The range is empty if no record is lost.
	// TornTail is true for the remains of an unfinished write, which the broker truncates when it next
	// starts. Every other finding is damage.
	TornTail bool
	Cause    string
}

// Inspect verifies every byte of the segments at path, which is a data folder, a partition's folder or
// one .log file. It applies the same rules as recovery, but changes nothing and takes no lock. If visit
// is not nil, it is called with each intact batch, which is decompressed and valid only during the call.
// An error from visit ends the inspection. Batches that are still in the journal are reported at the
// positions that they will have in their segments.
func Inspect(path string, visit func(file string, position int64, b Batch) error) ([]Finding, error) {
	return InspectFS(vfs.OS, path, visit)
}

// InspectFS is Inspect on a given file system.
func InspectFS(fsys FS, path string, visit func(file string, position int64, b Batch) error) ([]Finding, error) {
	in := inspection{fs: fsys, visit: visit}
	err := in.inspectPath(filepath.Clean(path))
	return in.findings, err
}

// inspection holds the state of one Inspect call.
type inspection struct {
	fs       vfs.FS
	visit    func(file string, position int64, b Batch) error
	findings []Finding
	// journal is read after the checkpoints and before the segments. In that order, the files of a running
	// broker hold every batch that its checkpoints name.
	journal journal.Contents
}

func (in *inspection) inspectPath(inspectPath string) error {
	if _, err := in.fs.Size(inspectPath); err != nil {
		return err
	}
	entries, err := in.fs.List(inspectPath)
	has := func(name string) bool { return slices.Contains(entries, vfs.Entry{Name: name}) }
	switch {
	case err != nil && filepath.Ext(inspectPath) == segment.LogSuffix:
		return in.inspectFile(inspectPath)
	case errors.Is(err, fs.ErrPermission):
		return err
	case has(checkpoint.Name) || len(segment.BaseOffsets(entries)) > 0:
		return in.inspectPartitions(filepath.Join(inspectPath, ".."), inspectPath)
	case has(identityName) || len(partitionFolderNames(entries)) > 0:
		return in.inspectDataFolder(inspectPath, partitionFolderNames(entries))
	}
	return fmt.Errorf("%s is not a data folder, a partition's folder or a %s file", inspectPath, segment.LogSuffix)
}

func (in *inspection) inspectDataFolder(path string, partitions []string) error {
	identity, err := in.readFileStart(filepath.Join(path, identityName), maxIdentityBytes)
	if len(identity) > 0 {
		_, err = parseIdentity(identity)
	}
	if err != nil {
		return fmt.Errorf("data folder %s: %w", path, err)
	}
	for i, name := range partitions {
		partitions[i] = filepath.Join(path, name)
	}
	if err := in.inspectPartitions(path, partitions...); err != nil {
		return err
	}
	for _, f := range in.journal.Flaws {
		in.findings = append(in.findings, Finding{File: f.File, Position: f.Position, Bytes: f.Bytes, TornTail: f.Torn, Cause: "a block of the journal is not intact"})
	}
	return nil
}

// inspectFile inspects one segment file. If the file belongs to a log, the checkpoint and the other
// segments in its folder tell which offsets it should hold.
func (in *inspection) inspectFile(path string) error {
	if base, _, ok := segment.ParseName(filepath.Base(path)); ok {
		files, err := in.readLayout(filepath.Dir(path))
		if err != nil {
			return err
		}
		if i := slices.Index(files.bases, base); i >= 0 && !files.saved.Resetting {
			if err := in.readJournal(filepath.Join(filepath.Dir(path), "..")); err != nil {
				return err
			}
			return in.inspectSegmentOf(filepath.Dir(path), files, i)
		}
	}
	start, err := in.readFileStart(path, frame.HeaderBytes)
	if err != nil {
		return err
	}
	header, err := frame.ParseHeader(start)
	if err != nil {
		return fmt.Errorf("%s is not a segment: %w", path, err)
	}
	return in.inspectSegment(path, header.BaseOffset(), scan.KnownOffsets{Limit: scan.Unknown, Synced: scan.Unknown}, nil)
}

func (in *inspection) readLayout(dir string) (logLayout, error) {
	entries, err := in.fs.List(dir)
	if err != nil {
		return logLayout{}, err
	}
	data, err := in.readFileStart(filepath.Join(dir, checkpoint.Name), checkpoint.FileBytes)
	saved, sequence := checkpoint.Parse(data)
	return layoutOf(entries, saved, sequence > 0), err
}

// inspectPartitions inspects the partitions' folders at these paths, which are all in the folder parent.
func (in *inspection) inspectPartitions(parent string, dirs ...string) (err error) {
	layouts := make([]logLayout, len(dirs))
	for i, dir := range dirs {
		if layouts[i], err = in.readLayout(dir); err != nil {
			return err
		}
	}
	if err := in.readJournal(parent); err != nil {
		return err
	}
	for i, dir := range dirs {
		if err := in.inspectPartition(dir, layouts[i]); err != nil {
			return err
		}
	}
	return nil
}

func (in *inspection) inspectPartition(dir string, files logLayout) error {
	if files.saved.Resetting {
		return nil
	}
	if files.marks.HasBase {
		if err := in.inspectBaseSnapshot(dir, files.saved.Start); err != nil {
			return err
		}
	}
	for i := range files.bases {
		if err := in.inspectSegmentOf(dir, files, i); err != nil {
			return err
		}
	}
	return nil
}

// inspectBaseSnapshot verifies the marks as of a log's start. Later snapshots are left out, like
// indexes, because they can be rebuilt.
func (in *inspection) inspectBaseSnapshot(dir string, start int64) error {
	path := segment.Path(dir, start, baseSuffix)
	data, err := in.readFileStart(path, sources.MaxSnapshotBytes)
	if err != nil {
		return err
	}
	if table, err := decodeSnapshotAt(data, start); err != nil || table.Incomplete {
		in.findings = append(in.findings, Finding{File: path, Bytes: int64(len(data)), From: start, To: start, Cause: cmp.Or(err, ErrMarksLost).Error()})
	}
	return nil
}

// inspectSegment inspects a segment file as if the extents had been written to it.
func (in *inspection) inspectSegment(path string, base int64, b scan.KnownOffsets, extents []segment.Extent) error {
	return in.withFile(path, func(f scan.File) error {
		return scan.Walk(withExtents(f, extents), 0, base, b, func(p scan.Piece) error {
			if p.Kind != scan.Batch {
				in.findings = append(in.findings, Finding{
					File: path, Position: p.Position, Bytes: p.End - p.Position,
					From: p.Base, To: p.Next, TornTail: p.Kind == scan.Torn, Cause: p.Cause.Error(),
				})
			} else if in.visit != nil {
				return in.visit(path, p.Position, Batch(p.Plain))
			}
			return nil
		})
	})
}

// readFileStart returns up to limit bytes from the start of a file.
func (in *inspection) readFileStart(path string, limit int64) (data []byte, err error) {
	err = in.withFile(path, func(f scan.File) error {
		if data = make([]byte, min(f.Size, limit)); len(data) == 0 {
			return nil
		}
		return f.ReadAt(data, 0)
	})
	return data, err
}

// withFile opens a file read-only and passes it to use. A missing file is treated as empty.
func (in *inspection) withFile(path string, use func(scan.File) error) error {
	size, err := in.fs.Size(path)
	if errors.Is(err, fs.ErrNotExist) {
		return use(scan.File{})
	}
	if err != nil {
		return err
	}
	f, err := in.fs.Open(path, vfs.ReadOnly)
	if err != nil {
		return err
	}
	err = use(scan.File{Size: size, ReadAt: func(buf []byte, position int64) error {
		_, err := f.ReadAt(buf, position)
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("%s shrank while it was read", path)
		}
		return err
	}})
	return errors.Join(err, f.Close())
}
