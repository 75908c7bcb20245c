package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/workload"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// operatorRetry is how long the operator waits after a call has failed.
const operatorRetry = 200 * time.Millisecond

// moveOperator carries out Move faults through the API, as a human operator would.
// Other faults can make its calls fail or take effect late, so it compares the
// cluster with the desired state and corrects the difference.
type moveOperator struct {
	load    *workload.Workload
	brokers int
	// wake has a value while the cluster may differ from the desired state.
	wake chan struct{}
	// drained is the id of the broker that should hold no replicas, or 0.
	drained atomic.Int64
	// cancel and rebalance are true while a CancelMoves or Rebalance call is needed
	// and has not yet succeeded.
	cancel, rebalance atomic.Bool
}

// startMoveOperator starts an operator, which ends with the run's process.
func startMoveOperator(load *workload.Workload, brokers int) *moveOperator {
	o := &moveOperator{load: load, brokers: brokers, wake: make(chan struct{}, 1)}
	go func() {
		for attempt := 0; ; attempt++ {
			<-o.wake
			changed, err := o.reconcile(context.Background(), load.BrokerClient(1+attempt%brokers))
			if err != nil {
				time.Sleep(operatorRetry)
			}
			if changed || err != nil {
				o.reconcileSoon()
			}
		}
	}()
	return o
}

func (o *moveOperator) reconcileSoon() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// setDesiredState sets the desired state for the start or the end of a Move fault.
func (o *moveOperator) setDesiredState(step schedule.Step) {
	defer o.reconcileSoon()
	if !step.Heal {
		o.drained.Store(int64(step.Fault.Other))
		return
	}
	o.drained.Store(0)
	o.cancel.Store(step.Fault.Dice%2 == 0)
	o.rebalance.Store(true)
}

// reconcile makes the next API call that brings the cluster closer to the desired
// state. changed is false if none was needed.
func (o *moveOperator) reconcile(ctx context.Context, api *client.Client) (changed bool, _ error) {
	if o.cancel.Load() {
		err := api.CancelMoves(ctx)
		o.cancel.Store(err != nil)
		return true, err
	}
	drained, replicas := int(o.drained.Load()), workload.Replicas
	if drained != 0 {
		replicas = min(replicas, o.brokers-1)
	}
	status, err := api.Cluster(ctx)
	if err != nil {
		return false, err
	}
	for _, b := range status.Brokers {
		if b.Draining && b.ID != drained {
			return true, api.StopDraining(ctx, b.ID)
		}
	}
	topics, err := api.Topics(ctx)
	if err != nil {
		return false, err
	}
	for _, topic := range topics {
		if topic.Replicas != replicas {
			_, err = api.AlterTopic(ctx, topic.Name, openapi.TopicSettings{Replicas: &replicas})
			return true, err
		}
	}
	switch {
	case drained != 0 && !slices.ContainsFunc(status.Brokers, func(b openapi.Broker) bool { return b.Draining }):
		_, err = api.DrainBroker(ctx, drained, openapi.MoveRequest{})
		return true, err
	case o.rebalance.Load():
		_, err = api.Rebalance(ctx, openapi.MoveRequest{})
		o.rebalance.Store(err != nil)
		return true, err
	}
	return false, nil
}

// checkMovesDone returns nil if the cluster is in the desired state as the broker behind api sees
// it, and no move is unfinished. A call that took effect late can undo the desired state, so this
// corrects any difference that it finds.
func (o *moveOperator) checkMovesDone(ctx context.Context, api *client.Client) error {
	if changed, err := o.reconcile(ctx, api); changed || err != nil {
		return errors.Join(errors.New("the calls that end a move have not succeeded"), err)
	}
	moves, err := api.Moves(ctx)
	if len(moves) > 0 {
		return fmt.Errorf("%d moves are unfinished, the first of %s/%d", len(moves), moves[0].Topic, moves[0].Partition)
	}
	return err
}
