// Package vfs is the interface through which the store does all file access, so that tests can
// substitute a file system that injects errors and power losses. Nothing is durable until Sync or
// SyncDir has returned nil.
package vfs

import "io"

// Mode says how to open a file.
type Mode int

// A file is opened for reading only, or for reading and writing. No mode truncates an existing
// file.
const (
	ReadOnly Mode = iota
	ReadWrite
	Create // Create is like ReadWrite, but creates the file if it is missing.
)

// File is an open file. Its methods are safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	// Sync makes the contents and the size durable. After it fails, what was written may still
	// be readable and yet never reach the disk, even if a later Sync succeeds.
	Sync() error
}

// Entry is a name in a folder.
type Entry struct {
	Name  string
	IsDir bool
}

// FS is a file system. Its errors match those of package io/fs and syscall.ENOSPC.
type FS interface {
	Open(path string, mode Mode) (File, error)
	Size(path string) (int64, error)
	// List returns a folder's entries, sorted by name.
	List(dir string) ([]Entry, error)
	Mkdir(dir string) error
	// Remove deletes a file or an empty folder.
	Remove(path string) error
	Rename(from, to string) error
	// SyncDir makes the folder's entries durable.
	SyncDir(dir string) error
	FreeBytes(dir string) (int64, error)
	// Lock takes an exclusive lock, which is released by Close or when the process exits. If the lock
	// is already held, it returns ErrLocked without waiting.
	Lock(path string) (io.Closer, error)
}
