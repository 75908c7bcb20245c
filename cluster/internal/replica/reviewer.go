package replica

import (
	"context"
	"log/slog"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
)

const (
	// reviewInterval is how often every replica is checked for lagging followers and for
	// faults. This one ticker serves all partitions.
	reviewInterval = 250 * time.Millisecond
	// reviewDelay is the wait between a request for a review and the review, so that a burst
	// of requests is served by one pass.
	reviewDelay = 5 * time.Millisecond
	// maxLoggedChanges is the most changes of one pass that each get a line in the log. Thousands
	// of lines would delay a failover's next pass.
	maxLoggedChanges = 32
)

// isrReviewer asks each replica whether its partition's in-sync set or leader should change, and
// writes those changes to etcd. It does so from one goroutine, so each partition has at most
// one such write in progress.
type isrReviewer struct {
	replicas *replicaRegistry
	observer clusterObserver
	fetchers *fetchers
	// due requests a review before the next tick.
	due wakeSignal
	// repairDue wakes the repairer.
	repairDue wakeSignal
	client    *metastore.Client
	logger    *slog.Logger
}

// run reviews the replicas at every tick and on every request, until ctx ends.
func (v *isrReviewer) run(ctx context.Context) {
	ticker := time.NewTicker(reviewInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-v.due:
			time.Sleep(reviewDelay)
		case <-ctx.Done():
			return
		}
		v.reviewAll(ctx)
	}
}

// reviewAll writes the changes that the replicas propose. On the same pass it replaces fetches
// that are out of date, and wakes the repairer if a log is damaged.
func (v *isrReviewer) reviewAll(ctx context.Context) {
	v.observer.recordRegistrations()
	cluster := v.observer.clusterState()
	var changes []meta.PartitionChange
	var proposers []*Replica
	for _, r := range v.replicas.all() {
		if leader, stale := r.lastFetchIsStale(); stale {
			v.fetchers.refetch(leader, r)
		}
		if damaged, _ := r.log.Faults(); damaged {
			v.repairDue.raise()
		}
		if change, ok := r.proposeMetadataChange(cluster); ok {
			changes, proposers = append(changes, change), append(proposers, r)
		}
	}
	revisions, err := v.client.ChangePartitions(ctx, changes...)
	if err != nil && ctx.Err() == nil {
		v.logger.Warn("cannot record changes of in-sync sets", "partitions", len(changes), "error", err)
	}
	level := slog.LevelInfo
	if len(changes) > maxLoggedChanges {
		level = slog.LevelDebug
		v.logger.Info("changing many partitions; each is logged at the debug level", "partitions", len(changes))
	}
	for i, r := range proposers {
		if next := changes[i].Next; revisions[i] != 0 {
			r.logger.Log(ctx, level, "partition changed", "leader", next.Leader, "leader_epoch", next.Epoch, "replicas", next.Replicas, "isr", next.ISR)
			if next.Resigned == r.self && next.Leader != r.self {
				r.logger.Warn("resigned the leadership, since this broker cannot write its log or reach its followers")
			}
		} else {
			r.recordFailedChange()
		}
	}
}
