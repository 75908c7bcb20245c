package memfs

import (
	"io/fs"
	"path"
	"slices"
	"syscall"
	"testing/fstest"
)

// Snapshot returns a copy of the files under dir, including what is not yet synced. It is empty if
// dir does not exist.
func (m *FS) Snapshot(dir string) fs.FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	files := fstest.MapFS{}
	if l, ok := m.resolve(dir); ok && l.to != nil {
		l.to.copyInto(files, ".")
	}
	return files
}

func (n *node) copyInto(files fstest.MapFS, name string) {
	if n.entries == nil {
		files[name], n.inSnapshot = &fstest.MapFile{Data: n.data}, true
	}
	for childName, child := range n.entries {
		child.copyInto(files, path.Join(name, childName))
	}
}

// Overwrite durably replaces the contents of an existing file, as a faulty disk might. It calls
// no hook.
func (m *FS) Overwrite(path string, data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	l, ok := m.resolve(path)
	if !ok || l.to == nil {
		return &fs.PathError{Op: "overwrite", Path: path, Err: syscall.ENOENT}
	}
	l.to.data, l.to.durable, l.to.dirty = slices.Clone(data), slices.Clone(data), nil
	return nil
}
