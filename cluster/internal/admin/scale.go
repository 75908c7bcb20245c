package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/plan"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Placement changes which brokers hold and lead partitions.
type Placement struct{ updater *Updater }

// NewPlacement returns a Placement that writes its changes to etcd through u.
func NewPlacement(u *Updater) *Placement { return &Placement{updater: u} }

// Rebalance starts moves that spread replicas and leaders evenly over the live brokers. It
// returns them together with the moves that were already under way. A dry run changes nothing.
func (a *Placement) Rebalance(ctx context.Context, dryRun bool) (Plan, error) {
	return a.updater.writeNewPlacement(ctx, dryRun, func(c plan.Cluster) ([]meta.TopicPartition, error) { return plan.Rebalance(c), nil })
}

// CancelMoves cancels every unfinished move. To keep the moves from starting again, it also
// ends unfinished drains, and lowers the replica count of a topic whose count was being raised
// to the fewest replicas that any of its partitions has.
func (a *Placement) CancelMoves(ctx context.Context) error {
	if err := a.updater.UpdateAndAwaitBrokers(ctx, a.stopDrainsAndReplicaIncreases); err != nil {
		return err
	}
	return a.cancelMovesOf(ctx, func(meta.TopicPartition) bool { return true })
}

func (a *Placement) cancelMovesOf(ctx context.Context, chosen func(meta.TopicPartition) bool) error {
	_, err := a.updater.writeNewPlacement(ctx, false, func(c plan.Cluster) ([]meta.TopicPartition, error) {
		return plan.CancelMovesAndReconcile(c, chosen), nil
	})
	return err
}

func (a *Placement) stopDrainsAndReplicaIncreases(ctx context.Context, view *meta.View) (revision int64, err error) {
	holders, fewest := map[int]bool{}, map[string]int{}
	for p := range view.Partitions() {
		origin := p.OriginalReplicas()
		for _, id := range origin {
			holders[id] = true
		}
		topicID := meta.UserTopicID(p.Topic.ID)
		if n, seen := fewest[topicID]; !seen || len(origin) < n {
			fewest[topicID] = len(origin)
		}
	}
	for id, broker := range view.Brokers {
		if broker.Draining && holders[id] {
			broker.Draining = false
			if revision, err = a.updater.client.UpdateBroker(ctx, id, broker); err != nil {
				return 0, err
			}
		}
	}
	for _, topic := range view.Topics {
		if n := fewest[topic.ID]; n < topic.Replicas {
			topic.Replicas, topic.MinInSync = n, min(topic.MinInSync, n)
			if revision, err = a.updater.client.UpdateTopic(ctx, topic, nil); err != nil {
				return 0, err
			}
		}
	}
	return revision, nil
}

// Drain moves every replica off a broker, whether or not it is running, and keeps new replicas
// from being placed on it. It returns the moves away from that broker.
func (a *Placement) Drain(ctx context.Context, id int, dryRun bool) ([]Move, error) {
	// Plan the moves before marking the broker as draining. Otherwise the controller would
	// plan them, and a small partition could finish moving before it was listed in the result.
	all, err := a.updater.writeNewPlacement(ctx, dryRun, func(c plan.Cluster) ([]meta.TopicPartition, error) {
		broker, known := c.Brokers[id]
		if !known {
			return nil, errNoBroker(id)
		}
		broker.Draining = true
		c.Brokers[id] = broker
		changed := plan.Reconcile(c)
		return changed, checkDrainable(id, c.Partitions, changed)
	})
	if err == nil && !dryRun {
		err = a.setDraining(ctx, id, true)
	}
	return slices.DeleteFunc(all.Moves, func(m Move) bool { return m.From != id }), err
}

func checkDrainable(id int, partitions, changed []meta.TopicPartition) error {
	destinations := map[meta.PartitionKey][]int{}
	for _, p := range slices.Concat(partitions, changed) {
		destinations[p.Key] = p.TargetReplicas()
	}
	for _, p := range partitions {
		if slices.Contains(destinations[p.Key], id) {
			return apierr.New(apierr.NotEnoughBrokers, "%s has nowhere to go from broker %d: every other broker "+
				"holds it already, or is down, full or draining; add a broker, or lower the topic's replicas", p.Topic.DescribePartition(p.Key.Index), id)
		}
	}
	return nil
}

// StopDraining lets a broker take replicas again, and cancels the unfinished moves away from
// it.
func (a *Placement) StopDraining(ctx context.Context, id int) error {
	if err := a.setDraining(ctx, id, false); err != nil {
		return err
	}
	return a.cancelMovesOf(ctx, func(p meta.TopicPartition) bool {
		return slices.Contains(p.OriginalReplicas(), id) && !slices.Contains(p.Target, id)
	})
}

func (a *Placement) setDraining(ctx context.Context, id int, draining bool) error {
	return a.updater.UpdateAndAwaitBrokers(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		broker, known := view.Brokers[id]
		if !known {
			return 0, errNoBroker(id)
		}
		broker.Draining = draining
		return a.updater.client.UpdateBroker(ctx, id, broker)
	})
}

// Forget removes a broker from the cluster's metadata. The broker must be stopped and hold no
// replicas.
func (a *Placement) Forget(ctx context.Context, id int) error {
	return a.updater.UpdateAndAwaitBrokers(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		broker, known := view.Brokers[id]
		_, alive := view.Live[id]
		held := 0
		for p := range view.Partitions() {
			if slices.Contains(p.Replicas, id) || slices.Contains(p.Target, id) {
				held++
			}
		}
		switch {
		case !known:
			return 0, errNoBroker(id)
		case held > 0:
			return 0, apierr.New(apierr.Conflict, "broker %d still holds or is to get %d replicas; drain it, and wait until it has none", id, held)
		}
		// Let the etcd transaction check that the broker is not running, because the view may
		// not show yet that it has stopped.
		revision, err := a.updater.client.ForgetBroker(ctx, id, broker)
		if alive && errors.Is(err, metastore.ErrConflict) {
			return 0, apierr.New(apierr.Conflict, "broker %d is running; stop it first", id)
		}
		return revision, err
	})
}

func errNoBroker(id int) error {
	return apierr.New(apierr.BrokerNotFound, "no broker %d; see GET /v1/cluster", id)
}
