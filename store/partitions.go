package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace-mq/millrace/store/iolock"
)

const (
	asideName     = "aside"
	deletedSuffix = ".deleted"
)

// folderLock returns the lock for the partition folder with this name. Several folders share each lock.
func (d *Dir) folderLock(name string) *iolock.Mutex {
	return &d.folderLocks[xxhash.Sum64String(name)%uint64(len(d.folderLocks))]
}

// withLockedFolder locks the partition's folder, reads its state and passes that to do.
func (d *Dir) withLockedFolder(id PartitionID, do func(partitionFolderState) error) error {
	if err := id.validate(); err != nil {
		return err
	}
	d.lifeMu.RLock()
	defer d.lifeMu.RUnlock()
	if d.closed {
		return ErrClosed
	}
	name := id.folderName()
	lock := d.folderLock(name)
	lock.Lock()
	defer lock.Unlock()
	f, err := d.readFolder(name)
	if err == nil {
		err = do(f)
	}
	if err != nil {
		return fmt.Errorf("partition %s: %w", name, wrapIfFull(err))
	}
	return nil
}

// Open recovers a partition's log, or creates it if there is none. A partition that Holdings reports as
// Missing is created again, empty, and is then no longer Missing. Open fails if the folder belongs to
// another topic id. If the log is already open, Open sets its policy and returns the same Log. Calls
// for different partitions run in parallel, and a log can be created even when less than
// Options.MinFreeBytes is free.
//
// If the topic's name starts with "_", Open first raises the data folder's format.
func (d *Dir) Open(id PartitionID, p Policy) (*Log, error) {
	var l *Log
	err := d.withLockedFolder(id, func(f partitionFolderState) (err error) {
		switch {
		case id.TopicID == "":
			return errors.New("the topic id is empty")
		case f.hasLog && f.topicID != id.TopicID:
			return fmt.Errorf("the folder belongs to topic id %q, not %q", f.topicID, id.TopicID)
		case f.log != nil:
			l = f.log
			l.SetPolicy(p)
			return nil
		}
		l, err = d.openOrCreateLog(f, id, p)
		return err
	})
	return l, err
}

func (d *Dir) openOrCreateLog(f partitionFolderState, id PartitionID, p Policy) (l *Log, err error) {
	replayed, err := d.replay(id.folderName())
	if replayed && err == nil {
		f, err = d.readFolder(id.folderName())
	}
	if err != nil {
		return nil, err
	}
	if id.isInternal() {
		if err := d.raiseFormatLocked(); err != nil {
			return nil, err
		}
	}
	if f.recordedID != id.TopicID {
		if err := d.setOrRemoveHolding(f, ""); err != nil {
			return nil, err
		}
		f.recordedID = ""
	}
	if l = newLog(&d.dirResources, id, f, p); f.hasLog {
		err = l.loadAndRecover(f.entries)
	} else {
		err = l.create()
	}
	if err == nil && f.recordedID == "" {
		// The log must be durable before holdings/ lists it. Otherwise a crash could make it look
		// Missing.
		if err = l.syncCheckpointAndFolderOnce(); err == nil {
			err = d.setOrRemoveHolding(f, id.TopicID)
		}
	}
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.logs[id.folderName()] = l
	return l, nil
}

// Remove closes the partition's log, deletes its folder and removes it from Holdings. It does not
// delete a log whose topic id is different or unknown. It works on a full disk and is safe to repeat.
// After a crash the partition is complete, Missing or gone.
func (d *Dir) Remove(id PartitionID) error {
	return d.withLockedFolder(id, func(f partitionFolderState) error {
		if f.topicID == id.TopicID && id.TopicID != "" || !f.hasLog && f.recordedID == "" {
			_ = d.closeLog(f, false) // closeLog cannot fail when it saves nothing.
			if err := d.deletePartitionFolder(f); err != nil {
				return err
			}
			// Measuring now lets writes resume at once. If it fails, maintenance measures again and
			// logs the error.
			_ = d.reserve.Measure()
		}
		if f.recordedID != id.TopicID {
			return nil
		}
		return d.setOrRemoveHolding(f, "")
	})
}

// deletePartitionFolder durably deletes a partition's folder. It renames the folder first, so that
// a crash cannot leave a partly deleted log under the partition's name.
func (d *Dir) deletePartitionFolder(f partitionFolderState) error {
	deletedPath := f.path + deletedSuffix
	if err := d.disk.RemoveAll(deletedPath); err != nil {
		return err
	}
	switch err := d.disk.Rename(f.path, deletedPath); {
	case isOutOfSpace(err): // A rename can fail on a full disk. The folder is then deleted under its own name.
		deletedPath = f.path
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := d.disk.SyncDir(d.path); err != nil {
		return err
	}
	if err := d.disk.RemoveAll(deletedPath); err != nil {
		return err
	}
	return d.disk.SyncDir(d.path)
}

// SetAside closes the partition's log, moves its folder under aside/ and removes it from Holdings.
// id.TopicID must be the id that Holdings reports. newPath is "" if there was no log to move.
func (d *Dir) SetAside(id PartitionID) (newPath string, err error) {
	err = d.withLockedFolder(id, func(f partitionFolderState) error {
		switch {
		case f.hasLog && f.topicID == id.TopicID:
			if newPath, err = d.moveAside(f); err != nil {
				return err
			}
		case f.hasLog && f.recordedID != id.TopicID:
			return fmt.Errorf("the folder belongs to topic id %q, not %q", f.topicID, id.TopicID)
		}
		if f.recordedID != id.TopicID {
			return nil
		}
		return d.setOrRemoveHolding(f, "")
	})
	return newPath, err
}

func (d *Dir) moveAside(f partitionFolderState) (string, error) {
	if _, err := d.replay(filepath.Base(f.path)); err != nil {
		return "", err
	}
	aside := filepath.Join(d.path, asideName)
	if err := errors.Join(d.closeLog(f, true), d.disk.Mkdir(aside), d.disk.SyncDir(d.path)); err != nil {
		return "", err
	}
	for n := 1; ; n++ {
		path := filepath.Join(aside, fmt.Sprintf("%s.%d", filepath.Base(f.path), n))
		entries, err := d.disk.List(path)
		if err != nil {
			return "", err
		}
		if len(entries) > 0 {
			continue
		}
		if err := errors.Join(d.disk.Remove(path), d.disk.Rename(f.path, path), d.disk.SyncDir(aside)); err != nil {
			return "", err
		}
		return path, d.disk.SyncDir(d.path)
	}
}

func (d *Dir) closeLog(f partitionFolderState, saveIndexesAndCheckpoint bool) error {
	if f.log == nil {
		return nil
	}
	d.mu.Lock()
	delete(d.logs, filepath.Base(f.path))
	d.mu.Unlock()
	return f.log.close(saveIndexesAndCheckpoint)
}
