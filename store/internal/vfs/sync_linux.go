package vfs

import (
	"errors"
	"io/fs"
	"syscall"
)

// Sync is fdatasync, which skips the modification time. Other systems use os.File's Sync,
// which on macOS is F_FULLFSYNC.
func (f osFile) Sync() error {
	for {
		err := syscall.Fdatasync(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, syscall.EINTR) {
			return &fs.PathError{Op: "fdatasync", Path: f.Name(), Err: err}
		}
	}
}
