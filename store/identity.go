package store

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/millrace-mq/millrace/store/internal/journal"
)

// A data folder has one format number, which covers the formats of all the files in it.
const (
	// baseFormat is the format that every release can open. New folders start with it.
	baseFormat = 1
	// newestFormat is the highest format that this release can open. RaiseFormat sets it.
	newestFormat = 2
)

const (
	identityName     = "identity.json"
	maxIdentityBytes = 64 << 10
)

// Identity names the cluster and the broker that a data folder belongs to.
type Identity struct {
	FolderID     string `json:"folder_id"`  // FolderID is chosen at random when the folder is created.
	ClusterID    string `json:"cluster_id"` // ClusterID is "" until SetIdentity sets it.
	BrokerID     int    `json:"broker_id"`
	ExternalEtcd bool   `json:"external_etcd"` // ExternalEtcd is true if the metadata is in an external etcd.
	// RestoredAt is the time, in epoch milliseconds, at which the metadata that this broker last
	// used was restored from an export. It is 0 if that metadata was never restored.
	RestoredAt int64 `json:"restored_at,omitzero"`
}

// MetadataMark records how new the metadata was that a data folder was last used with. It lets a
// broker notice that etcd was restored from an older snapshot.
type MetadataMark struct {
	// Counter is the highest value that etcd is known to have committed for this folder's counter,
	// which the broker raises after each change of the metadata. A lower value in etcd means that
	// etcd has lost writes.
	Counter int64 `json:"counter"`
	// Outdated is true if the etcd that the broker last saw had lost writes.
	Outdated bool `json:"outdated,omitzero"`
	// CopyBehind is true if the broker failed to bring the folder's copy of the metadata up to date.
	CopyBehind bool `json:"copy_behind,omitzero"`
}

// identityFile is the content of identity.json. Releases that do not know Metadata ignore it,
// and drop it when they rewrite the file.
type identityFile struct {
	Format int `json:"format"`
	// RaisedForJournal is true if the folder has the base format, apart from a journal that may not be empty.
	// The file then states the newest format, so that a release without a journal refuses the folder.
	RaisedForJournal bool `json:"raised_for_journal,omitzero"`
	Identity
	Metadata MetadataMark `json:"metadata,omitzero"`
}

// Identity returns the folder's identity.
func (d *Dir) Identity() Identity {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.identity
}

// SetIdentity durably replaces the folder's identity and leaves its format unchanged. If
// id.FolderID is empty, the current FolderID is kept. RestoredAt never decreases. When it
// increases, the MetadataMark is cleared, because imported metadata has no counters.
func (d *Dir) SetIdentity(id Identity) error {
	d.lifeMu.RLock()
	defer d.lifeMu.RUnlock()
	return d.updateIdentityFile(func(f *identityFile) {
		id.FolderID = cmp.Or(id.FolderID, f.FolderID)
		id.RestoredAt = max(id.RestoredAt, f.RestoredAt)
		if id.RestoredAt > f.RestoredAt {
			f.Metadata = MetadataMark{}
		}
		f.Identity = id
	})
}

// MetadataMark returns what SetMetadataMark last stored, or the zero value.
func (d *Dir) MetadataMark() MetadataMark {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.metadataMark
}

// SetMetadataMark durably replaces the folder's MetadataMark. It does no I/O if the mark is unchanged.
func (d *Dir) SetMetadataMark(mark MetadataMark) error {
	d.lifeMu.RLock()
	defer d.lifeMu.RUnlock()
	return d.updateIdentityFile(func(f *identityFile) { f.Metadata = mark })
}

// Format returns the folder's format: 1 until RaiseFormat has succeeded, and 2 from then on. The journal
// does not count.
func (d *Dir) Format() int { return int(d.format.Load()) }

// RaiseFormat durably sets the folder's format to 2, after which releases that know only format 1
// refuse to open the folder. Call it before storing anything that those releases would misread.
// If the format is already 2, RaiseFormat takes no lock and does no I/O.
func (d *Dir) RaiseFormat() error {
	if d.Format() == newestFormat {
		return nil
	}
	d.lifeMu.RLock()
	defer d.lifeMu.RUnlock()
	return d.raiseFormatLocked()
}

// raiseFormatLocked is RaiseFormat for a caller that holds lifeMu.
func (d *Dir) raiseFormatLocked() error {
	return d.updateIdentityFile(setNewestFormat)
}

func setNewestFormat(f *identityFile) { f.Format, f.RaisedForJournal = newestFormat, false }

// setJournalInUse durably raises the format in identity.json for as long as the journal has files, or
// lowers it again. It does no I/O if the file already says so.
func (d *Dir) setJournalInUse(inUse bool) error {
	d.identityMu.Lock()
	defer d.identityMu.Unlock()
	content := d.currentIdentityFile()
	if content.Format == newestFormat || content.RaisedForJournal == inUse && !d.journalMarkUnsure {
		return nil
	}
	if !inUse { // An earlier process may have crashed before it synced the deletion of the journal's files.
		if err := d.disk.SyncDir(filepath.Join(d.path, journal.FolderName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	content.RaisedForJournal = inUse
	err := d.saveIdentityFile(content)
	d.journalMarkUnsure = err != nil
	return err
}

// currentIdentityFile returns what was last saved. The caller must hold identityMu.
func (d *Dir) currentIdentityFile() identityFile {
	return identityFile{Format: d.Format(), RaisedForJournal: d.raisedForJournal, Identity: d.Identity(), Metadata: d.MetadataMark()}
}

// updateIdentityFile applies change to the content of identity.json and saves the result. It
// writes nothing if the content is unchanged, so that a broker can restart on a full disk.
// The caller must hold lifeMu.
func (d *Dir) updateIdentityFile(change func(*identityFile)) error {
	if d.closed {
		return ErrClosed
	}
	return d.changeIdentityFile(change)
}

// changeIdentityFile is updateIdentityFile for a caller that keeps Close from finishing in another way.
func (d *Dir) changeIdentityFile(change func(*identityFile)) error {
	d.identityMu.Lock()
	defer d.identityMu.Unlock()
	current := d.currentIdentityFile()
	updated := current
	if change(&updated); updated == current {
		return nil
	}
	return wrapIfFull(d.saveIdentityFile(updated))
}

// saveIdentityFile replaces identity.json atomically and durably, and then updates d's fields.
func (d *Dir) saveIdentityFile(content identityFile) error {
	stored := content
	if stored.RaisedForJournal {
		stored.Format = newestFormat
	}
	data, err := json.MarshalIndent(stored, "", "  ")
	if err != nil {
		return err
	}
	if err := d.disk.ReplaceFile(filepath.Join(d.path, identityName), append(data, '\n')); err != nil {
		return err
	}
	d.setIdentityFields(content)
	return nil
}

func (d *Dir) setIdentityFields(content identityFile) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.identity, d.metadataMark, d.raisedForJournal = content.Identity, content.Metadata, content.RaisedForJournal
	d.format.Store(int32(content.Format))
}

// loadOrCreateIdentity reads identity.json. If that file is missing or empty, it is created for
// a folder without partitions, and the call fails for a folder that has partitions.
func (d *Dir) loadOrCreateIdentity(hasPartitions bool) error {
	path := filepath.Join(d.path, identityName)
	size, err := d.disk.Size(path)
	switch {
	case err != nil:
		return err
	case size == 0 && hasPartitions:
		return errors.New("it has partitions, but " + identityName + " is missing or empty, so nothing says " +
			"which cluster and broker they belong to; restore that file, or use an empty folder")
	case size == 0:
		if err := d.disk.SyncParents(d.path); err != nil {
			return err
		}
		return d.saveIdentityFile(identityFile{Format: baseFormat, Identity: Identity{FolderID: rand.Text()}})
	}
	data := make([]byte, min(size, maxIdentityBytes))
	if err := d.disk.ReadAt(path, data, 0); err != nil {
		return err
	}
	content, err := parseIdentity(data)
	if err != nil {
		return err
	}
	d.setIdentityFields(content)
	return nil
}

// parseIdentity decodes identity.json. It reports a format that is too new before any decoding
// error, because a newer format may have changed the types of the other fields.
func parseIdentity(data []byte) (identityFile, error) {
	var f identityFile
	err := json.Unmarshal(data, &f)
	switch {
	case f.Format > newestFormat:
		return identityFile{}, fmt.Errorf("it has format %d, and this version of Millrace knows only formats up to %d; "+
			"run a newer version", f.Format, newestFormat)
	case err != nil:
		return identityFile{}, fmt.Errorf("%s is unreadable: %w", identityName, err)
	case f.Format < baseFormat || f.FolderID == "":
		return identityFile{}, errors.New(identityName + " lacks its format or folder_id")
	case f.RaisedForJournal:
		f.Format = baseFormat
	}
	return f, nil
}
