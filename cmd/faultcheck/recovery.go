package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/workload"
	"github.com/millrace-mq/millrace/openapi"
)

// probeInterval leaves the processor to the cluster: a probe may read every log.
const probeInterval = 200 * time.Millisecond

// stallError is a stage of recovery that outlasted the patience.
type stallError struct{ error }

// await repeats a probe until it passes.
func (r *run) await(stage string, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), r.Patience)
	defer cancel()
	began := time.Now()
	for err := probe(ctx); err != nil; err = probe(ctx) {
		if time.Sleep(probeInterval); ctx.Err() != nil {
			return &stallError{fmt.Errorf("waited %v for %s: %w", r.Patience, stage, err)}
		}
	}
	r.Recovery = max(r.Recovery, time.Since(began))
	r.note("waited %.1f s for %s", time.Since(began).Seconds(), stage)
	return nil
}

// awaitService waits until new calls succeed, and every replica is in sync.
func (r *run) awaitService() error {
	since := r.load.Now()
	return r.await("full service", func(ctx context.Context) error {
		return errors.Join(r.load.Flowing(since), r.inSync(ctx))
	})
}

func (r *run) inSync(ctx context.Context) error {
	for broker := 1; broker <= schedule.Members; broker++ {
		api := r.load.Broker(broker)
		if err := errors.Join(r.operator.atRest(ctx, api), api.Ready(ctx, true)); err != nil {
			return fmt.Errorf("broker %d: %w", broker, err)
		}
	}
	return nil
}

// awaitRepair waits until a broker whose data was destroyed holds all that has
// been acknowledged, by its files and not by its own word.
func (r *run) awaitRepair(broker int) error {
	ends := r.load.Acknowledged()
	return r.await(fmt.Sprintf("the repair of broker %d", broker), func(ctx context.Context) error {
		for _, replica := range r.replicas() {
			if replica.Broker == broker && int64(len(replica.Records)) < ends[replica.Partition] {
				return errors.Join(fmt.Errorf("partition %d has %d of %d records. %s",
					replica.Partition, len(replica.Records), ends[replica.Partition], replica.Flaw), r.scrub(ctx, replica))
			}
		}
		return r.inSync(ctx)
	})
}

// scrub makes a broker meet the flaw in its copy. Damage to an old segment is
// found only by a read, and only a leader is read.
func (r *run) scrub(ctx context.Context, replica history.Replica) error {
	if replica.Flaw == "" {
		return nil
	}
	api := r.load.Broker(replica.Broker)
	if _, err := api.ElectLeader(ctx, workload.Topic, replica.Partition, openapi.ElectRequest{Broker: replica.Broker}); err != nil {
		return err
	}
	r.load.Read(ctx, replica.Partition, int64(len(replica.Records)))
	return nil
}

// drain sees the cluster back in service, stops the producers, and lets the
// readers and the group finish.
func (r *run) drain() error {
	if err := r.awaitService(); err != nil {
		return err
	}
	if err := r.await("the producers to finish", r.load.Drain); err != nil {
		return err
	}
	return r.await("readers and replicas to catch up", func(ctx context.Context) error {
		return errors.Join(r.load.CaughtUp(), r.inSync(ctx))
	})
}
