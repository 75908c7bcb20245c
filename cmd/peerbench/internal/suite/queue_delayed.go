package suite

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// benchDelayedRecords measures ready records alone, and behind many records that are delayed for an
// hour. It then restarts the broker, and checks that no delayed record is lost or comes early.
func (s *Suite) benchDelayedRecords(ctx context.Context) error {
	batches := []int{0, s.applyScale(500)}
	subject := fmt.Sprintf("A queue with no, then %d delayed records", batches[1]*side.BatchRecords)
	measures := []metric{
		{"Time to finish the first 1,000 ready records", report.Ms},
		{"Receive of later ready records", report.PerSecond},
		{"Still delayed after a restart", report.Count},
		{"Delivered early", report.Count},
	}
	return s.measureSmallAndLarge(subject, s.Rounds, measures, func(build side.SystemName, size int) (got roundMetrics, err error) {
		err = s.withTempDir(func(dir string) error {
			setup, run := s.brokerSetup(dir, build, 0), delayedRun{suite: s, delayedBatches: batches[size]}
			if err := withBroker(ctx, setup, run.fillAndMeasureBeforeRestart); err != nil {
				return err
			}
			err := withBroker(ctx, setup, run.checkAfterRestart)
			got = roundMetrics{run.first.elapsed.Seconds(), run.later.recordsPerSecond(), float64(run.waiting), float64(run.early)}
			return err
		})
		return got, err
	})
}

// delayedRun holds the state of one round of the workload with delayed records.
type delayedRun struct {
	suite          *Suite
	delayedBatches int

	first, later throughput
	// due is the earliest time at which the batch with a short delay may be delivered.
	due            time.Time
	waiting, early int64
}

func (r *delayedRun) fillAndMeasureBeforeRestart(b *side.Broker) error {
	if err := b.CreateTopic(side.Topic, 1, 1); err != nil {
		return err
	}
	if err := b.CreateQueue(side.Queue, `{"ordering":"none"}`); err != nil {
		return err
	}
	conn, err := b.Dial()
	if err != nil {
		return err
	}
	defer conn.Close() //nolint:errcheck // every reply has been read
	for range r.delayedBatches {
		if err := conn.SendDelayed(batch, time.Hour); err != nil {
			return err
		}
	}
	// The queue has to read all the delayed records to reach the first ready one.
	if r.first, err = batchWorkers.fillAndDrainQueue(b, 1); err != nil {
		return err
	}
	if r.later, err = batchWorkers.fillAndDrainQueue(b, r.suite.applyScale(1000)); err != nil {
		return err
	}
	// This batch becomes due soon after the restart. The broker counts in whole milliseconds.
	delay := r.suite.Window.Truncate(time.Millisecond)
	r.due = time.Now().Truncate(time.Millisecond).Add(delay)
	return conn.SendDelayed(batch, delay)
}

func (r *delayedRun) checkAfterRestart(b *side.Broker) error {
	receiver, err := b.DialReceiver(side.Queue, fmt.Sprintf(`"limit":%d,"wait":"60s"`, len(batch)))
	if err != nil {
		return err
	}
	defer receiver.Close() //nolint:errcheck // every reply has been read
	for left := len(batch); left > 0; {
		records, err := receiver.Next(func([]byte) {})
		if err != nil {
			return err
		}
		if err := checkNotEmpty(records); err != nil {
			return err
		}
		if left -= records; time.Now().Before(r.due) {
			r.early += int64(records)
		}
	}
	if err := receiver.Ack(); err != nil {
		return err
	}
	if r.early > 0 {
		return fmt.Errorf("%d records were delivered before they were due", r.early)
	}
	status, err := b.AwaitQueueStatus()
	if err != nil {
		return err
	}
	r.waiting = status.Waiting
	return checkQueueCounts(b, side.QueueCounts{Waiting: int64(r.delayedBatches * len(batch)), Done: r.first.records + r.later.records + int64(len(batch))})
}
