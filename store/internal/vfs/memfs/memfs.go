// Package memfs is a file system in memory, for tests, that keeps no more promises than a real
// one must. In a power loss any unsynced write may be kept, dropped or torn, and any unsynced
// change to a folder kept or dropped. A failed fsync marks its pages clean without writing them,
// as on Linux. Paths are absolute.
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

const unlimited = 1 << 60

// Op is an operation that is about to happen.
type Op struct {
	Name  string // open, size, list, mkdir, remove, rename, syncdir, free, read, write, truncate or sync
	Path  string
	Bytes int // of a read or write
}

// FS implements vfs.FS. It is safe for concurrent use.
type FS struct {
	hook atomic.Pointer[func(Op) error]

	mu         sync.Mutex
	root       *node
	changes    []change // to folders, not yet synced
	capacity   int64
	locks      map[string]bool
	open, peak int
}

// node is a file, or a folder if it has entries.
type node struct {
	entries, durableEntries map[string]*node
	data, durable           []byte
	dirty                   []write
}

// change is links that are made together. A link to nil removes the name.
type change []link

type link struct {
	dir  *node
	name string
	to   *node
}

func newFolder() *node { return &node{entries: map[string]*node{}, durableEntries: map[string]*node{}} }

// New returns an empty file system of unlimited size.
func New() *FS { return &FS{root: newFolder(), capacity: unlimited, locks: map[string]bool{}} }

// SetHook has hook called before each operation, with no lock held; nil ends that. If hook returns
// an error the operation fails with it, a write after storing its first half.
func (m *FS) SetHook(hook func(Op) error) { m.hook.Store(&hook) }

// SetFree sizes the disk so that it has this many bytes free. With none, no name can be made.
func (m *FS) SetFree(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = m.root.used() + bytes
}

// OpenFiles returns how many files are open, and the most that ever were.
func (m *FS) OpenFiles() (now, peak int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.open, m.peak
}

func (n *node) used() int64 {
	size := int64(len(n.data))
	for _, child := range n.entries {
		size += child.used()
	}
	return size
}

func (m *FS) free() int64 {
	if m.capacity == unlimited {
		return unlimited
	}
	return m.capacity - m.root.used()
}

// do runs an operation under the lock, telling it of the hook's error.
func (m *FS) do(op Op, run func(injected error) error) error {
	var err error
	if hook := m.hook.Load(); hook != nil && *hook != nil {
		err = (*hook)(op)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err = run(err); err != nil {
		return &fs.PathError{Op: op.Name, Path: op.Path, Err: err}
	}
	return nil
}

// at runs an operation, unless the hook fails it, on the name at path, whose folder must exist.
func (m *FS) at(name, path string, run func(link) error) error {
	return m.do(Op{Name: name, Path: path}, func(injected error) error {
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

// on is like at, for a name that must exist.
func (m *FS) on(name, path string, run func(link) error) error {
	return m.at(name, path, func(l link) error {
		if l.to == nil {
			return syscall.ENOENT
		}
		return run(l)
	})
}

func (m *FS) resolve(path string) (link, bool) {
	if path == "/" {
		return link{to: m.root}, true
	}
	parent, ok := m.resolve(filepath.Dir(path))
	if !ok || parent.to == nil || parent.to.entries == nil {
		return link{}, false
	}
	name := filepath.Base(path)
	return link{dir: parent.to, name: name, to: parent.to.entries[name]}, true
}

func (l link) applyTo(entries map[string]*node) {
	if entries[l.name] = l.to; l.to == nil {
		delete(entries, l.name)
	}
}

func (m *FS) apply(c ...link) error {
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
	err = m.at("open", path, func(l link) error {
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
	err = m.on("size", path, func(l link) error {
		size = int64(len(l.to.data))
		return nil
	})
	return size, err
}

// List implements vfs.FS.
func (m *FS) List(dir string) (entries []vfs.Entry, err error) {
	err = m.on("list", dir, func(l link) error {
		for _, name := range slices.Sorted(maps.Keys(l.to.entries)) {
			entries = append(entries, vfs.Entry{Name: name, IsDir: l.to.entries[name].entries != nil})
		}
		return nil
	})
	return entries, err
}

// Mkdir implements vfs.FS.
func (m *FS) Mkdir(dir string) error {
	return m.at("mkdir", dir, func(l link) error {
		if l.to != nil {
			return syscall.EEXIST
		}
		return m.apply(link{l.dir, l.name, newFolder()})
	})
}

// Remove implements vfs.FS.
func (m *FS) Remove(path string) error {
	return m.on("remove", path, func(l link) error {
		if len(l.to.entries) > 0 {
			return syscall.ENOTEMPTY
		}
		return m.apply(link{l.dir, l.name, nil})
	})
}

// Rename implements vfs.FS.
func (m *FS) Rename(from, to string) error {
	return m.on("rename", from, func(l link) error {
		target, ok := m.resolve(to)
		if !ok {
			return syscall.ENOENT
		}
		if target.to != nil && target.to.entries != nil {
			return syscall.EEXIST
		}
		return m.apply(link{l.dir, l.name, nil}, link{target.dir, target.name, l.to})
	})
}

// SyncDir implements vfs.FS.
func (m *FS) SyncDir(dir string) error {
	return m.on("syncdir", dir, func(folder link) error {
		m.changes = slices.DeleteFunc(m.changes, func(c change) bool {
			due := slices.ContainsFunc(c, func(l link) bool { return l.dir == folder.to })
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
	err = m.on("free", dir, func(link) error {
		free = m.free()
		return nil
	})
	return free, err
}

// Lock implements vfs.FS.
func (m *FS) Lock(path string) (io.Closer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.locks[path] {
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
	delete(l.fs.locks, l.path)
	return nil
}
