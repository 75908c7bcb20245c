package monitor

import (
	"context"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
)

const sweepInterval = time.Minute

// countNewLeaderships compares two views, and counts the partitions that the broker leads in
// the later view but did not lead in the earlier one. New partitions do not count.
func countNewLeaderships(before, after *meta.View, broker int) (n int) {
	for p := range after.Partitions() {
		if after.Leader(p.Partition) != broker {
			continue
		}
		if was := before.Partition(p.Key); was.Revision != 0 && before.Leader(was) != broker {
			n++
		}
	}
	return n
}

// CountLeaderChanges counts the partitions whose leadership passes to the broker
// in views later than seen. It runs until ctx ends.
func (i Instruments) CountLeaderChanges(ctx context.Context, cache *metastore.Cache, seen *meta.View, broker int) {
	for {
		view, replaced := cache.Watch()
		i.leaderChanges.Add(float64(countNewLeaderships(seen, view, broker)))
		seen = view
		select {
		case <-ctx.Done():
			return
		case <-replaced:
		}
	}
}

// SweepTraffic periodically removes idle and deleted topics from the meter, until ctx ends.
func SweepTraffic(ctx context.Context, meter *traffic.Meter, cache *metastore.Cache) {
	topicExists := func(id string) bool { return cache.View().Partition(meta.PartitionKey{TopicID: id}).Revision != 0 }
	for pause.For(ctx, sweepInterval) {
		meter.Sweep(time.Now().Unix(), topicExists)
	}
}
