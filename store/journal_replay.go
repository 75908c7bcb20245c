package store

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/journal"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// ReplayJournal empties the journal of a data folder that no broker is using, and leaves the folder as a clean
// stop would.
func ReplayJournal(path string, logger *slog.Logger) error {
	if _, err := vfs.OS.Size(filepath.Join(path, identityName)); err != nil {
		return fmt.Errorf("%s is not a data folder: %w", path, err)
	}
	d, err := openDir(path, Options{Logger: logger})
	if err != nil {
		return err
	}
	return d.Close()
}

// openJournal reads the journal and replays it. If that fails for a partition, its entries are kept, and its
// log cannot be opened until a later attempt has succeeded.
func (d *Dir) openJournal() error {
	files, contents, err := journal.Open(d.disk, filepath.Join(d.path, journal.FolderName), d.setJournalInUse)
	if err != nil {
		return err
	}
	for _, f := range contents.Flaws {
		if f.Torn {
			d.logger.Warn("dropping the torn tail of the journal", "file", f.File, "position", f.Position, "bytes", f.Bytes)
		} else {
			d.logger.Error("a part of the journal is damaged, and any partition may have lost its last records",
				"file", f.File, "position", f.Position, "bytes", f.Bytes)
		}
	}
	// A name from a file must not lead out of the data folder.
	for name := range contents.Entries {
		if _, ok := parseFolderName(name); !ok {
			delete(contents.Entries, name)
		}
	}
	d.journal.files, d.journal.unreplayed, d.journal.holders = files, contents.Entries, map[*Log]struct{}{}
	d.writeBackOrWarn()
	return nil
}

func (d *Dir) lockAndReplay(name string) error {
	lock := d.folderLock(name)
	lock.Lock()
	defer lock.Unlock()
	_, err := d.replay(name)
	return err
}

// replay stores the unreplayed entries of a partition's folder in its segment, and reports whether there
// were any. An open log has none. The caller must hold the folder's lock.
func (d *Dir) replay(name string) (hadEntries bool, _ error) {
	j := &d.journal
	j.mu.Lock()
	entries := j.unreplayed[name]
	j.mu.Unlock()
	if len(entries) == 0 {
		return false, nil
	}
	f, err := d.readFolder(name)
	if err == nil && f.hasLog {
		err = d.replayInto(f, entries)
	} else if err == nil {
		err = d.disk.SyncDir(d.path) // The folder must not come back after its entries are gone.
	}
	if err != nil {
		return true, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.unreplayed, name)
	return true, nil
}

func (d *Dir) replayInto(f partitionFolderState, entries []journal.Entry) error {
	state, hasCheckpoint := f.checkpoint.Saved()
	entries, err := layoutOf(f.entries, state, hasCheckpoint).entriesToReplay(entries, f.topicID, func(base int64) (int64, error) {
		return d.disk.Size(segment.Path(f.path, base, segment.LogSuffix))
	})
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		d.logger.Debug("the journal's entries for a log are out of date", "folder", f.path)
		return nil
	}
	last := entries[len(entries)-1]
	if err := d.removeIndexIfIncomplete(f.path, entries); err != nil {
		return err
	}
	err = d.disk.UpdateAndSync(segment.Path(f.path, last.Segment, segment.LogSuffix), vfs.Create, func(file vfs.File) error {
		return writeExtents(file, extentsOf(entries))
	})
	if err == nil {
		err = d.disk.SyncDir(f.path)
	}
	if err != nil {
		return err
	}
	d.logger.Debug("replayed the journal into a log", "folder", f.path, "entries", len(entries), "end", last.Next)
	if !hasCheckpoint || state.End >= last.Next {
		return nil
	}
	// Whatever is missing below this offset now counts as damage, and not as a torn tail.
	state.End, state.LastEpoch = last.Next, last.Epoch
	return f.checkpoint.Save(state)
}

// removeIndexIfIncomplete durably removes the index of the entries' segment if one of them is damaged, or if
// they would leave a hole in the file. Opening the log then scans the whole segment, which shows what it has
// lost. Call it before the entries are written, because the file's size no longer shows a hole afterwards.
func (d *Dir) removeIndexIfIncomplete(dir string, entries []journal.Entry) error {
	base := entries[0].Segment
	size, err := d.disk.Size(segment.Path(dir, base, segment.LogSuffix))
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.Data == nil || e.Position > size {
			return errors.Join(d.disk.Remove(segment.Path(dir, base, segment.IndexSuffix)), d.disk.SyncDir(dir))
		}
		size = max(size, e.Position+int64(len(e.Data)))
	}
	return nil
}

// entriesToReplay selects, from the journal's entries for a log's folder, those that the log needs. They are
// all for one segment. topicID is "" if it is not known.
func (files logLayout) entriesToReplay(entries []journal.Entry, topicID string, segmentSize func(base int64) (int64, error)) ([]journal.Entry, error) {
	// Entries of other generations go first. In a torn block, a record's value can pass for a later entry, and
	// that must not hide the real ones.
	entries = slices.DeleteFunc(slices.Clone(entries), func(e journal.Entry) bool {
		return files.hasCheckpoint && e.Generation != files.generation
	})
	if len(entries) == 0 {
		return nil, nil
	}
	// Generations do not return and segments only follow each other, so only the entries that are like the
	// last one can be needed. A segment is complete and fsynced before the next one is created, and may have
	// been rewritten since.
	last := entries[len(entries)-1]
	if last.Segment < files.bases[len(files.bases)-1] {
		return nil, nil
	}
	entries = slices.DeleteFunc(entries, func(e journal.Entry) bool {
		return e.Generation != last.Generation || e.Segment != last.Segment
	})
	if files.hasCheckpoint {
		return entries, nil
	}
	// The entries may be void, so they may only continue the file.
	size, err := segmentSize(last.Segment)
	first := slices.IndexFunc(entries, func(e journal.Entry) bool { return e.Position == size })
	if err != nil || first < 0 || topicID != "" && last.TopicSum != topicSumOf(topicID) {
		return nil, err
	}
	return entries[first:], nil
}

func topicSumOf(topicID string) uint32 { return frame.Checksum([]byte(topicID)) }

// extentsOf returns the bytes of the intact entries.
func extentsOf(entries []journal.Entry) (extents []segment.Extent) {
	for _, e := range entries {
		if e.Data != nil {
			extents = append(extents, segment.Extent{Position: e.Position, Data: e.Data})
		}
	}
	return extents
}

// writeExtents writes each extent at its position, and combines consecutive ones into larger writes.
func writeExtents(file vfs.File, extents []segment.Extent) error {
	w, end := bufio.NewWriterSize(nil, 64<<10), int64(-1)
	for _, e := range extents {
		if e.Position != end {
			if err := w.Flush(); err != nil {
				return err
			}
			w.Reset(io.NewOffsetWriter(file, e.Position))
		}
		_, _ = w.Write(e.Data) // bufio.Writer keeps the first error, and Flush returns it.
		end = e.End()
	}
	return w.Flush()
}
