package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/cespare/xxhash/v2"
)

const (
	asideName    = "aside"
	doomedSuffix = ".deleted"
)

func (d *Dir) stripe(name string) *sync.Mutex {
	return &d.stripes[xxhash.Sum64String(name)%uint64(len(d.stripes))]
}

// withFolder calls do with sole use of the partition's folder.
func (d *Dir) withFolder(id PartitionID, do func(folder) error) error {
	if err := id.check(); err != nil {
		return err
	}
	d.lifeMu.RLock()
	defer d.lifeMu.RUnlock()
	if d.closed {
		return ErrClosed
	}
	name := id.folderName()
	stripe := d.stripe(name)
	stripe.Lock()
	defer stripe.Unlock()
	f, err := d.examine(name)
	if err == nil {
		err = do(f)
	}
	if err != nil {
		return fmt.Errorf("partition %s: %w", name, markFull(err))
	}
	return nil
}

// Open recovers a partition's log, or creates it if there is none; a Missing one starts again
// empty, and is from then on no longer Missing. Open fails if the folder belongs to another topic
// id. For a log that is open it sets the policy and returns the same Log. Calls for different
// partitions run in parallel, and creation works below the free-space reserve.
//
// If the topic's name starts with "_", Open first raises the data folder's format.
func (d *Dir) Open(id PartitionID, p Policy) (*Log, error) {
	var l *Log
	err := d.withFolder(id, func(f folder) (err error) {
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
		l, err = d.open(f, id, p)
		return err
	})
	return l, err
}

func (d *Dir) open(f folder, id PartitionID, p Policy) (l *Log, err error) {
	if id.isInternal() {
		if err := d.raiseFormatLocked(); err != nil {
			return nil, err
		}
	}
	if f.made != id.TopicID {
		if err := d.setMade(f, ""); err != nil {
			return nil, err
		}
		f.made = ""
	}
	if l = newLog(&d.env, id, f, p); f.hasLog {
		err = l.load(f.entries)
	} else {
		err = l.create()
	}
	if err == nil && f.made == "" {
		// The log is durable before it is noted, or a crash could make it look lost.
		if err = l.anchor(); err == nil {
			err = d.setMade(f, id.TopicID)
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

// Remove closes the partition's log, deletes it and forgets the holding. It leaves alone a folder
// that belongs to another topic id, or to none that is known. It works on a full disk and may be
// repeated; after a crash the partition is whole, Missing or gone.
func (d *Dir) Remove(id PartitionID) error {
	return d.withFolder(id, func(f folder) error {
		if f.topicID == id.TopicID && id.TopicID != "" || !f.hasLog && f.made == "" {
			_ = d.closeLog(f, false) // Without saving, it cannot fail.
			if err := d.delete(f); err != nil {
				return err
			}
			_ = d.reserve.Measure() // So that writes resume at once; maintenance reports an error.
		}
		if f.made != id.TopicID {
			return nil
		}
		return d.setMade(f, "")
	})
}

func (d *Dir) delete(f folder) error {
	doomed := f.path + doomedSuffix
	if err := d.disk.RemoveAll(doomed); err != nil {
		return err
	}
	switch err := d.disk.Rename(f.path, doomed); {
	case outOfSpace(err): // Even a name can need room.
		doomed = f.path
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := d.disk.SyncDir(d.path); err != nil {
		return err
	}
	if err := d.disk.RemoveAll(doomed); err != nil {
		return err
	}
	return d.disk.SyncDir(d.path)
}

// SetAside closes the partition's log, moves its folder under aside/ and forgets the holding.
// id.TopicID must be what Holdings says. newPath is "" if there was no log to move.
func (d *Dir) SetAside(id PartitionID) (newPath string, err error) {
	err = d.withFolder(id, func(f folder) error {
		switch {
		case f.hasLog && f.topicID == id.TopicID:
			if newPath, err = d.moveAside(f); err != nil {
				return err
			}
		case f.hasLog && f.made != id.TopicID:
			return fmt.Errorf("the folder belongs to topic id %q, not %q", f.topicID, id.TopicID)
		}
		if f.made != id.TopicID {
			return nil
		}
		return d.setMade(f, "")
	})
	return newPath, err
}

func (d *Dir) moveAside(f folder) (string, error) {
	aside := filepath.Join(d.path, asideName)
	if err := errors.Join(d.closeLog(f, true), d.disk.Mkdir(aside), d.disk.SyncDir(d.path)); err != nil {
		return "", err
	}
	for n := 1; ; n++ {
		path := filepath.Join(aside, fmt.Sprintf("%s.%d", filepath.Base(f.path), n))
		taken, err := d.disk.List(path)
		if err != nil {
			return "", err
		}
		if len(taken) > 0 {
			continue
		}
		if err := errors.Join(d.disk.Remove(path), d.disk.Rename(f.path, path), d.disk.SyncDir(aside)); err != nil {
			return "", err
		}
		return path, d.disk.SyncDir(d.path)
	}
}

func (d *Dir) closeLog(f folder, save bool) error {
	if f.log == nil {
		return nil
	}
	d.mu.Lock()
	delete(d.logs, filepath.Base(f.path))
	d.mu.Unlock()
	return f.log.close(save)
}
