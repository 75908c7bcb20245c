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

// moveOperator carries out Move faults through the API, as a human operator would.
// Other faults can make its calls fail or take effect late, so it repeatedly
// compares the cluster with the desired state and corrects the difference.
type moveOperator struct {
	load *workload.Workload
	// drained is the id of the broker that should hold no replicas, while each other
	// broker holds a replica of every partition. If it is 0, all brokers should hold
	// a replica of every partition.
	drained atomic.Int64
	// cancel and rebalance are true while a CancelMoves or Rebalance call is needed
	// and has not yet succeeded.
	cancel, rebalance atomic.Bool
}

// setDesiredState sets the desired state for the start or the end of a Move fault.
func (o *moveOperator) setDesiredState(step schedule.Step) {
	if !step.Heal {
		o.drained.Store(int64(step.Fault.Other))
		return
	}
	o.drained.Store(0)
	o.cancel.Store(step.Fault.Dice%2 == 0)
	o.rebalance.Store(true)
}

// reconcileForever calls reconcile through a random broker every operatorInterval. It never
// returns, and ends with the run's process.
func (o *moveOperator) reconcileForever() {
	for range time.Tick(operatorInterval) {
		_ = o.reconcile(context.Background(), o.load.BrokerClient(1+rand.IntN(schedule.Members))) // a failure is retried on the next tick
	}
}

// reconcile makes the next API call that brings the cluster closer to the desired
// state, if any is needed.
func (o *moveOperator) reconcile(ctx context.Context, api *client.Client) error {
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

// checkMovesDone returns nil if the broker behind api reports that no move is
// unfinished and that every broker again has a replica of each partition
// and of the queue's log.
func (o *moveOperator) checkMovesDone(ctx context.Context, api *client.Client) error {
	if o.cancel.Load() || o.rebalance.Load() {
		return errors.New("the calls that end a move have not succeeded")
	}
	status, err := api.Cluster(ctx)
	if err != nil {
		return err
	}
	for _, b := range status.Brokers {
		if b.Draining || b.Replicas != workload.Partitions+1 {
			return fmt.Errorf("a move has left %+v", b)
		}
	}
	moves, err := api.Moves(ctx)
	if len(moves) > 0 {
		return fmt.Errorf("%d moves are unfinished, the first of partition %d", len(moves), moves[0].Partition)
	}
	return err
}
