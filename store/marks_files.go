package store

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/sources"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// A snapshot's file is named after its offset, like a segment's, and has one of these suffixes.
const (
	baseSuffix     = ".marks"    // This is the base snapshot, which cannot be rebuilt.
	snapshotSuffix = ".snapshot" // This is a later snapshot, which can.
)

// parseSnapshotName splits the name of a snapshot's file, or of an unfinished one. ok is false for any
// other name.
func parseSnapshotName(name string) (offset int64, suffix string, ok bool) {
	offset, suffix, ok = segment.SplitName(name)
	kind := strings.TrimSuffix(suffix, disk.UnfinishedSuffix)
	return offset, suffix, ok && (kind == baseSuffix || kind == snapshotSuffix)
}

// snapshotOffsets returns, in order, the offsets of the listed snapshots that have this suffix.
func snapshotOffsets(entries []vfs.Entry, suffix string) (offsets []int64) {
	for _, e := range entries {
		if offset, s, ok := parseSnapshotName(e.Name); ok && s == suffix {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

// readSnapshot returns sources.ErrSnapshot if the file is missing or damaged.
func (l *Log) readSnapshot(offset int64, suffix string) (*sources.Table, error) {
	path := segment.Path(l.dir, offset, suffix)
	size, err := l.disk.Size(path)
	if err != nil {
		return nil, err
	}
	defer l.disk.CloseCached(path) // Snapshots are rarely read.
	data := make([]byte, min(size, sources.MaxSnapshotBytes))
	if err := l.disk.ReadAt(path, data, 0); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return decodeSnapshotAt(data, offset)
}

func decodeSnapshotAt(data []byte, offset int64) (*sources.Table, error) {
	table, err := sources.Decode(data)
	if err != nil || table.Offset != offset {
		return nil, sources.ErrSnapshot
	}
	return table, nil
}

// readBaseSnapshot returns the marks as of the log's start. If they are lost, it records that, and
// returns a table that is incomplete. The caller must hold adminMu.
func (l *Log) readBaseSnapshot() (*sources.Table, error) {
	l.mu.Lock()
	start, before := l.startOffset(), l.marks.base
	l.mu.Unlock()
	if !before.required {
		return &sources.Table{Offset: start}, nil
	}
	table, err := l.readSnapshot(start, baseSuffix)
	if errors.Is(err, sources.ErrSnapshot) {
		table = &sources.Table{Offset: start, Incomplete: true}
	} else if err != nil {
		return nil, err
	}
	base := l.describeBase(table, before)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.marks.base = base; before.lost && !base.lost {
		l.marks.unloadIfIncomplete()
	}
	return table, nil
}

// describeBase returns the description of a base snapshot that holds table. It logs an error if the
// marks are lost, unless the previous description said so too.
func (l *Log) describeBase(table *sources.Table, previous baseSnapshot) baseSnapshot {
	if !table.Incomplete {
		return baseSnapshot{required: true, digest: MarksDigest(exportedForm(table))}
	}
	if !previous.lost {
		l.logger.Error("a log is damaged: the marks of its sources are lost", "file", segment.Path(l.dir, table.Offset, baseSuffix))
	}
	return baseSnapshot{required: true, lost: true}
}

// writeBaseSnapshot durably stores the base snapshot for a log that starts at table.Offset. The file
// counts only once the checkpoint names that start. The caller must hold adminMu.
func (l *Log) writeBaseSnapshot(table *sources.Table) (baseSnapshot, error) {
	if err := l.disk.ReplaceFile(segment.Path(l.dir, table.Offset, baseSuffix), table.Snapshot().Encode()); err != nil {
		return baseSnapshot{}, wrapIfFull(err)
	}
	return l.describeBase(table, baseSnapshot{}), nil
}

// prepareBaseSnapshot stores the base snapshot that the log needs if it is to start at this offset. A
// log that has never held sources needs none. The caller must hold adminMu.
func (l *Log) prepareBaseSnapshot(start int64) (baseSnapshot, error) {
	if !l.usesSources() {
		return baseSnapshot{}, nil
	}
	table, _, err := l.marksAt(start)
	if err != nil {
		return baseSnapshot{}, err
	}
	return l.writeBaseSnapshot(table)
}

// initMarks finds the log's snapshots and verifies the base snapshot, as the log is opened. It reads no
// batch.
func (l *Log) initMarks(entries []vfs.Entry, saved checkpoint.Marks) error {
	l.marks.base.required = saved.HasBase
	l.marks.used = saved.Used || slices.ContainsFunc(l.segments, func(s *segment.Segment) bool { return s.Summary().Flags&index.Sources != 0 })
	if !l.resetting {
		l.markSnapshots = snapshotOffsets(entries, snapshotSuffix)
		l.forgetSnapshotsOutsideLog()
	}
	_, err := l.readBaseSnapshot()
	return err
}

// forgetSnapshotsOutsideLog must be called whenever the log has lost batches. The caller must hold
// adminMu and mu.
func (l *Log) forgetSnapshotsOutsideLog() {
	l.markSnapshots = slices.DeleteFunc(l.markSnapshots, func(at int64) bool { return at < l.startOffset() || at > l.synced.offset })
}

// straySnapshots returns the names of the listed snapshots that the log does not use. The caller must
// hold adminMu.
func (l *Log) straySnapshots(entries []vfs.Entry) (names []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range entries {
		switch offset, suffix, ok := parseSnapshotName(e.Name); {
		case !ok:
		case suffix == baseSuffix && offset == l.startOffset() && l.marks.base.required:
		case suffix == snapshotSuffix && slices.Contains(l.markSnapshots, offset):
		default:
			names = append(names, e.Name)
		}
	}
	return names
}

// removeStraySnapshots deletes the snapshots that the log does not use. The checkpoint must already
// hold the log's current start. The caller must hold adminMu, and must sync the folder.
func (l *Log) removeStraySnapshots() error {
	entries, err := l.disk.List(l.dir)
	if err != nil {
		return err
	}
	for _, name := range l.straySnapshots(entries) {
		if err := l.disk.Remove(filepath.Join(l.dir, name)); err != nil {
			return err
		}
	}
	return nil
}
