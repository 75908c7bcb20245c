package disk

import (
	"container/list"
	"path/filepath"
	"strings"

	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// cachedFile is an open file in the cache. Disk.mu guards pins and element.
type cachedFile struct {
	vfs.File
	path    string
	pins    int
	element *list.Element // element is the handle's entry in Disk.recent, or nil once it has been evicted.
}

// openAndPin returns the file at path, and opens it if it is not cached. The file stays open until
// unpin is called.
func (d *Disk) openAndPin(path string, mode vfs.Mode) (*cachedFile, error) {
	d.mu.Lock()
	if h := d.byPath[path]; h != nil {
		h.pins++
		d.recent.MoveToFront(h.element)
		d.mu.Unlock()
		return h, nil
	}
	d.mu.Unlock()

	d.acquireDescriptor()
	f, err := d.fs.Open(path, mode)
	if err != nil {
		d.releaseDescriptor()
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if duplicate := d.byPath[path]; duplicate != nil {
		d.evict(duplicate)
	}
	h := &cachedFile{File: f, path: path, pins: 1}
	h.element = d.recent.PushFront(h)
	d.byPath[path] = h
	return h, nil
}

func (d *Disk) unpin(h *cachedFile) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if h.pins--; h.pins == 0 {
		d.closeIfUnused(h)
		d.freed.Signal()
	}
}

// acquireDescriptor blocks until one more file may be opened. It closes idle files to stay within the
// limit.
func (d *Disk) acquireDescriptor() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.freeDescriptors == 0 {
		if h := d.oldestIdle(); h != nil {
			d.evict(h)
		} else {
			d.freed.Wait()
		}
	}
	d.freeDescriptors--
}

func (d *Disk) releaseDescriptor() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.freeDescriptors++
	d.freed.Signal()
}

func (d *Disk) oldestIdle() *cachedFile {
	for e := d.recent.Back(); e != nil; e = e.Prev() {
		if h := e.Value.(*cachedFile); h.pins == 0 {
			return h
		}
	}
	return nil
}

func (d *Disk) evict(h *cachedFile) {
	d.recent.Remove(h.element)
	delete(d.byPath, h.path)
	h.element = nil
	d.closeIfUnused(h)
}

func (d *Disk) closeIfUnused(h *cachedFile) {
	if h.pins == 0 && h.element == nil {
		_ = h.Close() // The error does not matter, because every successful write was synced before unpin.
		d.freeDescriptors++
	}
}

// CloseCached removes the file at path, or every file under that path, from the cache. The next use
// opens the file again.
func (d *Disk) CloseCached(path string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if h := d.byPath[path]; h != nil {
		d.evict(h)
		return
	}
	inside := path + string(filepath.Separator)
	for _, h := range d.byPath {
		if strings.HasPrefix(h.path, inside) {
			d.evict(h)
		}
	}
}
