package controller

import (
	"context"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/plan"
)

// advanceMoves takes the first of these steps that has work to do: withdrawing orders to
// forgotten brokers, setting targets for partitions that need them, and adding the new replicas
// of moves. Each write produces a new view, which triggers the next step. All the state is in
// etcd, so a new controller continues where the last one stopped.
func (c *Controller) advanceMoves(ctx context.Context, view *meta.View) error {
	var needsReconcile, moving bool
	for p := range view.Partitions() {
		needsReconcile, moving = needsReconcile || plan.NeedsReconcile(p, view.Brokers), moving || p.Moving()
	}
	next := withoutForgottenDropOrders(view)
	if len(next) == 0 && needsReconcile {
		next = plan.Reconcile(plan.ClusterOf(view))
	}
	if len(next) == 0 && moving {
		next = plan.StartMoves(plan.ClusterOf(view))
	}
	changes := make([]meta.PartitionChange, len(next))
	for i, p := range next {
		changes[i] = meta.PartitionChange{Key: p.Key, Next: p.Partition, Term: view.Controller.Term}
	}
	_, err := c.Client.ChangePartitions(ctx, changes...)
	return err
}

// withoutForgottenDropOrders finds the partitions that wait for a forgotten broker to delete its
// replica. It returns each of them with one such order removed.
func withoutForgottenDropOrders(view *meta.View) (changed []meta.TopicPartition) {
	for p := range view.Partitions() {
		if ids := forgottenBrokers(view, p.Dropped); len(ids) > 0 {
			p.Partition = p.WithoutDropOrder(ids[0])
			changed = append(changed, p)
		}
	}
	return changed
}

// dropForgottenBrokersFromDeletions removes forgotten brokers from the deletion orders of topics,
// so that a deletion does not wait for them forever.
func (c *Controller) dropForgottenBrokersFromDeletions(ctx context.Context, view *meta.View) error {
	for topicID, order := range view.Deleted {
		for _, id := range forgottenBrokers(view, order.Pending) {
			if err := c.Client.DeleteTopicDataIfOrdered(ctx, topicID, id, func() error { return nil }); err != nil {
				return err
			}
		}
	}
	return nil
}

// forgottenBrokers returns those of ids that an operator has removed from the cluster.
func forgottenBrokers(view *meta.View, ids []int) []int {
	return slices.DeleteFunc(slices.Clone(ids), func(id int) bool {
		_, known := view.Brokers[id]
		return known
	})
}
