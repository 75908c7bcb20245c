package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/backup"
	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/membership"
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
// One member of a shared etcd may be behind the others, so its export counts as outdated.
func ExportMetadata(ctx context.Context, etcd EtcdConfig, dataDir string) (m Metadata, err error) {
	export := func(client *metastore.Client) (err error) {
		m, err = exportAt(ctx, client, time.Now())
		return err
	}
	if etcd.external() {
		err = withEtcdClient(etcd, export)
		return m, err
	}
	if err := checkHasEtcdFolder(dataDir); err != nil {
		return m, fmt.Errorf("%q is no data folder with etcd embedded; give --data, --etcd or --online: %w", dataDir, err)
	}
	err = withDataFolder(dataDir, func(dir *store.Dir) (err error) {
		switch folder, etcdDir := dir.Identity(), etcdFolder(dataDir); {
		case folder.ExternalEtcd:
			return fmt.Errorf("the data folder %q has moved to an external etcd; give --etcd", dataDir)
		case folder.ClusterID == "":
			return fmt.Errorf("millrace serve has never run on the data folder %q", dataDir)
		case membership.Belongs(etcdDir) || !embedded.HasMember(etcdDir):
			m, err = exportFromMember(ctx, etcd.Prefix, etcdDir, dataDir, folder)
			return err
		default:
			return withEmbeddedEtcd(ctx, etcd.Prefix, etcdDir, export)
		}
	})
	return m, err
}

// exportFromMember exports what a stopped member of a shared etcd has applied. The caller holds the
// lock of the data folder.
func exportFromMember(ctx context.Context, prefix, etcdDir, dataDir string, folder store.Identity) (m Metadata, err error) {
	member, ok := membership.MemberFolder(etcdDir)
	if !ok {
		return m, fmt.Errorf("the data folder %q holds no etcd member; use the folder of a broker whose metadata_role was voter or learner", dataDir)
	}
	err = withCopyOfMember(ctx, prefix, member, dataDir, func(client *metastore.Client) (err error) {
		if m, err = exportAt(ctx, client, time.Now()); err != nil {
			return err
		}
		restoredAt, err := client.RestoredAt(ctx)
		if err == nil && restoredAt < folder.RestoredAt {
			return fmt.Errorf("%s is from before the cluster's last restore; use another broker's data folder", member)
		}
		return err
	})
	m.file.Recovery = new(backup.Recovery)
	return m, err
}

// checkHasEtcdFolder must come before opening a folder, which would turn any folder into a data folder.
func checkHasEtcdFolder(dataDir string) error {
	_, err := os.Stat(etcdFolder(dataDir))
	if err == nil {
		_, err = os.Stat(filepath.Join(dataDir, "identity.json"))
	}
	return err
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
	if m.file.Rebuild != nil {
		return fmt.Sprintf("cluster %s (%s)", m.file.ClusterID, counts)
	} else if m.file.Recovery != nil {
		return fmt.Sprintf("cluster %s as one etcd member last saw it (%s)", m.file.ClusterID, counts)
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
	if etcd.external() {
		return withEtcdClient(etcd, func(client *metastore.Client) error { return m.stage(ctx, client) })
	}
	return withDataFolder(dataDir, func(dir *store.Dir) error {
		folder := dir.Identity()
		switch _, known := m.file.Brokers[folder.BrokerID]; {
		case folder.ClusterID != "" && folder.ClusterID != m.file.ClusterID:
			return fmt.Errorf("the data folder %q belongs to cluster %s, and the export to %s", dataDir, folder.ClusterID, m.file.ClusterID)
		case folder.ClusterID != "" && !known:
			return fmt.Errorf("the data folder %q belongs to broker %d, which the export does not have", dataDir, folder.BrokerID)
		case membership.Belongs(etcdFolder(dataDir)):
			return fmt.Errorf("%q holds a member of a cluster's etcd; to replace that etcd, move this folder away first", etcdFolder(dataDir))
		}
		if err := m.importIntoFolder(ctx, etcd.Prefix, etcdFolder(dataDir), folder); err != nil {
			return err
		}
		folder.ExternalEtcd = false
		return dir.SetIdentity(folder)
	})
}

// importIntoFolder stores the export in the embedded etcd in etcdDir, which it creates if need be. If
// other brokers may hold members of an earlier etcd, it marks this one as the replacement.
func (m Metadata) importIntoFolder(ctx context.Context, prefix, etcdDir string, folder store.Identity) error {
	shared := len(m.file.Brokers) > 1 || m.file.Recovery != nil
	if shared && !embedded.HasMember(etcdDir) {
		if err := embedded.Found(ctx, etcdDir, slog.New(slog.DiscardHandler)); err != nil {
			return err
		}
	}
	err := withEmbeddedEtcd(ctx, prefix, etcdDir, func(client *metastore.Client) error { return m.stage(ctx, client) })
	if err != nil || !shared {
		return err
	}
	// The mark must be later than that of any earlier restore, even if this clock is behind.
	return membership.MarkRestored(etcdDir, m.file.ClusterID, max(time.Now().UnixMilli(), folder.RestoredAt+1))
}

func (m Metadata) stage(ctx context.Context, client *metastore.Client) error {
	text, err := m.file.Encode()
	if err != nil {
		return err
	}
	return client.StageImport(ctx, m.file.ClusterID, m.file.Level, text)
}

func withEtcdClient(c EtcdConfig, use func(*metastore.Client) error) error {
	client, err := metastore.Connect(Config{Etcd: c}.withDefaults().Etcd.clientOptions())
	if err != nil {
		return err
	}
	return errors.Join(use(client), client.Close())
}

// withEmbeddedEtcd runs the one-member etcd in etcdDir during the call of use.
func withEmbeddedEtcd(ctx context.Context, prefix, etcdDir string, use func(*metastore.Client) error) error {
	etcd, err := startEtcd(ctx, etcdDir, EtcdConfig{}, nil)
	if err != nil {
		return err
	}
	return errors.Join(withEtcdClient(EtcdConfig{Endpoints: etcd.Endpoints(), Prefix: prefix}, use), etcd.Close())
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
