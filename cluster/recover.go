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
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/internal/durable"
	"github.com/millrace-mq/millrace/store"
)

// A recovery keeps these folders next to etcd's, whose name they extend.
const (
	oldEtcdSuffix = ".old" // This is the etcd from before the last recovery.
	newEtcdSuffix = ".new" // This one exists only while a command reads a member or builds a new etcd.
)

// registrationWait is how long a recovery waits for the registrations in an external etcd to expire.
// A snapshot brings back those of the brokers that were running when it was taken.
const registrationWait = 10 * time.Second

// Recovery rebuilds the metadata after etcd was restored from an older snapshot, was lost, or has lost
// its majority for good. It stages what is left in etcd as an import. As the brokers start, they
// replace that with the newest copy in their data folders, and check it against their logs as in any
// restore.
type Recovery struct {
	// DataDir is the data folder of any one stopped broker.
	DataDir string
	// Etcd is that broker's Config.Etcd.
	Etcd EtcdConfig
	// Lost lists the brokers for which the restore does not wait.
	Lost []int
	// KeepRetention is as for Metadata.Import.
	KeepRetention bool
}

// RecoveryPlan says what a Recovery keeps and gives up, as far as etcd and one data folder can tell.
type RecoveryPlan struct {
	Metadata Metadata
	// Awaited lists the brokers that must start before the cluster serves again.
	Awaited []int
	// Offline names the partitions and queues that have no in-sync replica on those brokers.
	Offline []string
	// Pushing names the queues that push, which lose their secrets.
	Pushing []string

	staged Metadata
	// replacesRestore means that etcd holds an import or a recovery that has not finished.
	replacesRestore bool
}

// Plan returns what Run would do, and changes nothing.
func (r Recovery) Plan(ctx context.Context) (plan RecoveryPlan, err error) {
	err = r.withDataFolder(func(dir *store.Dir) (err error) {
		plan, err = r.plan(ctx, dir)
		return err
	})
	return plan, err
}

// Run stages the recovery in an external etcd, or replaces the data folder's embedded one. It may be
// repeated until the restore has finished, also after a crash.
func (r Recovery) Run(ctx context.Context) (plan RecoveryPlan, err error) {
	err = r.withDataFolder(func(dir *store.Dir) (err error) {
		if plan, err = r.plan(ctx, dir); err != nil {
			return err
		}
		if r.Etcd.external() {
			return withEtcdClient(r.Etcd, func(client *metastore.Client) error { return plan.stageInPlace(ctx, client) })
		}
		return r.replaceEmbeddedEtcd(ctx, plan, dir.Identity())
	})
	return plan, err
}

func (r Recovery) withDataFolder(use func(*store.Dir) error) error {
	// Opening a folder would turn any folder into a data folder.
	if _, err := os.Stat(filepath.Join(r.DataDir, "identity.json")); err != nil {
		return fmt.Errorf("%q is no data folder: %w", r.DataDir, err)
	}
	return withDataFolder(r.DataDir, func(dir *store.Dir) error {
		switch folder := dir.Identity(); {
		case folder.ClusterID == "":
			return fmt.Errorf("the data folder %q has never been part of a cluster", r.DataDir)
		case folder.ExternalEtcd && !r.Etcd.external():
			return fmt.Errorf("the data folder %q belongs to a cluster on an external etcd; give --etcd", r.DataDir)
		case !folder.ExternalEtcd && r.Etcd.external():
			return fmt.Errorf("the data folder %q belongs to a cluster with etcd embedded; leave out --etcd", r.DataDir)
		}
		return use(dir)
	})
}

func (r Recovery) plan(ctx context.Context, dir *store.Dir) (plan RecoveryPlan, err error) {
	left, err := r.readRemains(ctx)
	if err != nil {
		return plan, err
	}
	staged, expected, err := backup.PlanRebuild(left, dir, time.Now())
	if err != nil {
		return plan, err
	}
	for _, id := range r.Lost {
		if _, known := expected.Brokers[id]; !known {
			return plan, fmt.Errorf("--lost names broker %d, which the cluster does not have", id)
		} else if id == dir.Identity().BrokerID {
			return plan, fmt.Errorf("--lost names broker %d, whose data folder this is", id)
		}
	}
	staged.Recovery, staged.KeepRetention = &backup.Recovery{Lost: r.Lost}, r.KeepRetention
	expected.Recovery = staged.Recovery
	return RecoveryPlan{
		Metadata: Metadata{expected}, Offline: expected.LogsInSyncOnlyOnLostBrokers(), Pushing: expected.QueuesThatPush(),
		Awaited: slices.DeleteFunc(slices.Sorted(maps.Keys(expected.Brokers)), func(id int) bool { return slices.Contains(r.Lost, id) }),
		staged:  Metadata{staged}, replacesRestore: left.StagedFile != nil,
	}, nil
}

// readRemains returns what is left in etcd, which is nothing if the data folder has no member of it.
func (r Recovery) readRemains(ctx context.Context) (left metastore.Remains, err error) {
	read := func(client *metastore.Client) (err error) {
		left, err = client.ReadRemains(ctx)
		return err
	}
	if r.Etcd.external() {
		err = withEtcdClient(r.Etcd, read)
		return left, err
	}
	// An earlier run may have been interrupted just after it moved etcd's folder.
	for _, etcdDir := range []string{etcdFolder(r.DataDir), etcdFolder(r.DataDir) + oldEtcdSuffix} {
		if member, ok := membership.MemberFolder(etcdDir); ok {
			if err := withCopyOfMember(ctx, r.Etcd.Prefix, member, r.DataDir, read); err != nil {
				return left, fmt.Errorf("reading the etcd in %q; if it is damaged, move that folder away and try again: %w", etcdDir, err)
			}
			break
		}
	}
	return left, nil
}

func (p RecoveryPlan) stageInPlace(ctx context.Context, client *metastore.Client) error {
	text, err := p.staged.Encode()
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, registrationWait)
	defer cancel()
	for {
		err := client.StageRebuild(ctx, p.staged.file.ClusterID, p.staged.file.Level, text)
		if !errors.Is(err, metastore.ErrBrokersRegistered) || !pause.For(waiting, restoreInterval) {
			return err
		}
	}
}

func (r Recovery) replaceEmbeddedEtcd(ctx context.Context, plan RecoveryPlan, folder store.Identity) error {
	current := etcdFolder(r.DataDir)
	if err := os.RemoveAll(current + newEtcdSuffix); err != nil {
		return err
	}
	if err := plan.staged.importIntoFolder(ctx, r.Etcd.Prefix, current+newEtcdSuffix, folder); err != nil {
		return errors.Join(err, os.RemoveAll(current+newEtcdSuffix))
	}
	// A repeated recovery keeps the etcd from before the first one.
	_, hasMember := membership.MemberFolder(current)
	if _, hasOld := membership.MemberFolder(current + oldEtcdSuffix); hasMember && (!hasOld || !plan.replacesRestore) {
		if err := replaceFolder(current, current+oldEtcdSuffix); err != nil {
			return err
		}
	}
	return replaceFolder(current+newEtcdSuffix, current)
}

// withCopyOfMember runs a copy of a stopped etcd member during the call of use, because a member of a
// shared etcd cannot be started without a quorum. The caller holds the lock of the data folder.
func withCopyOfMember(ctx context.Context, prefix, member, dataDir string, use func(*metastore.Client) error) (err error) {
	scratch := etcdFolder(dataDir) + newEtcdSuffix
	if err := os.RemoveAll(scratch); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := embedded.CopyAsOnlyMember(member, scratch); err != nil {
		return err
	}
	return withEmbeddedEtcd(ctx, prefix, scratch, use)
}

// replaceFolder durably renames from to to, which it deletes first.
func replaceFolder(from, to string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(to))
}
