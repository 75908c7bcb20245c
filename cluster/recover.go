package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/backup"
	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/membership"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/store"
)

// A recovery keeps these folders next to etcd's, whose name they extend.
const (
	oldEtcdSuffix = ".old" // This is the etcd from before the last recovery.
	newEtcdSuffix = ".new" // This one exists only while a command reads a member or builds a new etcd.
)

// Recovery founds a new embedded etcd from one surviving member, after the voters have lost their
// majority for good. It is an export from that member and an import into its folder, so the brokers
// check the metadata against their logs as in any restore.
type Recovery struct {
	// DataDir is the data folder of the stopped survivor.
	DataDir string
	// EtcdPrefix is EtcdConfig.Prefix.
	EtcdPrefix string
	// Lost lists the brokers for which the restore does not wait.
	Lost []int
	// KeepRetention is as for Metadata.Import.
	KeepRetention bool
}

// RecoveryPlan says what a Recovery keeps and gives up.
type RecoveryPlan struct {
	Metadata Metadata
	// Awaited lists the brokers that must start before the cluster serves again, the survivor included.
	Awaited []int
	// Offline names the partitions and queues that have no in-sync replica on those brokers.
	Offline []string
}

// Plan returns what Run would do, and changes nothing.
func (r Recovery) Plan(ctx context.Context) (plan RecoveryPlan, err error) {
	err = r.withDataFolder(func(dir *store.Dir) (err error) {
		plan, _, err = r.plan(ctx, dir.Identity())
		return err
	})
	return plan, err
}

// Run replaces the survivor's etcd. It may be repeated until the restore has finished, also after a crash.
func (r Recovery) Run(ctx context.Context) (plan RecoveryPlan, err error) {
	err = r.withDataFolder(func(dir *store.Dir) (err error) {
		var source string
		if plan, source, err = r.plan(ctx, dir.Identity()); err != nil {
			return err
		}
		current := etcdFolder(r.DataDir)
		if err := plan.Metadata.importIntoFolder(ctx, r.EtcdPrefix, current+newEtcdSuffix, dir.Identity()); err != nil {
			return errors.Join(err, os.RemoveAll(current+newEtcdSuffix))
		}
		if source == current {
			err = replaceFolder(current, current+oldEtcdSuffix)
		}
		if err != nil {
			return err
		}
		return replaceFolder(current+newEtcdSuffix, current)
	})
	return plan, err
}

func (r Recovery) withDataFolder(use func(*store.Dir) error) error {
	// Opening a folder would turn any folder into a data folder.
	if _, err := os.Stat(filepath.Join(r.DataDir, "identity.json")); err != nil {
		return fmt.Errorf("%q is no data folder: %w", r.DataDir, err)
	}
	return withDataFolder(r.DataDir, use)
}

// plan also returns the etcd folder from which it read the metadata.
func (r Recovery) plan(ctx context.Context, folder store.Identity) (plan RecoveryPlan, source string, err error) {
	source = etcdFolder(r.DataDir)
	plan.Metadata, err = exportFromMember(ctx, r.EtcdPrefix, source, r.DataDir, folder)
	// If an earlier run was interrupted, or its restore has not finished, start again from what it read.
	if (errors.Is(err, errNoMember) || errors.Is(err, metastore.ErrImportPending)) && membership.Belongs(source+oldEtcdSuffix) {
		source += oldEtcdSuffix
		plan.Metadata, err = exportFromMember(ctx, r.EtcdPrefix, source, r.DataDir, folder)
	}
	if err != nil {
		return plan, "", err
	}
	file := &plan.Metadata.file
	for _, id := range r.Lost {
		if _, known := file.Brokers[id]; !known {
			return plan, "", fmt.Errorf("--lost names broker %d, which the cluster does not have", id)
		} else if id == folder.BrokerID {
			return plan, "", fmt.Errorf("--lost names broker %d, whose data folder this is", id)
		}
	}
	file.Recovery.Lost, file.KeepRetention = r.Lost, r.KeepRetention
	plan.Awaited = slices.DeleteFunc(slices.Sorted(maps.Keys(file.Brokers)), func(id int) bool { return slices.Contains(r.Lost, id) })
	plan.Offline = file.LogsInSyncOnlyOnLostBrokers()
	return plan, source, nil
}

var errNoMember = errors.New("holds no etcd member; use the folder of a broker whose metadata_role was voter or learner")

// exportFromMember exports what a stopped member of a shared etcd has applied. That member cannot be
// started without a quorum, so a copy of it is. The caller holds the lock of the data folder.
func exportFromMember(ctx context.Context, prefix, etcdDir, dataDir string, folder store.Identity) (m Metadata, err error) {
	member, ok := membership.MemberFolder(etcdDir)
	if !ok || folder.ExternalEtcd {
		return m, fmt.Errorf("the data folder %q %w", dataDir, errNoMember)
	}
	scratch := etcdFolder(dataDir) + newEtcdSuffix
	if err := os.RemoveAll(scratch); err != nil {
		return m, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := embedded.CopyAsOnlyMember(member, scratch); err != nil {
		return m, err
	}
	err = withEmbeddedEtcd(ctx, prefix, scratch, func(client *metastore.Client) (err error) {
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

// replaceFolder durably renames from to to, which it deletes first.
func replaceFolder(from, to string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	parent, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}
