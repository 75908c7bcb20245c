package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	diskSize = "64M"
	// etcd reserves two files of 64 MB for its write-ahead log.
	diskSizeWithEtcd = "224M"
	blockBytes       = 4096
	reserveBytes     = 1 << 20

	// These are Linux's EXT4_IOC_SHUTDOWN and EXT4_GOING_FLAGS_NOLOGFLUSH. Together they stop a
	// file system without flushing its journal.
	shutdownRequest = 0x8004587d
	noLogFlush      = 2
)

func mountTmpfs(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return runCommand("", "mount", "-t", "tmpfs", "scratch", dir)
}

// disk is an ext4 file system on a loop device. The kernel releases the loop
// device when the file system is unmounted.
type disk struct{ mountPoint, size string }

func (d *disk) imagePath() string  { return d.mountPoint + ".img" }
func (d *disk) dataDir() string    { return filepath.Join(d.mountPoint, "data") }
func (d *disk) fillerPath() string { return filepath.Join(d.mountPoint, "filler") }

// formatAndMount creates an empty file system, and mounts it.
func (d *disk) formatAndMount() error {
	err := errors.Join(os.MkdirAll(d.mountPoint, 0o700), os.RemoveAll(d.imagePath()),
		runCommand("", "mkfs.ext4", "-q", "-m", "0", "-b", fmt.Sprint(blockBytes), d.imagePath(), d.size))
	if err != nil {
		return err
	}
	return d.mount()
}

// mount mounts the disk. It sets the journal's commit interval to ten minutes, so
// that in practice only fsync makes a write durable.
func (d *disk) mount() error {
	return runCommand("", "mount", "-o", "loop,commit=600", d.imagePath(), d.mountPoint)
}
func (d *disk) unmount() error { return runCommand("", "umount", d.mountPoint) }

// wipe replaces the file system with an empty one. No process may be using the
// disk.
func (d *disk) wipe() error {
	if err := d.unmount(); err != nil {
		return err
	}
	return d.formatAndMount()
}

// dropUnsyncedAndRemount simulates a power loss: it discards everything that has not been
// synced, and mounts the disk again. No process may be using the disk.
func (d *disk) dropUnsyncedAndRemount() error {
	root, err := os.Open(d.mountPoint)
	if err != nil {
		return err
	}
	if err := errors.Join(unix.IoctlSetPointerInt(int(root.Fd()), shutdownRequest, noLogFlush), root.Close()); err != nil {
		return fmt.Errorf("shutting down %s: %w", d.mountPoint, err)
	}
	if err := d.unmount(); err != nil {
		return err
	}
	return d.mount()
}

// fill writes a filler file until the disk has no free block.
func (d *disk) fill() error {
	f, err := os.OpenFile(d.fillerPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	zeros := make([]byte, 1<<20)
	for len(zeros) >= blockBytes {
		if _, err := f.Write(zeros); errors.Is(err, syscall.ENOSPC) {
			zeros = zeros[:len(zeros)/2]
		} else if err != nil {
			return errors.Join(err, f.Close())
		}
	}
	return errors.Join(f.Sync(), f.Close())
}

// removeFiller removes the file that fill wrote. It syncs the removal, so that a later
// power loss does not bring the file back.
func (d *disk) removeFiller() error {
	root, err := os.Open(d.mountPoint)
	if err != nil {
		return err
	}
	return errors.Join(os.Remove(d.fillerPath()), root.Sync(), root.Close())
}
