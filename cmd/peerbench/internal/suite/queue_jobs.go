package suite

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// With these job lengths and this arrival rate, about half of the workers are busy at any time.
const (
	jobWorkers        = 32
	jobInterval       = 10 * time.Millisecond
	shortJob, longJob = 20 * time.Millisecond, 7 * time.Second
	// One job in every longJobEvery takes much longer than the others.
	longJobEvery = 50
)

// benchMixedJobLengths measures how long jobs wait for a worker when a few of them take many seconds. It runs
// one round, because a round is long.
func (s *Suite) benchMixedJobLengths(ctx context.Context) error {
	records := side.GenerateRecords(s.applyScale(1200))
	subject := fmt.Sprintf("%d jobs of mixed length, %d workers", len(records), jobWorkers)
	measures := []metric{{"Wait for a worker, p95", report.Latency}, {"Longest wait", report.Latency}, {"Jobs run twice", report.Count}}
	return s.measureOneSize(subject, 1, measures, func(build side.SystemName) (roundMetrics, error) {
		return s.measureOnNewCluster(ctx, build, orderedQueue, func(c *side.Cluster) (roundMetrics, error) { return measureJobWaits(c, records) })
	})
}

func measureJobWaits(c *side.Cluster, records []side.Record) (roundMetrics, error) {
	producers, err := dialPool(batchConnections, c.Producer)
	if err != nil {
		return nil, err
	}
	defer producers.close()
	workers, err := dialPool(jobWorkers, func() (*side.Receiver, error) { return c.DialReceiver(side.Queue, `"wait":"1s"`) })
	if err != nil {
		return nil, err
	}
	defer workers.close()
	jobs := jobStartTimes{start: time.Now(), total: len(records), runs: map[int]int{}}
	var running errgroup.Group
	running.Go(func() error { return sendOnSchedule(producers, jobs.start, jobInterval, records) })
	for _, w := range workers {
		running.Go(func() error { return jobs.runJobs(w) })
	}
	if err := running.Wait(); err != nil {
		return nil, err
	}
	return roundMetrics{percentile(jobs.waits, 95).Seconds(), percentile(jobs.waits, 100).Seconds(), float64(jobs.runTwice)}, checkAckedCount(c, int64(jobs.total))
}

// jobStartTimes records when each job began. Job i is due i intervals after the start.
type jobStartTimes struct {
	start time.Time
	total int

	mu       sync.Mutex
	runs     map[int]int
	waits    []time.Duration // one for the first run of each job
	runTwice int
}

// runJobs runs one job at a time, until every job has begun.
func (j *jobStartTimes) runJobs(w side.Worker) error {
	deadline := j.start.Add(time.Duration(j.total)*jobInterval + stuckAfter)
	for !j.allBegun() {
		if time.Now().After(deadline) {
			return fmt.Errorf("some jobs had not begun %v after the last was due", stuckAfter)
		}
		_, err := w.Next(func(reply []byte) {
			for i := range recordIndexesIn(reply) {
				time.Sleep(j.recordStartAndGetJobLength(i))
			}
		})
		if err != nil {
			return err
		}
	}
	return w.Ack()
}

// recordStartAndGetJobLength notes that a worker has received job i, and returns how long the job
// takes.
func (j *jobStartTimes) recordStartAndGetJobLength(i int) time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch j.runs[i]++; j.runs[i] {
	case 1:
		j.waits = append(j.waits, time.Since(j.start)-time.Duration(i)*jobInterval)
	case 2:
		j.runTwice++
	}
	if i%longJobEvery == longJobEvery/2 {
		return longJob
	}
	return shortJob
}

func (j *jobStartTimes) allBegun() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.runs) >= j.total
}
