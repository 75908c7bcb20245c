package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/history"
	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/workload"
)

// probeInterval is the wait between two probes of recovery. A probe may read every
// log, so probing more often would take CPU time from the cluster.
const probeInterval = 300 * time.Millisecond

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
		if err := r.load.CheckProgress(since); err != nil {
			return err
		}
		return r.checkInSyncAndMovesDone(ctx)
	})
}

func (r *faultRun) checkInSyncAndMovesDone(ctx context.Context) error {
	for broker := 1; broker <= r.brokers(); broker++ {
		if err := r.load.BrokerClient(broker).Ready(ctx, true); err != nil {
			return fmt.Errorf("broker %d: %w", broker, err)
		}
	}
	if err := r.checkAllBrokersVote(ctx); err != nil {
		return err
	}
	return r.operator.checkMovesDone(ctx, r.load.BrokerClient(1))
}

// checkAllBrokersVote returns nil unless etcd is embedded and some broker's member is not a voter.
// A broker that lost its disk must vote again before the next one may lose its own.
func (r *faultRun) checkAllBrokersVote(ctx context.Context) error {
	if !r.Embedded {
		return nil
	}
	for asked := 1; asked <= r.brokers(); asked++ {
		status, err := r.load.BrokerClient(asked).Cluster(ctx)
		if err != nil {
			return err
		}
		for _, b := range status.Brokers {
			if b.MetadataRole != "voter" {
				return fmt.Errorf("broker %d says that broker %d has the metadata role %q", asked, b.ID, b.MetadataRole)
			}
		}
	}
	return nil
}

// awaitRepair waits until every log has all its copies again, undamaged and as long as the longest
// copy is now. It reads the brokers' files, rather than trusting the status that they report.
func (r *faultRun) awaitRepair() error {
	wanted, folders := map[workload.Log]int64{}, r.dataFolders()
	for _, log := range r.logs {
		for _, replica := range readCopies(folders, log, false) {
			wanted[log] = max(wanted[log], replica.End())
		}
	}
	return r.awaitRecoveryStage("the repair", func(ctx context.Context) error {
		if err := r.checkInSyncAndMovesDone(ctx); err != nil {
			return err
		}
		return r.checkCopies(ctx, wanted)
	})
}

// checkCopies returns nil if each log has exactly its number of copies, and all of them are
// undamaged and reach the wanted offset.
func (r *faultRun) checkCopies(ctx context.Context, wanted map[workload.Log]int64) error {
	folders := r.dataFolders()
	for _, log := range r.logs {
		copies := readCopies(folders, log, false)
		if len(copies) != workload.Replicas {
			return fmt.Errorf("%s has %d copies", log.Folder, len(copies))
		}
		for i, replica := range copies {
			if replica.Flaw != "" {
				err := fmt.Errorf("%s is damaged on broker %d: %s", log.Folder, replica.Broker, replica.Flaw)
				return errors.Join(err, r.triggerDamageDetection(ctx, log, replica, copies[(i+1)%len(copies)].Broker))
			} else if replica.End() < wanted[log] {
				return fmt.Errorf("%s ends at offset %d of %d on broker %d", log.Folder, replica.End(), wanted[log], replica.Broker)
			}
		}
	}
	return nil
}

// triggerDamageDetection makes a broker discover the corruption in its copy of a log. A broker finds
// damage in an old segment only when it reads it, which it does as the leader. A queue's owner
// reads its whole log when it is elected, so the log is first given to another broker.
func (r *faultRun) triggerDamageDetection(ctx context.Context, log workload.Log, replica history.Replica, otherBroker int) error {
	if log.IsQueue() {
		return errors.Join(r.load.ElectQueueOwner(ctx, otherBroker), r.load.ElectQueueOwner(ctx, replica.Broker))
	}
	return r.load.ElectAndFetch(ctx, log, replica.Broker, replica.End())
}

// stopProducersAndCatchUp waits until the cluster is fully in service, stops the producers, and
// waits until the readers, the group, the queue, the pipeline and the replicas have caught up.
func (r *faultRun) stopProducersAndCatchUp() error {
	if err := r.awaitProgressAndInSync(); err != nil {
		return err
	}
	if err := r.awaitRecoveryStage("the producers to finish", r.load.StopProducersAndAddReader); err != nil {
		return err
	}
	if err := r.awaitRecoveryStage("the queues to drain", r.checkDrainedAndSetQueueLogEnd); err != nil {
		return err
	}
	if err := r.awaitRecoveryStage("the pipeline to finish", r.load.ReadPipelineOutput); err != nil {
		return err
	}
	if err := r.awaitRecoveryStage("each replica of the table to be read", r.load.ReadTableFromEveryReplica); err != nil {
		return err
	}
	return r.awaitRecoveryStage("readers and replicas to catch up", func(ctx context.Context) error {
		if err := errors.Join(r.load.CheckReadersCaughtUp(), r.checkInSyncAndMovesDone(ctx)); err != nil {
			return err
		}
		return r.checkCopies(ctx, nil)
	})
}

// checkDrainedAndSetQueueLogEnd returns nil once the queues have no unfinished record. It then sets
// queueLogEnd to an offset that a majority held before a later write was committed.
func (r *faultRun) checkDrainedAndSetQueueLogEnd(ctx context.Context) error {
	if err := r.load.CheckQueuesDrained(ctx); err != nil {
		return err
	}
	ends := endOffsets(readCopies(r.dataFolders(), r.queueLog, false))
	if len(ends) != workload.Replicas {
		return fmt.Errorf("the queue's log has %d copies", len(ends))
	}
	if err := r.load.CommitNoOpToQueueLog(ctx); err != nil {
		return err
	}
	r.queueLogEnd = ends[len(ends)/2]
	return nil
}
