package vfs

import (
	"io/fs"
	"syscall"
	_ "unsafe" // for go:linkname
)

// Sync is fdatasync, which skips the modification time. Other systems use os.File's Sync,
// which on macOS is F_FULLFSYNC.
func (f osFile) Sync() error {
	for {
		switch errno := fdatasync(f.Fd()); errno {
		case 0:
			return nil
		case syscall.EINTR:
		default:
			return &fs.PathError{Op: "fdatasync", Path: f.Name(), Err: errno}
		}
	}
}

// fdatasync tells the scheduler beforehand that the call will block. An ordinary system call
// keeps its processor until the runtime notices, which takes longer than a fast disk does. So at
// most GOMAXPROCS syncs would overlap and share a journal commit, with all other work waiting.
//
//go:nosplit
//go:norace
func fdatasync(fd uintptr) syscall.Errno {
	entersyscallblock()
	_, _, errno := syscall.RawSyscall(syscall.SYS_FDATASYNC, fd, 0, 0)
	exitsyscall()
	return errno
}

// The runtime promises to keep these two for outside use; see go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
