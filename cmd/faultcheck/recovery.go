package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/workload"
	"github.com/millrace-mq/millrace/openapi"
)

// probeInterval is the wait between two probes of recovery. A probe may read every
// log, so probing more often would take CPU time from the cluster.
const probeInterval = 200 * time.Millisecond

// recoveryTimeoutError reports that a stage of recovery took longer than --patience.
type recoveryTimeoutError struct{ error }

// awaitRecoveryStage calls probe until it returns nil, and records how long that took. It
// returns a *recoveryTimeoutError if probe still fails after --patience.
func (r *faultRun) awaitRecoveryStage(stage string, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), r.Patience)
	defer cancel()
	began := time.Now()
	for err := probe(ctx); err != nil; err = probe(ctx) {
		if time.Sleep(probeInterval); ctx.Err() != nil {
			return &recoveryTimeoutError{fmt.Errorf("waited %v for %s: %w", r.Patience, stage, err)}
		}
	}
	r.Recovery = max(r.Recovery, time.Since(began))
	r.logf("waited %.1f s for %s", time.Since(began).Seconds(), stage)
	return nil
}

// awaitProgressAndInSync waits until new calls succeed, and every replica is in sync.
func (r *faultRun) awaitProgressAndInSync() error {
	since := r.load.Elapsed()
	return r.awaitRecoveryStage("full service", func(ctx context.Context) error {
		return errors.Join(r.load.CheckProgress(since), r.checkInSyncAndMovesDone(ctx))
	})
}

func (r *faultRun) checkInSyncAndMovesDone(ctx context.Context) error {
	for broker := 1; broker <= schedule.Members; broker++ {
		api := r.load.BrokerClient(broker)
		if err := errors.Join(r.operator.checkMovesDone(ctx, api), api.Ready(ctx, true)); err != nil {
			return fmt.Errorf("broker %d: %w", broker, err)
		}
	}
	return nil
}

// awaitRepair waits until a broker whose data was destroyed again holds every
// acknowledged record, and the queue's log as far as any broker holds it now. It
// reads the broker's files, rather than trusting the status that the broker reports.
func (r *faultRun) awaitRepair(broker int) error {
	ends, queueEnd := r.load.AcknowledgedEndOffsets(), slices.Max(r.queueLogEnds())
	return r.awaitRecoveryStage(fmt.Sprintf("the repair of broker %d", broker), func(ctx context.Context) error {
		for _, replica := range r.readReplicas() {
			if replica.Broker == broker && int64(len(replica.Records)) < ends[replica.Partition] {
				return errors.Join(fmt.Errorf("partition %d has %d of %d records. %s",
					replica.Partition, len(replica.Records), ends[replica.Partition], replica.Flaw), r.triggerDamageDetection(ctx, replica))
			}
		}
		if replica := r.readQueueReplicas()[broker-1]; replica.End() < queueEnd {
			err := fmt.Errorf("the queue's log ends at offset %d of %d. %s", replica.End(), queueEnd, replica.Flaw)
			if replica.Flaw != "" { // Once it is elected owner, the broker reads the queue's whole log and finds the damage.
				err = errors.Join(err, r.load.ElectQueueOwner(ctx, broker))
			}
			return err
		}
		return r.checkInSyncAndMovesDone(ctx)
	})
}

// triggerDamageDetection makes a broker discover the corruption in its replica. A broker finds
// damage in an old segment only when a client reads it, and clients read only from the leader,
// so this method elects the broker and fetches the damaged offset.
func (r *faultRun) triggerDamageDetection(ctx context.Context, replica history.Replica) error {
	if replica.Flaw == "" {
		return nil
	}
	api := r.load.BrokerClient(replica.Broker)
	if _, err := api.ElectLeader(ctx, workload.Topic, replica.Partition, openapi.ElectRequest{Broker: replica.Broker}); err != nil {
		return err
	}
	r.load.FetchOnce(ctx, replica.Partition, int64(len(replica.Records)))
	return nil
}

// stopProducersAndCatchUp waits until the cluster is fully in service, stops the producers, and
// waits until the readers, the group, the queue and the replicas have caught up.
func (r *faultRun) stopProducersAndCatchUp() error {
	if err := r.awaitProgressAndInSync(); err != nil {
		return err
	}
	if err := r.awaitRecoveryStage("the producers to finish", r.load.StopProducersAndAddReader); err != nil {
		return err
	}
	if err := r.awaitRecoveryStage("the queue to drain", r.checkDrainedAndSetQueueLogEnd); err != nil {
		return err
	}
	return r.awaitRecoveryStage("readers and replicas to catch up", func(ctx context.Context) error {
		return errors.Join(r.load.CheckReadersCaughtUp(), r.checkInSyncAndMovesDone(ctx))
	})
}

// checkDrainedAndSetQueueLogEnd returns nil once the queue has no unfinished record. It then sets
// queueLogEnd to an offset that a majority held before a later write was committed.
func (r *faultRun) checkDrainedAndSetQueueLogEnd(ctx context.Context) error {
	if err := r.load.CheckQueueDrained(ctx); err != nil {
		return err
	}
	end := r.queueLogEnds()[schedule.Members/2]
	if err := r.load.CommitNoOpToQueueLog(ctx); err != nil {
		return err
	}
	r.queueLogEnd = end
	return nil
}
