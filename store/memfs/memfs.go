// Package memfs is an in-memory file system for tests, which gives only the durability that a real file
// system guarantees. In a power loss any unsynced write may be kept, dropped or torn, and any unsynced
// change to a folder may be kept or dropped. As on Linux, a failed fsync marks its pages clean without
// writing them. Paths must be absolute.
//
// The store's tests and the simulation use this package. It is not a stable API.
package memfs

import (
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// Unlimited is the free space of a disk that never fills.
const Unlimited = 1 << 60

// Op describes a file system operation that is about to happen. It is passed to the hook of
// SetHook.
type Op struct {
	Name  string // Name is open, size, list, mkdir, remove, rename, syncdir, free, read, write, truncate or sync.
	Path  string
	Bytes int // Bytes is the length of a read or a write.
}

// FS implements vfs.FS. It is safe for concurrent use.
type FS struct {
	*disk
	hook atomic.Pointer[func(Op) error]
	// process is the number of the process that this handle belongs to, or 0 if it belongs to none.
	process int
}

// disk is the state that all handles of a file system share.
type disk struct {
	mu sync.Mutex
	// liveProcess is the number of the only process whose operations still have an effect.
	liveProcess int
	root        *node
	changes     []folderChange // changes holds the changes to folders that are not yet synced.
	capacity    int64
	locks       map[string]bool
	open, peak  int
}

// node is a file or a folder. It is a folder if entries is not nil.
type node struct {
	entries, durableEntries map[string]*node
	data, durable           []byte
	dirty                   []unsyncedWrite
	// inSnapshot is true if a Snapshot refers to data, which must then be copied before its bytes change.
	inSnapshot bool
}

// folderChange is a set of folder entries that are updated atomically, as in a rename.
type folderChange []folderEntry

// folderEntry is the entry called name in the folder dir. If to is nil, the entry is absent or is
// being removed.
type folderEntry struct {
	dir  *node
	name string
	to   *node
}

func newFolder() *node { return &node{entries: map[string]*node{}, durableEntries: map[string]*node{}} }

// New returns an empty file system of unlimited size.
func New() *FS {
	return &FS{disk: &disk{liveProcess: 1, root: newFolder(), capacity: Unlimited, locks: map[string]bool{}}}
}

// ForProcess returns another handle on the same files, which has its own hook and works until the
// next Kill or PowerLoss. After that all of its operations fail and have no effect, so the
// goroutines of a killed process may go on running.
func (m *FS) ForProcess() *FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &FS{disk: m.disk, process: m.liveProcess}
}

// killed reports whether the handle's process has been killed. The caller must hold mu.
func (m *FS) killed() bool { return m.process != 0 && m.process != m.liveProcess }

// SetHook sets a function that is called before each operation, with no lock held. nil removes it. If
// hook returns an error, the operation fails with that error. A write that fails in this way still
// stores the first half of its data.
func (m *FS) SetHook(hook func(Op) error) { m.hook.Store(&hook) }

// SetFree sets the disk's capacity so that this many bytes are free. With no free bytes, creating a
// file or a folder fails too.
func (m *FS) SetFree(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = min(m.root.usedBytes()+bytes, Unlimited)
}

// OpenFiles returns the number of files that are open now, and the highest number that were open at
// once.
func (m *FS) OpenFiles() (now, peak int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.open, m.peak
}

func (n *node) usedBytes() int64 {
	size := int64(len(n.data))
	for _, child := range n.entries {
		size += child.usedBytes()
	}
	return size
}

func (m *FS) free() int64 {
	if m.capacity == Unlimited {
		return Unlimited
	}
	return m.capacity - m.root.usedBytes()
}

// runWithHook calls the hook, and then calls run with the lock held and passes it the hook's error.
func (m *FS) runWithHook(op Op, run func(injected error) error) error {
	var err error
	if hook := m.hook.Load(); hook != nil && *hook != nil {
		err = (*hook)(op)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.killed() {
		err = fs.ErrClosed
	} else {
		err = run(err)
	}
	if err != nil {
		return &fs.PathError{Op: op.Name, Path: op.Path, Err: err}
	}
	return nil
}

// withEntry calls run with the folder entry for path, unless the hook fails the operation. The parent
// folder must exist, but the entry need not.
func (m *FS) withEntry(opName, path string, run func(folderEntry) error) error {
	return m.runWithHook(Op{Name: opName, Path: path}, func(injected error) error {
		if injected != nil {
			return injected
		}
		l, ok := m.resolve(path)
		if !ok {
			return syscall.ENOENT
		}
		return run(l)
	})
}

// withExistingEntry is like withEntry, but fails with ENOENT if nothing exists at path.
func (m *FS) withExistingEntry(opName, path string, run func(folderEntry) error) error {
	return m.withEntry(opName, path, func(l folderEntry) error {
		if l.to == nil {
			return syscall.ENOENT
		}
		return run(l)
	})
}

func (m *FS) resolve(path string) (folderEntry, bool) {
	if path == "/" {
		return folderEntry{to: m.root}, true
	}
	parent, ok := m.resolve(filepath.Dir(path))
	if !ok || parent.to == nil || parent.to.entries == nil {
		return folderEntry{}, false
	}
	name := filepath.Base(path)
	return folderEntry{dir: parent.to, name: name, to: parent.to.entries[name]}, true
}

func (l folderEntry) applyTo(entries map[string]*node) {
	if entries[l.name] = l.to; l.to == nil {
		delete(entries, l.name)
	}
}

func (m *FS) apply(c ...folderEntry) error {
	for _, l := range c {
		if l.to != nil && l.dir.entries[l.name] == nil && m.free() <= 0 {
			return syscall.ENOSPC
		}
	}
	for _, l := range c {
		l.applyTo(l.dir.entries)
	}
	m.changes = append(m.changes, c)
	return nil
}

// Open implements vfs.FS.
func (m *FS) Open(path string, mode vfs.Mode) (f vfs.File, err error) {
	err = m.withEntry("open", path, func(l folderEntry) error {
		if l.to == nil {
			if mode != vfs.Create {
				return syscall.ENOENT
			}
			l.to = new(node)
			if err := m.apply(l); err != nil {
				return err
			}
		}
		m.open++
		f, m.peak = &file{fs: m, node: l.to, path: path}, max(m.peak, m.open)
		return nil
	})
	return f, err
}

// Size implements vfs.FS.
func (m *FS) Size(path string) (size int64, err error) {
	err = m.withExistingEntry("size", path, func(l folderEntry) error {
		size = int64(len(l.to.data))
		return nil
	})
	return size, err
}

// List implements vfs.FS.
func (m *FS) List(dir string) (entries []vfs.Entry, err error) {
	err = m.withExistingEntry("list", dir, func(l folderEntry) error {
		for _, name := range slices.Sorted(maps.Keys(l.to.entries)) {
			entries = append(entries, vfs.Entry{Name: name, IsDir: l.to.entries[name].entries != nil})
		}
		return nil
	})
	return entries, err
}

// Mkdir implements vfs.FS.
func (m *FS) Mkdir(dir string) error {
	return m.withEntry("mkdir", dir, func(l folderEntry) error {
		if l.to != nil {
			return syscall.EEXIST
		}
		return m.apply(folderEntry{l.dir, l.name, newFolder()})
	})
}

// Remove implements vfs.FS.
func (m *FS) Remove(path string) error {
	return m.withExistingEntry("remove", path, func(l folderEntry) error {
		if len(l.to.entries) > 0 {
			return syscall.ENOTEMPTY
		}
		return m.apply(folderEntry{l.dir, l.name, nil})
	})
}

// Rename implements vfs.FS.
func (m *FS) Rename(from, to string) error {
	return m.withExistingEntry("rename", from, func(l folderEntry) error {
		target, ok := m.resolve(to)
		if !ok {
			return syscall.ENOENT
		}
		if target.to != nil && target.to.entries != nil {
			return syscall.EEXIST
		}
		return m.apply(folderEntry{l.dir, l.name, nil}, folderEntry{target.dir, target.name, l.to})
	})
}

// SyncDir implements vfs.FS.
func (m *FS) SyncDir(dir string) error {
	return m.withExistingEntry("syncdir", dir, func(folder folderEntry) error {
		m.changes = slices.DeleteFunc(m.changes, func(c folderChange) bool {
			due := slices.ContainsFunc(c, func(l folderEntry) bool { return l.dir == folder.to })
			if due {
				c.persist()
			}
			return due
		})
		return nil
	})
}

// FreeBytes implements vfs.FS.
func (m *FS) FreeBytes(dir string) (free int64, err error) {
	err = m.withExistingEntry("free", dir, func(folderEntry) error {
		free = m.free()
		return nil
	})
	return free, err
}

// Lock implements vfs.FS.
func (m *FS) Lock(path string) (io.Closer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.locks[path] || m.killed() {
		return nil, vfs.ErrLocked
	}
	m.locks[path] = true
	return lock{m, path}, nil
}

type lock struct {
	fs   *FS
	path string
}

func (l lock) Close() error {
	l.fs.mu.Lock()
	defer l.fs.mu.Unlock()
	if !l.fs.killed() {
		delete(l.fs.locks, l.path)
	}
	return nil
}
