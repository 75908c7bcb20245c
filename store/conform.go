package store

import (
	"path/filepath"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// saveMode says when and how saveCheckpoint writes.
type saveMode int

const (
	ifChanged saveMode = iota
	always
	beforeCut // leave no earlier checkpoint, which could vouch for what is about to go
)

// saveCheckpoint durably records the log as it stands in memory.
func (l *Log) saveCheckpoint(mode saveMode) error {
	l.checkpointMu.Lock()
	defer l.checkpointMu.Unlock()
	l.mu.Lock()
	closed := l.closed
	state := checkpoint.State{TopicID: l.id.TopicID, Position: checkpoint.Position{
		Start: l.start(), End: l.synced.offset, Committed: l.committed, LastAppend: l.lastAppend,
		LastEpoch: l.synced.epoch, Partition: int32(l.id.Partition), Resetting: l.resetting,
	}}
	l.mu.Unlock()

	saved, _ := l.checkpoint.Saved()
	switch {
	case closed || mode == ifChanged && state == saved:
		return nil
	case mode == beforeCut:
		return l.checkpoint.Replace(state)
	}
	return l.checkpoint.Save(state)
}

// recover brings a failed log back, and does nothing to any other. It needs adminMu and writeMu.
func (l *Log) recover() error {
	if !l.State().Failed {
		return nil
	}
	err := l.conform()
	if err == nil {
		l.logger.Info("a log has recovered and takes writes again", "folder", l.dir)
	}
	return err
}

// conform makes the folder hold exactly what memory says, and marks the log as failed or not
// accordingly. Nothing that an fsync did not confirm is kept, so no page that a failed one left
// behind is trusted. It can be repeated, and needs adminMu and writeMu.
func (l *Log) conform() error {
	if err := l.conformFiles(); err != nil {
		l.fail(err)
		return markFull(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = nil
	return nil
}

func (l *Log) conformFiles() error {
	if err := l.saveCheckpoint(beforeCut); err != nil {
		return err
	}
	v, resetting := l.view(), l.resetting // Changing it takes adminMu.
	if err := l.conformNames(v, resetting); err != nil {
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
	return l.saveCheckpoint(beforeCut)
}

// conformNames removes the files of segments that are not in v, or all of them, and makes an
// empty file for a first segment that has none.
func (l *Log) conformNames(v view, all bool) error {
	entries, err := l.disk.List(l.dir)
	if err != nil {
		return err
	}
	for _, e := range slices.Backward(entries) {
		base, _, ok := segment.ParseName(e.Name)
		if !ok || !all && v.hasBase(base) {
			continue
		}
		if err := l.disk.Remove(filepath.Join(l.dir, e.Name)); err != nil {
			return err
		}
		// From the end and one by one, or a crash could leave a hole, which would be damage.
		if !all && base > v.start() {
			if err := l.disk.SyncDir(l.dir); err != nil {
				return err
			}
		}
	}
	return l.disk.Create(v.segments[0].Path())
}

func (v view) hasBase(base int64) bool {
	return base >= v.start() && v.segments[v.locate(base)].Base() == base
}

// hasStrays reports whether a folder's listing has files of segments that are not in v.
func (v view) hasStrays(entries []vfs.Entry) bool {
	return slices.ContainsFunc(entries, func(e vfs.Entry) bool {
		base, _, ok := segment.ParseName(e.Name)
		return ok && !v.hasBase(base)
	})
}

// failOn marks the log as failed unless err is nil, and returns err. It takes writeMu.
func (l *Log) failOn(err error) error {
	if err != nil {
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
		l.fail(err)
	}
	return err
}
