package controller

import (
	"context"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/plan"
)

// steerMoves keeps no state of its own, so any controller goes on where the
// last one stopped. Each write brings a new view, and with it the next step.
func (c *Controller) steerMoves(ctx context.Context, view *meta.View) error {
	var astray, moving bool
	for p := range view.Partitions() {
		astray, moving = astray || plan.NeedsReconcile(p, view.Brokers), moving || p.Moving()
	}
	next := ordersToForgotten(view)
	if len(next) == 0 && astray {
		next = plan.Reconcile(plan.Of(view))
	}
	if len(next) == 0 && moving {
		next = plan.Start(plan.Of(view))
	}
	changes := make([]meta.PartitionChange, len(next))
	for i, p := range next {
		changes[i] = meta.PartitionChange{Key: p.Key, Next: p.Partition, Term: view.Controller.Term}
	}
	_, err := c.Client.ChangePartitions(ctx, changes...)
	return err
}

// ordersToForgotten returns, without those orders, the partitions that wait for
// a forgotten broker to delete its copy.
func ordersToForgotten(view *meta.View) (discharged []meta.TopicPartition) {
	for p := range view.Partitions() {
		if ids := forgotten(view, p.Dropped); len(ids) > 0 {
			p.Partition = p.WithoutDropOrder(ids[0])
			discharged = append(discharged, p)
		}
	}
	return discharged
}

// excuseForgotten keeps deleted topics from waiting for forgotten brokers.
func (c *Controller) excuseForgotten(ctx context.Context, view *meta.View) error {
	for topicID, order := range view.Deleted {
		for _, id := range forgotten(view, order.Pending) {
			if err := c.Client.DeleteTopicData(ctx, topicID, id, func() error { return nil }); err != nil {
				return err
			}
		}
	}
	return nil
}

func forgotten(view *meta.View, ids []int) []int {
	return slices.DeleteFunc(slices.Clone(ids), func(id int) bool {
		_, known := view.Brokers[id]
		return known
	})
}
