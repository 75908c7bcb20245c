package suite

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/proc"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// benchGrowthBehindLeasedRecord measures whether a record that stays leased makes the queue keep
// anything of the records that finish after it.
func (s *Suite) benchGrowthBehindLeasedRecord(ctx context.Context) error {
	subject := fmt.Sprintf("One record leased for an hour while %d finish", s.applyScale(1000)*side.BatchRecords)
	measures := []metric{{"Live heap before", report.MB}, {"Live heap after", report.MB}, {"The queue's log on disk", report.MB}}
	return s.measureOneSize(subject, s.Rounds, measures, func(build side.SystemName) (roundMetrics, error) {
		return s.measureOnNewCluster(ctx, build, orderedQueue, s.measureGrowthBehindLeasedRecord)
	})
}

func (s *Suite) measureGrowthBehindLeasedRecord(c *side.Cluster) (got roundMetrics, err error) {
	holder, err := c.DialReceiver(side.Queue, `"lease":"1h"`)
	if err != nil {
		return nil, err
	}
	defer holder.Close() //nolint:errcheck // every reply has been read
	if err := holder.Send([]side.Record{{Key: []byte("held"), Value: batch[0].Value}}); err != nil {
		return nil, err
	}
	if err := receiveExactly(holder, 1); err != nil {
		return nil, err
	}
	// The first pass fills the broker's buffers and caches, so that their memory is already in
	// the first heap measurement and is not taken for growth.
	var done int64
	for _, batches := range []int{s.applyScale(100), s.applyScale(1000)} {
		worked, err := batchWorkers.fillAndDrainQueue(c, batches)
		if err != nil {
			return nil, err
		}
		heap, err := c.HeapBytesAfterGC()
		if err != nil {
			return nil, err
		}
		done, got = done+worked.records, append(got, heap)
	}
	disk, err := proc.DiskBytes(c.Dir, "_queue.*")
	return append(got, disk), errors.Join(err, checkQueueCounts(c.Broker, side.QueueCounts{Leased: 1, Done: done}), holder.Ack(), checkAckedCount(c, done+1))
}
