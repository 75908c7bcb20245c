package store

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/millrace-mq/millrace/store/internal/vfs"
)

const (
	// folderFormat covers every format in a data folder: whatever changes one raises it.
	folderFormat = 1

	identityName     = "identity.json"
	maxIdentityBytes = 64 << 10
)

// Identity says whose a data folder is.
type Identity struct {
	FolderID     string `json:"folder_id"`  // random, made with the folder
	ClusterID    string `json:"cluster_id"` // "" until SetIdentity
	BrokerID     int    `json:"broker_id"`
	ExternalEtcd bool   `json:"external_etcd"`
	// RestoredAt is when the metadata that the folder last ran under was restored from an
	// export, in epoch milliseconds, or 0.
	RestoredAt int64 `json:"restored_at,omitzero"`
}

type identityFile struct {
	Format int `json:"format"`
	Identity
}

// Identity returns the folder's identity.
func (d *Dir) Identity() Identity {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.identity
}

// SetIdentity durably replaces the identity. An empty FolderID keeps the present one, and
// RestoredAt never goes back.
func (d *Dir) SetIdentity(id Identity) error {
	d.lifeMu.Lock()
	defer d.lifeMu.Unlock()
	if d.closed {
		return ErrClosed
	}
	id.RestoredAt = max(id.RestoredAt, d.identity.RestoredAt)
	if id.FolderID = cmp.Or(id.FolderID, d.identity.FolderID); id == d.identity {
		return nil // So a restart needs no free space.
	}
	return markFull(d.saveIdentity(id))
}

func (d *Dir) saveIdentity(id Identity) error {
	data, err := json.MarshalIndent(identityFile{Format: folderFormat, Identity: id}, "", "  ")
	if err != nil {
		return err
	}
	path := filepath.Join(d.path, identityName)
	err = d.disk.Update(path+".new", vfs.Create, func(f vfs.File) error {
		if err := f.Truncate(0); err != nil {
			return err
		}
		_, err := f.WriteAt(append(data, '\n'), 0)
		return err
	})
	if err != nil {
		return err
	}
	if err := d.disk.Rename(path+".new", path); err != nil {
		return err
	}
	if err := d.disk.SyncDir(d.path); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.identity = id
	return nil
}

// loadIdentity reads the identity, or makes one if the folder has not been used.
func (d *Dir) loadIdentity(used bool) error {
	path := filepath.Join(d.path, identityName)
	size, err := d.disk.Size(path)
	switch {
	case err != nil:
		return err
	case size == 0 && used:
		return errors.New("it has partitions, but " + identityName + " is missing or empty, so nothing says " +
			"which cluster and broker they belong to; restore that file, or use an empty folder")
	case size == 0:
		if err := d.disk.SyncParents(d.path); err != nil {
			return err
		}
		return d.saveIdentity(Identity{FolderID: rand.Text()})
	}
	data := make([]byte, min(size, maxIdentityBytes))
	if err := d.disk.ReadAt(path, data, 0); err != nil {
		return err
	}
	d.identity, err = parseIdentity(data)
	return err
}

func parseIdentity(data []byte) (Identity, error) {
	var f identityFile
	err := json.Unmarshal(data, &f)
	switch {
	case f.Format > folderFormat:
		return Identity{}, fmt.Errorf("it has format %d, and this version of Millrace knows only format %d; "+
			"run a newer version", f.Format, folderFormat)
	case err != nil:
		return Identity{}, fmt.Errorf("%s is unreadable: %w", identityName, err)
	case f.Format < 1 || f.FolderID == "":
		return Identity{}, errors.New(identityName + " lacks its format or folder_id")
	}
	return f.Identity, nil
}
