package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"path/filepath"

	"github.com/millrace-mq/millrace/store/internal/disk"
)

// The file metadata.copy holds the broker's copy of the cluster's metadata, whose contents the store
// does not interpret. They follow a checksum of the rest of the file and a version, of 4 bytes each.
const (
	metadataCopyName        = "metadata.copy"
	metadataCopyVersion     = 1
	metadataCopyHeaderBytes = 8
	maxMetadataCopyBytes    = 64 << 20
)

// SetMetadataCopy atomically and durably replaces the folder's copy of the cluster's metadata. It may
// use the space that Options.MinFreeBytes keeps free. The file is as readable as the logs, so contents
// must hold no secret.
func (d *Dir) SetMetadataCopy(contents []byte) error {
	if len(contents) > maxMetadataCopyBytes {
		return fmt.Errorf("a copy of the metadata is at most %d MiB", maxMetadataCopyBytes>>20)
	}
	data := append(make([]byte, metadataCopyHeaderBytes, metadataCopyHeaderBytes+len(contents)), contents...)
	binary.LittleEndian.PutUint32(data[4:], metadataCopyVersion)
	binary.LittleEndian.PutUint32(data, metadataCopyChecksum(data))
	return d.withMetadataCopyFile(func(path string) error {
		err := d.disk.ReplaceFile(path, data)
		if err != nil { // The unfinished file must not take up space on a full disk.
			err = errors.Join(err, d.disk.Remove(path+disk.UnfinishedSuffix))
		}
		return wrapIfFull(err)
	})
}

// MetadataCopy returns what SetMetadataCopy last stored, or nil if the folder has no copy. It fails if
// the file is damaged.
func (d *Dir) MetadataCopy() (contents []byte, err error) {
	err = d.withMetadataCopyFile(func(path string) error {
		size, err := d.disk.Size(path)
		if err != nil || size == 0 {
			return err
		}
		data := make([]byte, min(size, metadataCopyHeaderBytes+maxMetadataCopyBytes))
		if err := d.disk.ReadAt(path, data, 0); err != nil {
			return err
		}
		if len(data) < metadataCopyHeaderBytes || binary.LittleEndian.Uint32(data) != metadataCopyChecksum(data) {
			return fmt.Errorf("%s is damaged: its checksum is wrong", path)
		}
		if version := binary.LittleEndian.Uint32(data[4:]); version != metadataCopyVersion {
			return fmt.Errorf("%s has version %d, and this version of Millrace reads version %d", path, version, metadataCopyVersion)
		}
		contents = data[metadataCopyHeaderBytes:]
		return nil
	})
	return contents, err
}

func metadataCopyChecksum(file []byte) uint32 {
	return crc32.Checksum(file[4:], crc32.MakeTable(crc32.Castagnoli))
}

// withMetadataCopyFile calls use with the file's path, while no other call uses that file.
func (d *Dir) withMetadataCopyFile(use func(path string) error) error {
	d.lifeMu.RLock()
	defer d.lifeMu.RUnlock()
	if d.closed {
		return ErrClosed
	}
	d.metadataCopyMu.Lock()
	defer d.metadataCopyMu.Unlock()
	return use(filepath.Join(d.path, metadataCopyName))
}
