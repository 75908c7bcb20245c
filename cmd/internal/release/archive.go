package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"
)

// packArchive returns a .tar.gz archive with a single top-level folder that holds the
// binary, and the README and docs from sourceDir. The entries' owners, modes, times
// and order are fixed, so the archive is the same on every machine.
func packArchive(topFolder, binary, sourceDir string, modified time.Time) ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	add := func(name, from string, mode int64) error {
		content, err := os.ReadFile(from)
		if err != nil {
			return err
		}
		header := &tar.Header{Name: path.Join(topFolder, name), Mode: mode, Size: int64(len(content)), ModTime: modified}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err = archive.Write(content)
		return err
	}
	err := add("millrace", binary, 0o755)
	for _, root := range []string{"README.md", "docs"} {
		err = errors.Join(err, fs.WalkDir(os.DirFS(sourceDir), root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			return add(name, filepath.Join(sourceDir, name), 0o644)
		}))
	}
	err = errors.Join(err, archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
