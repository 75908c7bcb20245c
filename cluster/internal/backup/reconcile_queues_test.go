package backup

import (
	"log/slog"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

func TestAQueueMovesBackOnlyToWhereTheRestoredLogMayDiffer(t *testing.T) {
	type logs = []replicaLog
	crashed := replicaLog{LastEpoch: 4, End: 12, Committed: 8}
	elected := replicaLog{LastEpoch: 7, LastEpochStart: 9, End: 20, Committed: 20, LaterEpochs: []epochStart{{5, 5}, {7, 9}}}
	for name, c := range map[string]struct {
		logs       logs // of brokers 1, 2 and so on
		losses     []meta.Loss
		queueEpoch int32
		// The queue had read up to offset in epoch.
		offset int64
		epoch  int32
		want   int64
	}{
		"the stored high watermark lags":          {logs: logs{crashed, crashed, crashed}, offset: 12, epoch: 4, want: 12},
		"a replica had been behind":               {logs: logs{crashed, crashed, {LastEpoch: 4, End: 3, Committed: 3}}, offset: 12, epoch: 4, want: 12},
		"the log is shorter":                      {logs: logs{crashed, crashed, crashed}, offset: 30, epoch: 4, want: 12},
		"the tail may have been replaced":         {logs: logs{crashed, crashed, {LastEpoch: 4, End: 9, Committed: 8}}, offset: 11, epoch: 5, want: 9},
		"leaders have changed since the export":   {logs: logs{elected}, offset: 20, epoch: 7, want: 20},
		"the queue was idle through that":         {logs: logs{elected}, offset: 9, epoch: 6, want: 9},
		"the queue has missed a loss since":       {logs: logs{elected}, offset: 8, epoch: 4, want: 5},
		"the log is older than an exported loss":  {logs: logs{{LastEpoch: 2, End: 12, Committed: 12}}, losses: []meta.Loss{{Epoch: 3, Offset: 6}}, offset: 9, epoch: 4, want: 6},
		"only the queue has been restored before": {logs: logs{crashed}, queueEpoch: EpochGap + 2, offset: 30, epoch: EpochGap + 9, want: 12},
	} {
		q := meta.SavedQueue{Queue: meta.Queue{ID: "q"}, Log: meta.Placement{Replicas: []int{1}, ISR: []int{1}}}
		f := File{ExportedAt: time.UnixMilli(exportedAt), Snapshot: meta.Snapshot{
			Brokers: map[int]meta.Broker{1: {}, 2: {}, 3: {}},
			Topics: []meta.SavedTopic{{
				Topic: meta.Topic{Partitions: 1}, Queues: []meta.SavedQueue{q},
				Placement: []meta.Placement{{Replicas: []int{1, 2, 3}, ISR: []int{1, 2, 3}, Epoch: 4, Losses: c.losses}},
			}},
		}}
		inventories := map[int]logInventory{1: inventoryOf(c.logs[0], replicaLog{PartitionKey: q.LogKey(""), LastEpoch: c.queueEpoch})}
		for i, log := range c.logs[1:] {
			inventories[i+2] = inventoryOf(log)
		}
		topic := reconcile(f, inventories, f.ExportedAt, slog.New(slog.DiscardHandler)).Topics[0]
		p := topic.Placement[0].Partition()
		if got := p.OffsetAfterLosses(c.offset, c.epoch); got != c.want || p.NewestLossEpoch() != p.Epoch || p.LostDataSinceEpoch(4) {
			t.Errorf("%s: the queue is at %d, want %d; the losses are %v", name, got, c.want, p.Losses)
		}
		if log := topic.Queues[0].Log; log.Epoch != c.queueEpoch+EpochGap || len(log.ISR) != 1 {
			t.Errorf("%s: the queue's log is placed as %+v", name, log)
		}
	}
}
