package admin

import (
	"context"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Elect makes a broker the partition's leader, and also its preferred leader, so that the
// leadership stays there. A replica may lack acknowledged records if it is outside the in-sync
// set, is damaged or has just restarted. Such a replica is elected only with acceptDataLoss.
func (a *Placement) Elect(ctx context.Context, t catalog.Topic, partition, broker int, acceptDataLoss bool) error {
	if err := catalog.CheckPartition(t, partition); err != nil {
		return err
	}
	return a.updater.elect(ctx, partition, broker, acceptDataLoss, func(view *meta.View) (meta.Topic, error) {
		return a.updater.catalog.LookUpSameTopic(view, t)
	})
}

// elect holds an election in a partition of the topic that lookUp finds.
func (u *Updater) elect(ctx context.Context, partition, broker int, acceptDataLoss bool, lookUp func(*meta.View) (meta.Topic, error)) error {
	return u.UpdateAndAwaitBrokers(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		t, err := lookUp(view)
		if err != nil {
			return 0, err
		}
		key := meta.PartitionKey{TopicID: t.ID, Index: partition}
		next, err := u.partitionAfterElection(ctx, view, key, t.DescribePartition(partition), broker, acceptDataLoss)
		if err != nil {
			return 0, err
		}
		revisions, err := u.client.ChangePartitions(ctx, meta.PartitionChange{Key: key, Next: next, Promotes: broker, PromotesRevision: view.Live[broker].Revision})
		if err != nil {
			return 0, err
		} else if revisions[0] == 0 {
			return 0, metastore.ErrConflict
		}
		if next.LostDataSinceEpoch(next.Epoch - 1) {
			u.logger.Warn("an operator accepted data loss", "topic", t.Name, "partition", partition, "leader", broker)
		}
		return revisions[0], nil
	})
}

func (u *Updater) partitionAfterElection(ctx context.Context, view *meta.View, key meta.PartitionKey, name string, broker int, acceptDataLoss bool) (meta.Partition, error) {
	p := view.Partition(key)
	_, known := view.Brokers[broker]
	live, alive := view.Live[broker]
	switch {
	case !known:
		return p, errNoBroker(broker)
	case !slices.Contains(p.Replicas, broker):
		return p, apierr.New(apierr.Conflict, "broker %d holds no replica of %s; its replicas are on %v", broker, name, p.Replicas)
	case !alive:
		return p, apierr.New(apierr.Conflict, "broker %d is not running", broker)
	case !p.InSync(broker) && !acceptDataLoss:
		return p, apierr.New(apierr.Conflict, `broker %d is outside the in-sync set %v, so it may lack acknowledged records; to elect it all the same, send "accept_data_loss":true`, broker, p.ISR)
	}
	reports, err := u.node(broker).Report(ctx, []meta.PartitionKey{key})
	if err != nil {
		return p, err
	}
	report := reports.Replicas[0]
	if !report.Open || reports.Registration != live.Registration {
		return p, apierr.New(apierr.LeaderUnavailable, "broker %d has not opened %s; see its log", broker, name)
	}
	mayLackRecords := (report.Damaged || !report.CaughtUp) && len(p.ISR) > 1
	if mayLackRecords && !acceptDataLoss {
		return p, apierr.New(apierr.Conflict, "broker %d is damaged or has not caught up since it started, so it may lack acknowledged records; wait for its /readyz?in_sync=true", broker)
	}

	p.Epoch = max(p.Epoch, report.LastEpoch) // restored metadata may be older than the log
	next := p.WithLeader(broker, live.Registration)
	next.Replicas, next.Target = withBrokerFirst(p.Replicas, broker), withBrokerFirst(p.Target, broker)
	if mayLackRecords || !p.InSync(broker) {
		next.ISR = []int{broker}
		// Above its high watermark, this log may hold different records from those that consumers
		// have read at the same offsets. Record a loss from there on, so that they read those
		// offsets again.
		next = next.WithLoss(report.Committed)
	}
	return next, nil
}

// withBrokerFirst returns ids with the broker first, if it is among them.
func withBrokerFirst(ids []int, broker int) []int {
	i := slices.Index(ids, broker)
	if i < 0 {
		return ids
	}
	return slices.Concat(ids[i:i+1], ids[:i], ids[i+1:])
}
