package store

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/keyindex"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// checkpointSaveMode tells saveCheckpoint when to write, and to how many of the checkpoint's two
// slots.
type checkpointSaveMode int

const (
	// ifChanged writes one slot, and only if the state differs from the stored one.
	ifChanged checkpointSaveMode = iota
	// bothSlots overwrites both slots. It is used before records are deleted, so that recovery cannot
	// fall back on an older checkpoint that still lists those records.
	bothSlots
)

// saveCheckpoint durably writes the log's current in-memory state to its checkpoint file.
func (l *Log) saveCheckpoint(mode checkpointSaveMode) error {
	l.checkpointMu.Lock()
	defer l.checkpointMu.Unlock()
	l.mu.Lock()
	closed := l.closed
	state := checkpoint.State{TopicID: l.id.TopicID, Generation: l.generation, Marks: l.marks.checkpointed(), Rewrites: l.checkpointedRewrites(), LogState: checkpoint.LogState{
		Start: l.startOffset(), End: l.synced.offset, Committed: l.committed, LastAppend: l.lastAppend,
		LastEpoch: l.synced.epoch, Partition: int32(l.id.Partition), Resetting: l.resetting,
	}}
	l.mu.Unlock()

	saved, _ := l.checkpoint.Saved()
	switch {
	case closed || mode == ifChanged && state == saved:
		return nil
	case mode == bothSlots:
		return l.checkpoint.Replace(state)
	}
	return l.checkpoint.Save(state)
}

// recover makes a failed log writable again. It does nothing if the log has not failed. The caller must
// hold adminMu and writeMu.
func (l *Log) recover() error {
	if !l.State().Failed {
		return nil
	}
	err := l.reconcile()
	if err == nil {
		l.logger.Info("a log has recovered and takes writes again", "folder", l.dir)
	}
	return err
}

// reconcile changes the log's files to match its in-memory state. It clears the log's failure if that
// succeeds, and marks the log as failed otherwise. It removes every byte that no fsync confirmed,
// because such bytes may exist only in the page cache. It is safe to repeat. The caller must hold
// adminMu and writeMu.
func (l *Log) reconcile() error {
	if err := l.reconcileFiles(); err != nil {
		l.markFailed(err)
		return wrapIfFull(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = nil
	return nil
}

// reconcileFiles does the I/O of reconcile. It saves the checkpoint first, so that recovery after a
// crash does not report the deleted records as damage.
func (l *Log) reconcileFiles() error {
	if err := l.trimJournalIfFailed(); err != nil {
		return err
	}
	if err := l.saveCheckpoint(bothSlots); err != nil {
		return err
	}
	v, resetting := l.snapshot(), l.resetting // resetting cannot change while adminMu is held.
	if err := l.reconcileSegmentFiles(v, resetting); err != nil {
		return err
	}
	if err := l.removeStraySnapshots(); err != nil {
		return err
	}
	keyIndexEnd := v.end.offset
	if resetting {
		keyIndexEnd = 0
	}
	if err := errors.Join(l.keyFolder.RemoveFrom(keyIndexEnd), l.folder.RemoveJoinFiles()); err != nil {
		return err
	}
	if err := v.active().Trim(); err != nil {
		return err
	}
	if err := l.disk.SyncDir(l.dir); err != nil || !resetting {
		return err
	}
	l.mu.Lock()
	l.resetting = false
	l.mu.Unlock()
	return l.saveCheckpoint(bothSlots)
}

// reconcileSegmentFiles deletes the files of the segments that are not in v, or of every segment if
// deleteAll is set. It then creates an empty file for the first segment if that has none.
func (l *Log) reconcileSegmentFiles(v logSnapshot, deleteAll bool) error {
	entries, err := l.disk.List(l.dir)
	if err == nil && slices.ContainsFunc(entries, segment.IsJoinFile) {
		err = l.disk.SyncDir(l.dir) // The joined segment must be durable before those that it replaces are deleted.
	}
	if err != nil {
		return err
	}
	for _, e := range slices.Backward(entries) {
		base, _, ok := segment.ParseName(e.Name)
		if !ok || !deleteAll && v.hasSegmentAt(base) {
			continue
		}
		if err := l.disk.Remove(filepath.Join(l.dir, e.Name)); err != nil {
			return err
		}
		// Segments at the end are deleted newest first, with a sync after each file. Otherwise a crash
		// could leave a middle segment missing, which recovery would report as damage.
		if !deleteAll && base > v.start() {
			if err := l.disk.SyncDir(l.dir); err != nil {
				return err
			}
		}
	}
	return l.disk.Create(v.segments[0].Path())
}

// hasSegmentAt reports whether one of v's segments starts at the offset base.
func (v logSnapshot) hasSegmentAt(base int64) bool {
	return base >= v.start() && v.segments[v.segmentIndexOf(base)].Base() == base
}

// hasStrayFiles reports whether a folder's listing has files that reconcile would delete, apart from
// snapshots.
func (v logSnapshot) hasStrayFiles(entries []vfs.Entry) bool {
	return slices.ContainsFunc(entries, func(e vfs.Entry) bool {
		base, _, ok := segment.ParseName(e.Name)
		return ok && !v.hasSegmentAt(base) || segment.IsJoinFile(e) || keyindex.ReachesPast(e.Name, v.end.offset)
	})
}

// markFailedIfError marks the log as failed unless err is nil, and returns err. The caller must not
// hold writeMu.
func (l *Log) markFailedIfError(err error) error {
	if err != nil {
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
		l.markFailed(err)
	}
	return err
}
