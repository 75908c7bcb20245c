package replica

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/store"
)

// dataFolderCheck compares the data folder with the metadata when the broker starts.
type dataFolderCheck struct {
	self   int
	dir    *store.Dir
	client *metastore.Client
	cache  *metastore.Cache
	logger *slog.Logger
}

// reconcileWithMetadata renames aside the partition folders that the metadata does not know, and
// removes this broker from the in-sync set of every partition whose data it has lost. It returns
// the partitions whose logs an earlier process created.
//
// It must finish before any log is created. Otherwise a crash in between would leave a new,
// empty log that etcd still lists as in sync.
func (c dataFolderCheck) reconcileWithMetadata(ctx context.Context, folderReplaced bool) (preexisting map[meta.PartitionKey]bool, _ error) {
	holdings, err := c.dir.Holdings()
	if err != nil {
		return nil, err
	}
	view := c.cache.View()
	preexisting, missing := map[meta.PartitionKey]bool{}, map[meta.PartitionKey]bool{}
	for _, h := range holdings {
		key := meta.PartitionKey{TopicID: h.TopicID, Index: h.Partition}
		preexisting[key], missing[key] = true, h.Missing
		if err := c.setAsideIfUnknown(view, h); err != nil {
			return nil, err
		}
	}
	return preexisting, c.leaveInSyncSets(ctx, view, func(key meta.PartitionKey) bool { return folderReplaced || missing[key] })
}

// leaveInSyncSets removes this broker from the in-sync set of each partition for which lost
// returns true. It returns once a view shows the broker in none of those sets.
func (c dataFolderCheck) leaveInSyncSets(ctx context.Context, view *meta.View, lost func(meta.PartitionKey) bool) error {
	for {
		var changes []meta.PartitionChange
		for p := range view.Partitions() {
			if p.InSync(c.self) && lost(p.Key) {
				c.logger.Warn("this broker's copy is gone, so it leaves the in-sync set", "topic", p.Topic.Name, "partition", p.Key.Index)
				changes = append(changes, meta.PartitionChange{Key: p.Key, Next: p.WithoutISRMember(c.self)})
			}
		}
		if len(changes) == 0 {
			return nil
		}
		_, err := c.client.ChangePartitions(ctx, changes...)
		if err != nil {
			return err
		}
		// Each change was either applied or lost to another write, so a newer view will arrive.
		if view, err = c.cache.AwaitRevision(ctx, view.Revision+1); err != nil {
			return err
		}
	}
}

// setAsideIfUnknown renames a partition's folder aside, unless the view places the partition
// on this broker or orders this broker to delete it. If the folder is already gone, only the
// data folder's entry for it is removed.
func (c dataFolderCheck) setAsideIfUnknown(view *meta.View, h store.Holding) error {
	p := view.Partition(meta.PartitionKey{TopicID: h.TopicID, Index: h.Partition})
	deletionOrdered := slices.Contains(p.Dropped, c.self) || view.DeletionPending(h.TopicID, c.self)
	// If this broker was removed from the cluster, the controller is about to withdraw the orders
	// that tell it to delete logs. Those orders are therefore ignored.
	_, known := view.Brokers[c.self]
	switch {
	case slices.Contains(p.Replicas, c.self), deletionOrdered && known:
		return nil
	case h.Missing:
		return c.dir.Remove(h.PartitionID)
	}
	path, err := c.dir.SetAside(h.PartitionID)
	if err != nil {
		return fmt.Errorf("setting aside partition %d of topic %q: %w", h.Partition, h.Topic, err)
	}
	c.logger.Warn("set aside a partition folder that the metadata does not know; delete it if it is not needed", "path", path)
	return nil
}
