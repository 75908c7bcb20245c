package replica

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/restorecheck"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// dropsPerPass is the most moved replicas that are deleted for one view, so that a long list
// of deletions does not delay the opening of logs.
const dropsPerPass = 16

// logDeleter is the only part of a broker that deletes a partition's data. It does so only
// on an order in etcd, which is written when a topic is deleted or a move drops a replica.
type logDeleter struct {
	self     int
	replicas *replicaRegistry
	roles    *roleAssigner
	dir      *store.Dir
	client   *metastore.Client
	recorder *restorecheck.Recorder
	logger   *slog.Logger
}

// applyDeletionOrders carries out the view's deletion orders for this broker, and reports whether
// it finished all of them.
func (d *logDeleter) applyDeletionOrders(ctx context.Context, view *meta.View) (complete bool) {
	topicsDone := d.deleteTopics(ctx, view)
	replicasDone := d.deleteDroppedReplicas(ctx, view)
	return topicsDone && replicasDone
}

func (d *logDeleter) deleteTopics(ctx context.Context, view *meta.View) (complete bool) {
	complete = true
	for topicID, order := range view.Deleted {
		if !slices.Contains(order.Pending, d.self) {
			continue
		}
		for _, r := range d.replicas.all() {
			if meta.DeletionCovers(topicID, r.id.TopicID) {
				d.roles.retireAndUnregister(r.partitionKey())
			}
		}
		remove := d.withViewRecordedFirst(ctx, func() error { return d.removeTopicLogs(topicID) })
		if err := d.client.DeleteTopicDataIfOrdered(ctx, topicID, d.self, remove); err != nil {
			d.logger.Warn("cannot yet delete a topic's data", "topic", order.Name, "error", err)
			complete = false
		}
	}
	return complete
}

func (d *logDeleter) deleteDroppedReplicas(ctx context.Context, view *meta.View) (complete bool) {
	complete = true
	dropped := 0
	for p := range view.Partitions() {
		if !slices.Contains(p.Dropped, d.self) {
			continue
		}
		found := false
		err := d.client.DropReplicaIfOrdered(ctx, p.Key, d.self, d.withViewRecordedFirst(ctx, func() error { found = true; return d.deleteOrSetAsideReplica(p) }))
		if err != nil {
			d.logger.Warn("cannot yet delete a copy that has moved away", "topic", p.Topic.Name, "partition", p.Key.Index, "error", err)
			complete = false
		} else if found {
			d.logger.Info("removed a copy that has moved away", "topic", p.Topic.Name, "partition", p.Key.Index)
			// DropReplicaIfOrdered has removed the order from etcd, so a new view will start the next pass.
			dropped++
		}
		if dropped == dropsPerPass || apierr.Is(err, apierr.MetadataUnavailable) {
			return false
		}
	}
	return complete
}

// withViewRecordedFirst returns a function that first has package restorecheck record the current
// view, and then calls remove. The broker will thus notice if etcd is later restored to a time when
// the deleted logs still existed.
func (d *logDeleter) withViewRecordedFirst(ctx context.Context, remove func() error) func() error {
	return func() error {
		if err := d.recorder.RecordCurrentView(ctx); err != nil {
			return err
		}
		return remove()
	}
}

// deleteOrSetAsideReplica retires a replica that a move has dropped, and deletes its log. If the log
// holds committed records that its leader lacks, its folder is renamed aside instead.
func (d *logDeleter) deleteOrSetAsideReplica(p meta.TopicPartition) error {
	if r := d.replicas.get(p.Key); r != nil && r.hasRecordsThatLeaderLacks() {
		path, err := d.dir.SetAside(logID(p))
		if err != nil {
			return err
		}
		r.logger.Warn("set aside a copy that has moved away, since it holds committed records that its leader lacks", "path", path)
		d.roles.retireAndUnregister(p.Key)
		return nil
	}
	d.roles.retireAndUnregister(p.Key)
	return d.dir.Remove(logID(p))
}

// removeTopicLogs deletes every log of a topic and of its queues from the data folder, whether it is open or not.
func (d *logDeleter) removeTopicLogs(topicID string) error {
	holdings, err := d.dir.Holdings()
	for _, h := range holdings {
		if meta.DeletionCovers(topicID, h.TopicID) {
			err = errors.Join(err, d.dir.Remove(h.PartitionID))
		}
	}
	return err
}
