package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/workload"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const operatorInterval = 100 * time.Millisecond

// operator carries out the faults that are moves. Other faults make its calls
// fail or take effect late, so it keeps comparing the cluster with its goal.
type operator struct {
	load *workload.Workload
	// drained is the broker that is to hold nothing, while the others have a
	// replica each. At 0, every broker is to have one.
	drained atomic.Int64
	// cancel and rebalance are calls that it still owes.
	cancel, rebalance atomic.Bool
}

func (o *operator) take(step schedule.Step) {
	if !step.Heal {
		o.drained.Store(int64(step.Fault.Other))
		return
	}
	o.drained.Store(0)
	o.cancel.Store(step.Fault.Dice%2 == 0)
	o.rebalance.Store(true)
}

// run lasts as long as the run's process.
func (o *operator) run() {
	for range time.Tick(operatorInterval) {
		_ = o.steer(context.Background(), o.load.Broker(1+rand.IntN(schedule.Members))) // the next turn tries again
	}
}

func (o *operator) steer(ctx context.Context, api *client.Client) error {
	if o.cancel.Load() {
		if err := api.CancelMoves(ctx); err != nil {
			return err
		}
		o.cancel.Store(false)
	}
	drained, replicas := int(o.drained.Load()), schedule.Members
	if drained != 0 {
		replicas--
	}
	status, err := api.Cluster(ctx)
	if err != nil {
		return err
	}
	for _, b := range status.Brokers {
		if b.Draining && b.ID != drained {
			return api.StopDraining(ctx, b.ID)
		}
	}
	switch topic, err := api.Topic(ctx, workload.Topic); {
	case err != nil:
		return err
	case topic.Replicas != replicas:
		_, err = api.AlterTopic(ctx, workload.Topic, openapi.TopicSettings{Replicas: &replicas})
		return err
	case drained != 0 && !status.Brokers[drained-1].Draining:
		_, err = api.DrainBroker(ctx, drained, openapi.MoveRequest{})
		return err
	case o.rebalance.Load():
		_, err = api.Rebalance(ctx, openapi.MoveRequest{})
		o.rebalance.Store(err != nil)
		return err
	}
	return nil
}

// atRest returns nil if, as a broker sees it, the last move is over and every
// broker has a replica of each partition again.
func (o *operator) atRest(ctx context.Context, api *client.Client) error {
	if o.cancel.Load() || o.rebalance.Load() {
		return errors.New("the calls that end a move have not succeeded")
	}
	status, err := api.Cluster(ctx)
	if err != nil {
		return err
	}
	for _, b := range status.Brokers {
		if b.Draining || b.Replicas != workload.Partitions {
			return fmt.Errorf("a move has left %+v", b)
		}
	}
	moves, err := api.Moves(ctx)
	if len(moves) > 0 {
		return fmt.Errorf("%d moves are unfinished, the first of partition %d", len(moves), moves[0].Partition)
	}
	return err
}
