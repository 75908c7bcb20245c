package membership

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/internal/durable"
)

// These are the names of this package's files, in etcd's folder.
const (
	recordName       = "cluster.json"
	certificatesName = "certificates.pem"
	privateKeyName   = "private-key.pem"
	// memberName is the folder in which etcd keeps a member's files.
	memberName = "member"
	// removedName holds the files of the broker's previous member until a new one has caught up.
	removedName = "removed"
)

// recordFormat is the version of the record's fields.
const recordFormat = 1

// record is the content of cluster.json.
type record struct {
	Format int `json:"format"`
	// Address is that of the broker's own cluster port, and Voters are those of etcd's voters, as
	// last seen. They let the broker find its cluster without --join.
	Address string   `json:"address"`
	Voters  []string `json:"voters"`
	// Joining is true from before a new member's files are created until it has first caught up. It
	// cannot have been promoted by then, so after a crash its files are dropped and the join begins again.
	Joining bool `json:"joining,omitzero"`
}

// folder is the path of etcd's folder.
type folder string

// Belongs reports whether etcd's folder has been used under a cluster port. It then needs its cluster,
// and must not be run as an etcd of its own.
func Belongs(dir string) bool {
	_, err := os.Stat(folder(dir).path(recordName))
	return err == nil
}

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

// load returns the stored record, or the zero record if there is none.
func (f folder) load() (r record, err error) {
	text, err := os.ReadFile(f.path(recordName))
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err != nil {
		return r, err
	}
	if err := json.Unmarshal(text, &r); err != nil {
		return r, fmt.Errorf("%s is unreadable: %w", f.path(recordName), err)
	}
	if r.Format != recordFormat {
		return r, fmt.Errorf("%s has format %d, and this version of Millrace knows only format %d", f.path(recordName), r.Format, recordFormat)
	}
	return r, nil
}

func (f folder) save(r record) error {
	r.Format = recordFormat
	text, err := json.Marshal(r, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return f.replace(recordName, append(text, '\n'))
}

// replace replaces a file atomically and durably. It writes nothing if the content is unchanged, so
// that a broker can restart on a full disk.
func (f folder) replace(name string, content []byte) error {
	if old, err := os.ReadFile(f.path(name)); err == nil && bytes.Equal(old, content) {
		return nil
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	unfinished := f.path(name + ".tmp")
	if err := os.WriteFile(unfinished, content, 0o600); err != nil {
		return err
	}
	if err := durable.Sync(unfinished); err != nil {
		return err
	}
	if err := os.Rename(unfinished, f.path(name)); err != nil {
		return err
	}
	return errors.Join(durable.Sync(string(f)), durable.Sync(filepath.Dir(string(f))))
}

// setMemberAside moves the member's files, if there are any, out of etcd's sight in one atomic step.
// Files of a member that never caught up are worth less than those that are aside already, and are deleted.
func (f folder) setMemberAside(neverCaughtUp bool) error {
	if _, err := os.Stat(f.path(memberName)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if neverCaughtUp {
		return errors.Join(os.RemoveAll(f.path(memberName)), durable.Sync(string(f)))
	}
	if err := os.RemoveAll(f.path(removedName)); err != nil {
		return err
	}
	return errors.Join(os.Rename(f.path(memberName), f.path(removedName)), durable.Sync(string(f)))
}
