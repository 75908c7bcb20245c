package admin

import (
	"context"
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/plan"
)

// writeNewPlacement writes the partition records that decide returns, and calls decide again if one
// of those partitions has changed in the meantime. It returns all unfinished moves, including those
// that were already under way.
func (u *Updater) writeNewPlacement(ctx context.Context, dryRun bool, decide func(plan.Cluster) ([]meta.TopicPartition, error)) (Plan, error) {
	var pending movingPartitions
	err := u.UpdateAndAwaitBrokers(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		c := plan.ClusterOf(view)
		if pending == nil {
			pending = movingPartitions{}
			pending.addOrRemove(c.Partitions...)
		}
		next, err := decide(c)
		if err != nil || dryRun {
			pending.addOrRemove(next...)
			return 0, err
		}
		changes := make([]meta.PartitionChange, len(next))
		for i, p := range next {
			changes[i] = meta.PartitionChange{Key: p.Key, Next: p.Partition}
		}
		revisions, err := u.client.ChangePartitions(ctx, changes...)
		for i, revision := range revisions {
			if revision != 0 {
				pending.addOrRemove(next[i])
			}
		}
		if err == nil && slices.Contains(revisions, 0) {
			err = metastore.ErrConflict
		}
		// Return at least the view's revision. The controller may already have written the
		// same targets, and every broker must apply those too.
		return slices.Max(append(revisions, view.Revision)), err
	})
	return pending.toPlan(), err
}

// movingPartitions holds the records of partitions that have an unfinished move.
type movingPartitions map[meta.PartitionKey]meta.TopicPartition

func (pending movingPartitions) addOrRemove(partitions ...meta.TopicPartition) {
	for _, p := range partitions {
		if p.Moving() {
			pending[p.Key] = p
		} else {
			delete(pending, p.Key)
		}
	}
}

func (pending movingPartitions) toPlan() (all Plan) {
	for _, p := range slices.SortedFunc(maps.Values(pending), plan.ComparePartitions) {
		for _, m := range p.Moves() {
			all.Moves = append(all.Moves, Move{Topic: p.Topic.UserVisibleName(), Queue: p.Topic.Queue, Partition: p.Key.Index, From: m.From, To: m.To, key: p.Key})
		}
		if from, to := p.Replicas[0], p.Target[0]; from != to {
			all.Leaders = append(all.Leaders, LeaderChange{Topic: p.Topic.UserVisibleName(), Queue: p.Topic.Queue, Partition: p.Key.Index, From: from, To: to})
		}
	}
	return all
}
