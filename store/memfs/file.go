package memfs

import (
	"io"
	"io/fs"
	"slices"
	"syscall"
)

// unsyncedWrite is one unsynced change to a file. It stores data at position or, if truncate is
// set, truncates the file there.
type unsyncedWrite struct {
	position int
	data     []byte
	truncate bool
}

func (w unsyncedWrite) applyTo(contents []byte) []byte {
	end := w.position + len(w.data)
	if end > len(contents) {
		contents = append(contents, make([]byte, end-len(contents))...)
	}
	if w.truncate {
		return contents[:end]
	}
	copy(contents[w.position:], w.data)
	return contents
}

type file struct {
	fs     *FS
	node   *node
	path   string
	closed bool
}

func (f *file) do(opName string, bytes int, run func(injected error) error) error {
	return f.fs.runWithHook(Op{Name: opName, Path: f.path, Bytes: bytes}, func(injected error) error {
		if f.closed {
			return fs.ErrClosed
		}
		return run(injected)
	})
}

func (f *file) change(w unsyncedWrite) {
	n := f.node
	if n.inSnapshot && w.position < len(n.data) {
		n.data, n.inSnapshot = slices.Clone(n.data), false
	}
	n.data, n.dirty = w.applyTo(n.data), append(n.dirty, w)
}

func (f *file) ReadAt(buf []byte, position int64) (n int, err error) {
	err = f.do("read", len(buf), func(injected error) error {
		if injected == nil {
			n = copy(buf, f.node.data[min(int(position), len(f.node.data)):])
		}
		return injected
	})
	if err == nil && n < len(buf) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(data []byte, position int64) (n int, err error) {
	err = f.do("write", len(data), func(failure error) error {
		if n = len(data); failure != nil {
			n /= 2
		}
		if short := position + int64(n-len(f.node.data)) - max(f.fs.free(), 0); short > 0 {
			n, failure = max(0, n-int(short)), syscall.ENOSPC
		}
		if n > 0 {
			f.change(unsyncedWrite{position: int(position), data: slices.Clone(data[:n])})
		}
		return failure
	})
	return n, err
}

func (f *file) Truncate(size int64) error {
	return f.do("truncate", 0, func(injected error) error {
		if injected == nil {
			f.change(unsyncedWrite{position: int(size), truncate: true})
		}
		return injected
	})
}

func (f *file) Sync() error {
	return f.do("sync", 0, func(injected error) error {
		n := f.node
		if injected != nil {
			n.dirty = slices.DeleteFunc(n.dirty, func(w unsyncedWrite) bool { return !w.truncate })
			return injected
		}
		for _, w := range append(n.dirty, unsyncedWrite{position: len(n.data), truncate: true}) {
			n.durable = w.applyTo(n.durable)
		}
		n.dirty = nil
		return nil
	})
}

func (f *file) Close() error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if f.closed = true; !f.fs.killed() {
		f.fs.open--
	}
	return nil
}
