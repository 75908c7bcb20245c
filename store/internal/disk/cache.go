package disk

import (
	"container/list"
	"path/filepath"
	"strings"

	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// handle is an open file in the cache. Disk.mu guards pins and place.
type handle struct {
	vfs.File
	path  string
	pins  int
	place *list.Element // nil once the handle has left the cache
}

// pin returns the open file at path, which stays open until unpin.
func (d *Disk) pin(path string, mode vfs.Mode) (*handle, error) {
	d.mu.Lock()
	if h := d.byPath[path]; h != nil {
		h.pins++
		d.recent.MoveToFront(h.place)
		d.mu.Unlock()
		return h, nil
	}
	d.mu.Unlock()

	d.takeSlot()
	f, err := d.fs.Open(path, mode)
	if err != nil {
		d.returnSlot()
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if twin := d.byPath[path]; twin != nil {
		d.evict(twin)
	}
	h := &handle{File: f, path: path, pins: 1}
	h.place = d.recent.PushFront(h)
	d.byPath[path] = h
	return h, nil
}

func (d *Disk) unpin(h *handle) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if h.pins--; h.pins == 0 {
		d.closeIfUnused(h)
		d.freed.Signal()
	}
}

// takeSlot waits until one more descriptor fits the budget, closing idle files to make room.
func (d *Disk) takeSlot() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.slots == 0 {
		if h := d.oldestIdle(); h != nil {
			d.evict(h)
		} else {
			d.freed.Wait()
		}
	}
	d.slots--
}

func (d *Disk) returnSlot() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.slots++
	d.freed.Signal()
}

func (d *Disk) oldestIdle() *handle {
	for e := d.recent.Back(); e != nil; e = e.Prev() {
		if h := e.Value.(*handle); h.pins == 0 {
			return h
		}
	}
	return nil
}

func (d *Disk) evict(h *handle) {
	d.recent.Remove(h.place)
	delete(d.byPath, h.path)
	h.place = nil
	d.closeIfUnused(h)
}

func (d *Disk) closeIfUnused(h *handle) {
	if h.pins == 0 && h.place == nil {
		_ = h.Close() // An unpinned file has no writes left that anyone counts on.
		d.slots++
	}
}

// Forget closes the file at path, or every file under it, so that the next use opens it afresh.
func (d *Disk) Forget(path string) {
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
