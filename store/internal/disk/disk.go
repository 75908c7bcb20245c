// Package disk provides file operations by path, and limits the number of open file descriptors.
//
// Every write is synced through the descriptor that made it, before that descriptor can be closed,
// because the kernel may not report a failed write on any other descriptor. A call holds at most one
// descriptor, so waiting for a free one cannot deadlock. Callers must not use a path while they rename
// or remove it.
package disk

import (
	"container/list"
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// Disk is a file system with a cache of open files. It is safe for concurrent use.
type Disk struct {
	fs vfs.FS

	mu              sync.Mutex
	freed           sync.Cond // freed is signalled when a descriptor is released or a file becomes idle.
	freeDescriptors int       // freeDescriptors is how many more files may be opened.
	byPath          map[string]*cachedFile
	recent          list.List // recent lists the cached handles, with the most recently used first.
}

// New returns a Disk that keeps at most maxOpenFiles open.
func New(fsys vfs.FS, maxOpenFiles int) *Disk {
	d := &Disk{fs: fsys, freeDescriptors: maxOpenFiles, byPath: map[string]*cachedFile{}}
	d.freed.L = &d.mu
	return d
}

// ReadAt fills buf from position in the file. It returns io.EOF if the file ends first.
func (d *Disk) ReadAt(path string, buf []byte, position int64) error {
	h, err := d.openAndPin(path, vfs.ReadWrite)
	if err != nil {
		return err
	}
	defer d.unpin(h)
	_, err = h.ReadAt(buf, position)
	return err
}

// UpdateAndSync calls change on the file and then syncs the file. change must not call methods of d.
func (d *Disk) UpdateAndSync(path string, mode vfs.Mode, change func(vfs.File) error) error {
	h, err := d.openAndPin(path, mode)
	if err != nil {
		return err
	}
	defer d.unpin(h)
	if err := change(h.File); err != nil {
		return err
	}
	return h.Sync()
}

// WriteAt writes data at position and syncs the file. It creates the file if it is missing.
func (d *Disk) WriteAt(path string, data []byte, position int64) error {
	return d.UpdateAndSync(path, vfs.Create, func(f vfs.File) error {
		_, err := f.WriteAt(data, position)
		return err
	})
}

// UnfinishedSuffix is added to a path for the file that ReplaceFile writes first. A crash may leave
// that file behind.
const UnfinishedSuffix = ".new"

// ReplaceFile atomically and durably makes data the contents of the file at path.
func (d *Disk) ReplaceFile(path string, data []byte) error {
	err := d.UpdateAndSync(path+UnfinishedSuffix, vfs.Create, func(f vfs.File) error {
		if err := f.Truncate(0); err != nil {
			return err
		}
		_, err := f.WriteAt(data, 0)
		return err
	})
	if err != nil {
		return err
	}
	if err := d.Rename(path+UnfinishedSuffix, path); err != nil {
		return err
	}
	return d.SyncDir(filepath.Dir(path))
}

// Truncate sets the file's size and syncs the file. It creates the file if it is missing.
func (d *Disk) Truncate(path string, size int64) error {
	return d.UpdateAndSync(path, vfs.Create, func(f vfs.File) error { return f.Truncate(size) })
}

// Create creates an empty file if none exists at path. The caller must sync the folder.
func (d *Disk) Create(path string) error {
	h, err := d.openAndPin(path, vfs.Create)
	if err == nil {
		d.unpin(h)
	}
	return err
}

// Size returns the file's length, or 0 if the file is missing.
func (d *Disk) Size(path string) (int64, error) {
	size, err := d.fs.Size(path)
	return size, ignoreErrors(err, fs.ErrNotExist)
}

// List returns the folder's entries sorted by name, or none if the folder is missing.
func (d *Disk) List(dir string) ([]vfs.Entry, error) {
	d.acquireDescriptor()
	defer d.releaseDescriptor()
	entries, err := d.fs.List(dir)
	return entries, ignoreErrors(err, fs.ErrNotExist)
}

// SyncDir makes the folder's entries durable.
func (d *Disk) SyncDir(dir string) error {
	d.acquireDescriptor()
	defer d.releaseDescriptor()
	return d.fs.SyncDir(dir)
}

// Mkdir makes the folder unless it exists. The caller must sync its parent.
func (d *Disk) Mkdir(dir string) error { return ignoreErrors(d.fs.Mkdir(dir), fs.ErrExist) }

// MkdirAll creates the folder and any missing parents. The caller must call SyncParents to make them
// durable.
func (d *Disk) MkdirAll(dir string) error {
	parent := filepath.Dir(dir)
	err := d.fs.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = d.MkdirAll(parent); err == nil {
			err = d.fs.Mkdir(dir)
		}
	}
	return ignoreErrors(err, fs.ErrExist)
}

// SyncParents syncs every folder above an absolute path. It skips folders that this process cannot have
// changed: those it may not open, and those on file systems that are read-only or do not support
// syncing.
func (d *Disk) SyncParents(path string) error {
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		if err := ignoreErrors(d.SyncDir(parent), fs.ErrPermission, syscall.EINVAL, syscall.EROFS, errors.ErrUnsupported); err != nil {
			return err
		}
	}
	return nil
}

// Rename moves a file or folder, replacing a file at to. The caller must sync the folders.
func (d *Disk) Rename(from, to string) error {
	d.CloseCached(from)
	d.CloseCached(to)
	return d.fs.Rename(from, to)
}

// Remove deletes a file or an empty folder, if it exists. The caller must sync the folder.
func (d *Disk) Remove(path string) error {
	d.CloseCached(path)
	return ignoreErrors(d.fs.Remove(path), fs.ErrNotExist)
}

// RemoveAll deletes a folder, if it exists, with all that is in it. It does not follow a
// symbolic link inside the folder. The caller must sync its parent.
func (d *Disk) RemoveAll(dir string) error {
	entries, err := d.List(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		path := filepath.Join(dir, e.Name)
		if err = d.Remove(path); err != nil && e.IsDir {
			err = d.RemoveAll(path)
		}
		if err != nil {
			return err
		}
	}
	return d.Remove(dir)
}

// Close closes every file.
func (d *Disk) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, h := range d.byPath {
		d.evict(h)
	}
}

// ignoreErrors returns nil if err matches one of the harmless errors, and otherwise returns err.
func ignoreErrors(err error, harmless ...error) error {
	for _, target := range harmless {
		if errors.Is(err, target) {
			return nil
		}
	}
	return err
}
