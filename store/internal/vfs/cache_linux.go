package vfs

import "golang.org/x/sys/unix"

// DropCachedPages implements PageCacher.
func (f osFile) DropCachedPages(bytes int64) {
	_ = unix.Fadvise(int(f.Fd()), 0, bytes, unix.FADV_DONTNEED) // Advice that fails changes nothing.
}
