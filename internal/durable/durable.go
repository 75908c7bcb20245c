// Package durable changes small files and folders so that the change survives a power loss. The
// logs do not use it: package store has its own file system interface, which tests can crash.
package durable

import (
	"errors"
	"os"
	"path/filepath"
)

// Sync flushes the file or folder at path to the disk.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// ReplaceFile atomically replaces the file at path with one that holds content and has mode 0600, and
// syncs the file and its folder. If prepare is not nil, it is called with the new file before that
// takes the old one's place. A failure to write or prepare the new file leaves the old one unchanged.
func ReplaceFile(path string, content []byte, prepare func(*os.File) error) error {
	// The folder is opened first, so that nothing changes in a folder that cannot be synced.
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close() //nolint:errcheck // the folder is opened only to sync it
	temp, err := os.CreateTemp(folder.Name(), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	if _, err = temp.Write(content); err == nil && prepare != nil {
		err = prepare(temp)
	}
	if err = errors.Join(err, temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return folder.Sync()
}
