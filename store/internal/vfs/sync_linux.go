package vfs

import (
	"io/fs"
	"syscall"
	_ "unsafe" // for go:linkname
)

// Sync calls fdatasync, which unlike fsync does not wait for the modification time to be stored. Other
// systems use os.File's Sync, which on macOS is F_FULLFSYNC.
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

// fdatasync makes the system call after telling the Go scheduler that it will block, so that other
// goroutines get this thread's processor at once. With syscall.Fdatasync the thread keeps its processor
// until the runtime notices the wait, which often takes longer than the sync itself. Only about
// GOMAXPROCS syncs then run at a time, and no other Go code runs meanwhile.
//
// This is why the file uses go:linkname. On 2 busy cores, BenchmarkAppendToTwelveLogs in package store
// appended about 22% fewer records per second with syscall.Fdatasync (medians of seven alternating
// runs, with 1 producer and with 8).
//
//go:nosplit
//go:norace
func fdatasync(fd uintptr) syscall.Errno {
	entersyscallblock()
	_, _, errno := syscall.RawSyscall(syscall.SYS_FDATASYNC, fd, 0, 0)
	exitsyscall()
	return errno
}

// The Go runtime keeps these two functions available to go:linkname. See go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
