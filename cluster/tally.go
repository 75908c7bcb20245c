package cluster

import (
	"context"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const sweepInterval = time.Minute

// keepTally counts the leaderships that pass to this broker after the view
// seen, and sweeps the traffic meter.
func (b *Broker) keepTally(ctx context.Context, seen *meta.View) {
	sweep := time.NewTicker(sweepInterval)
	defer sweep.Stop()
	for {
		view, replaced := b.cache.Watch()
		b.leaderChanges.Add(float64(takenOver(seen, view, b.config.ID)))
		seen = view
		select {
		case <-ctx.Done():
			return
		case <-replaced:
		case now := <-sweep.C:
			b.traffic.Sweep(now.Unix(), b.topicExists)
		}
	}
}

// takenOver counts the partitions that a broker has begun to lead, but for new ones.
func takenOver(before, after *meta.View, broker int) (n int) {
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

func (b *Broker) topicExists(id string) bool {
	return b.cache.View().Partition(meta.PartitionKey{TopicID: id}).Revision != 0
}
