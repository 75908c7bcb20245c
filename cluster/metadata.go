package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/backup"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/store"
)

// restoreInterval is how often a starting broker checks whether a restore has finished.
const restoreInterval = 200 * time.Millisecond

// Metadata is an export of a cluster's topics, placement, brokers, group offsets and queue settings.
type Metadata struct{ file backup.File }

// ExportMetadata exports the metadata from an external etcd, as of one revision. If
// etcd.Endpoints is empty, it reads the embedded etcd in dataDir, whose broker must be stopped.
func ExportMetadata(ctx context.Context, etcd EtcdConfig, dataDir string) (m Metadata, err error) {
	if !etcd.external() {
		// Check for the files first, because opening a folder would turn any folder into a
		// data folder.
		for _, mark := range []string{filepath.Join("etcd", "member"), "identity.json"} {
			if _, err := os.Stat(filepath.Join(dataDir, mark)); err != nil {
				return m, fmt.Errorf("%q is no data folder with etcd embedded; give --data, --etcd or --online: %w", dataDir, err)
			}
		}
	}
	check := func(folder store.Identity) error {
		switch {
		case folder.ExternalEtcd:
			return fmt.Errorf("the data folder %q has moved to an external etcd; give --etcd", dataDir)
		case folder.ClusterID == "":
			return fmt.Errorf("millrace serve has never run on the data folder %q", dataDir)
		}
		return nil
	}
	err = withEtcd(ctx, etcd, dataDir, check, func(client *metastore.Client) (err error) {
		m, err = exportAt(ctx, client, time.Now())
		return err
	})
	return m, err
}

// ExportMetadata exports the metadata of the running cluster, as of one revision.
func (b *Broker) ExportMetadata(ctx context.Context) (Metadata, error) {
	return exportAt(ctx, b.client, b.config.Machine.Now())
}

func exportAt(ctx context.Context, client *metastore.Client, now time.Time) (Metadata, error) {
	snapshot, err := client.Snapshot(ctx)
	return Metadata{backup.File{ExportedAt: now.UTC().Truncate(time.Millisecond), Snapshot: snapshot}}, err
}

// ReadMetadata reads and checks what Encode wrote.
func ReadMetadata(r io.Reader) (Metadata, error) {
	file, err := backup.Decode(r)
	if err != nil {
		return Metadata{}, err
	}
	return Metadata{file}, backup.Check(file)
}

// Encode returns the export as versioned JSON. It holds no secret.
func (m Metadata) Encode() ([]byte, error) { return m.file.Encode() }

// String returns a one-line summary of the export.
func (m Metadata) String() string {
	groups, queues := 0, 0
	for _, t := range m.file.Topics {
		groups, queues = groups+len(t.Groups), queues+len(t.Queues)
	}
	counts := fmt.Sprintf("brokers: %d, topics: %d, groups: %d", len(m.file.Brokers), len(m.file.Topics), groups)
	if queues > 0 {
		counts += fmt.Sprintf(", queues: %d", queues)
	}
	return fmt.Sprintf("cluster %s as of %s (%s)", m.file.ClusterID, m.file.ExportedAt.UTC().Format(time.RFC3339), counts)
}

// Import stores the export in an etcd that holds no cluster. The etcd is chosen as for
// ExportMetadata. The import takes effect once all of the exported brokers have started, and it
// may be repeated until then. Unless keepRetention is set, the restore turns off a topic's
// retention if the logs are newer than the export, or if retention would delete records at
// once.
func (m Metadata) Import(ctx context.Context, etcd EtcdConfig, dataDir string, keepRetention bool) error {
	m.file.KeepRetention = keepRetention
	text, err := m.file.Encode()
	if err != nil {
		return err
	}
	if n := len(m.file.Brokers); n > 1 && !etcd.external() {
		return fmt.Errorf("the cluster has %d brokers, and an embedded etcd serves one; give --etcd", n)
	}
	check := func(folder store.Identity) error {
		if folder.ClusterID != "" && folder.ClusterID != m.file.ClusterID {
			return fmt.Errorf("the data folder %q belongs to cluster %s, and the export to %s", dataDir, folder.ClusterID, m.file.ClusterID)
		}
		if _, known := m.file.Brokers[folder.BrokerID]; folder.ClusterID != "" && !known {
			return fmt.Errorf("the data folder %q belongs to broker %d, which the export does not have", dataDir, folder.BrokerID)
		}
		return nil
	}
	err = withEtcd(ctx, etcd, dataDir, check, func(client *metastore.Client) error {
		return client.StageImport(ctx, m.file.ClusterID, m.file.Level, text)
	})
	if err != nil || etcd.external() {
		return err
	}
	return withDataFolder(dataDir, func(dir *store.Dir) error {
		folder := dir.Identity()
		folder.ExternalEtcd = false
		return dir.SetIdentity(folder)
	})
}

// withEtcd calls use with a client of the configured etcd. For an embedded etcd, it locks the
// data folder, returns the error of check if there is one, and runs etcd only during the call.
func withEtcd(ctx context.Context, c EtcdConfig, dataDir string, check func(store.Identity) error, use func(*metastore.Client) error) error {
	c = Config{Etcd: c}.withDefaults().Etcd
	connected := func() error {
		client, err := metastore.Connect(c.clientOptions())
		if err != nil {
			return err
		}
		return errors.Join(use(client), client.Close())
	}
	if c.external() {
		return connected()
	}
	return withDataFolder(dataDir, func(dir *store.Dir) error {
		if err := check(dir.Identity()); err != nil {
			return err
		}
		etcd, err := StartEtcd(ctx, filepath.Join(dataDir, "etcd"), "", nil)
		if err != nil {
			return err
		}
		c.Endpoints = etcd.Endpoints()
		return errors.Join(connected(), etcd.Close())
	})
}

func withDataFolder(path string, use func(*store.Dir) error) error {
	dir, err := store.OpenDir(path, store.Options{})
	if err != nil {
		return err
	}
	return errors.Join(use(dir), dir.Close())
}

// takePartInRestore takes part in the restore if etcd holds an imported export, and returns when the
// restore has finished. That requires all of the exported brokers to start. Without an import
// it returns at once.
func (b *Broker) takePartInRestore(ctx context.Context, dir *store.Dir) error {
	c := b.config
	restorer := backup.Restorer{
		ID: c.ID, Dir: dir, Client: b.client, Logger: c.Logger,
		Broker: c.brokerRecord(dir),
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer cancel()
		// If this fails, the inventory disappears when its etcd lease expires.
		_ = restorer.WithdrawInventory(ctx)
	}()
	for done := false; ; {
		err := b.retryWhileEtcdUnavailable(ctx, func() (err error) {
			done, err = restorer.Step(ctx)
			return err
		})
		if done || err != nil {
			return err
		}
		if !pause.For(ctx, restoreInterval) {
			return context.Cause(ctx)
		}
	}
}
