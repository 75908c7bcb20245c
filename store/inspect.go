package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/scan"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// Finding is a part of a segment file that holds no intact batch.
type Finding struct {
	File     string
	Position int64
	Bytes    int64 // 0 if the batches are missing altogether
	From, To int64 // the offsets lost, To excluded; equal if there are none
	// TornTail marks the remains of a write that was not known to be synced, which the next
	// start drops. Anything else is damage.
	TornTail bool
	Cause    string
}

// Inspect checks every byte of the segments at path: a data folder, a partition's folder or one
// .log file. It judges them as a broker would, but changes nothing and takes no lock. Unless visit
// is nil it gets each intact batch, which is valid during the call; its error ends the inspection.
func Inspect(path string, visit func(file string, position int64, b Batch) error) ([]Finding, error) {
	in := inspection{fs: vfs.OS, visit: visit}
	err := in.path(filepath.Clean(path))
	return in.findings, err
}

type inspection struct {
	fs       vfs.FS
	visit    func(file string, position int64, b Batch) error
	findings []Finding
}

func (in *inspection) path(path string) error {
	if _, err := in.fs.Size(path); err != nil {
		return err
	}
	entries, err := in.fs.List(path)
	has := func(name string) bool { return slices.Contains(entries, vfs.Entry{Name: name}) }
	switch {
	case err != nil && filepath.Ext(path) == segment.LogSuffix:
		return in.file(path)
	case errors.Is(err, fs.ErrPermission):
		return err
	case has(checkpoint.Name) || len(segment.Bases(entries)) > 0:
		return in.partition(path)
	case has(identityName) || len(partitionFolders(entries)) > 0:
		return in.dataFolder(path, partitionFolders(entries))
	}
	return fmt.Errorf("%s is not a data folder, a partition's folder or a %s file", path, segment.LogSuffix)
}

func (in *inspection) dataFolder(path string, partitions []string) error {
	identity, err := in.readStart(filepath.Join(path, identityName), maxIdentityBytes)
	if len(identity) > 0 {
		_, err = parseIdentity(identity)
	}
	if err != nil {
		return fmt.Errorf("data folder %s: %w", path, err)
	}
	for _, name := range partitions {
		if err := in.partition(filepath.Join(path, name)); err != nil {
			return err
		}
	}
	return nil
}

// file inspects one segment, in the light of its folder if it is part of the log there.
func (in *inspection) file(path string) error {
	if base, _, ok := segment.ParseName(filepath.Base(path)); ok {
		y, err := in.layout(filepath.Dir(path))
		if err != nil {
			return err
		}
		if i := slices.Index(y.bases, base); i >= 0 && !y.known.Resetting {
			return in.segment(path, base, y.bounds(i))
		}
	}
	start, err := in.readStart(path, frame.HeaderBytes)
	if err != nil {
		return err
	}
	header, err := frame.ParseHeader(start)
	if err != nil {
		return fmt.Errorf("%s is not a segment: %w", path, err)
	}
	return in.segment(path, header.Base(), scan.Bounds{Limit: scan.Unknown, Synced: scan.Unknown})
}

func (in *inspection) layout(dir string) (layout, error) {
	entries, err := in.fs.List(dir)
	if err != nil {
		return layout{}, err
	}
	data, err := in.readStart(filepath.Join(dir, checkpoint.Name), checkpoint.FileBytes)
	saved, sequence := checkpoint.Parse(data)
	return layoutOf(entries, saved.Position, sequence > 0), err
}

func (in *inspection) partition(dir string) error {
	y, err := in.layout(dir)
	if err != nil || y.known.Resetting {
		return err
	}
	for i, base := range y.bases {
		if err := in.segment(segment.Path(dir, base, segment.LogSuffix), base, y.bounds(i)); err != nil {
			return err
		}
	}
	return nil
}

func (in *inspection) segment(path string, base int64, b scan.Bounds) error {
	return in.withFile(path, func(f scan.File) error {
		return scan.Walk(f, 0, base, b, func(p scan.Piece) error {
			if p.Kind != scan.Batch {
				in.findings = append(in.findings, Finding{
					File: path, Position: p.Position, Bytes: p.End - p.Position,
					From: p.Base, To: p.Next, TornTail: p.Kind == scan.Torn, Cause: p.Cause.Error(),
				})
			} else if in.visit != nil {
				return in.visit(path, p.Position, Batch(p.Frame))
			}
			return nil
		})
	})
}

// readStart returns up to limit bytes from the start of a file.
func (in *inspection) readStart(path string, limit int64) (data []byte, err error) {
	err = in.withFile(path, func(f scan.File) error {
		if data = make([]byte, min(f.Size, limit)); len(data) == 0 {
			return nil
		}
		return f.ReadAt(data, 0)
	})
	return data, err
}

// withFile opens a file for reading only. A missing file is empty.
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
