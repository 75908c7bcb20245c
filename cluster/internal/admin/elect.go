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
	key := meta.PartitionKey{TopicID: t.ID, Index: partition}
	return a.updater.Update(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		if _, err := a.updater.catalog.Current(view, t); err != nil {
			return 0, err
		}
		next, err := a.electedRecord(ctx, view, key, broker, acceptDataLoss)
		if err != nil {
			return 0, err
		}
		revisions, err := a.updater.client.ChangePartitions(ctx, meta.PartitionChange{Key: key, Next: next, Promotes: broker, PromotesRevision: view.Live[broker].Revision})
		if err != nil {
			return 0, err
		} else if revisions[0] == 0 {
			return 0, metastore.ErrConflict
		}
		if next.LostSince(next.Epoch - 1) {
			a.updater.logger.Warn("an operator accepted data loss", "topic", t.Name, "partition", partition, "leader", broker)
		}
		return revisions[0], nil
	})
}

func (a *Placement) electedRecord(ctx context.Context, view *meta.View, key meta.PartitionKey, broker int, acceptDataLoss bool) (meta.Partition, error) {
	p := view.Partition(key)
	_, known := view.Brokers[broker]
	live, alive := view.Live[broker]
	switch {
	case !known:
		return p, errNoBroker(broker)
	case !slices.Contains(p.Replicas, broker):
		return p, apierr.New(apierr.Conflict, "broker %d holds no replica of partition %d; its replicas are on %v", broker, key.Index, p.Replicas)
	case !alive:
		return p, apierr.New(apierr.Conflict, "broker %d is not running", broker)
	case !p.InSync(broker) && !acceptDataLoss:
		return p, apierr.New(apierr.Conflict, `broker %d is outside the in-sync set %v, so it may lack acknowledged records; to elect it all the same, send "accept_data_loss":true`, broker, p.ISR)
	}
	reports, err := a.updater.node(broker).Report(ctx, []meta.PartitionKey{key})
	if err != nil {
		return p, err
	}
	report := reports.Replicas[0]
	if !report.Open || reports.Registration != live.Registration {
		return p, apierr.New(apierr.LeaderUnavailable, "broker %d has not opened partition %d; see its log", broker, key.Index)
	}
	mayLackRecords := (report.Damaged || !report.CaughtUp) && len(p.ISR) > 1
	if mayLackRecords && !acceptDataLoss {
		return p, apierr.New(apierr.Conflict, "broker %d is damaged or has not caught up since it started, so it may lack acknowledged records; wait for its /readyz?in_sync=true", broker)
	}

	p.Epoch = max(p.Epoch, report.LastEpoch) // restored metadata may be older than the log
	next := p.WithLeader(broker, live.Registration)
	next.Replicas, next.Target = toFront(p.Replicas, broker), toFront(p.Target, broker)
	if mayLackRecords || !p.InSync(broker) {
		next.ISR = []int{broker}
		// Above its high watermark, this log may hold different records from those that
		// consumers have read at the same offsets.
		next = next.WithLoss(report.Committed)
	}
	return next, nil
}

// toFront returns ids with the broker first, if it is among them.
func toFront(ids []int, broker int) []int {
	i := slices.Index(ids, broker)
	if i < 0 {
		return ids
	}
	return slices.Concat(ids[i:i+1], ids[:i], ids[i+1:])
}
