package suite

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// workerLoad is a number of workers, and the most records that each asks for at a time.
type workerLoad struct{ workers, limit int }

var (
	batchWorkers  = workerLoad{workers: 16, limit: 100}
	singleWorkers = workerLoad{workers: 64, limit: 1}

	unorderedQueue = side.Setup{Partitions: 1, Replicas: 1, Queue: side.Unordered}
	orderedQueue   = side.Setup{Partitions: 1, Replicas: 1, Queue: side.Ordered}
)

// stuckAfter is how long a worker may get no records, while some are left, before it gives up.
const stuckAfter = time.Minute

func (s *Suite) planQueueBatches() comparison {
	return s.newComparison(report.Comparison{
		Title: "Queue: 16 workers, 100 a receive",
		Sides: []side.SystemName{side.Redis, side.JetStream},
	}, unorderedQueue, s.queueTrial(batchWorkers))
}

func (s *Suite) planQueueSingleRecords() comparison {
	return s.newComparison(report.Comparison{
		Title: "Queue: 64 workers, 1 a receive",
		Sides: []side.SystemName{side.Redis, side.JetStream},
	}, unorderedQueue, s.queueTrial(singleWorkers), s.singleProduce("Produce, 1 a request"))
}

func (s *Suite) planQueueReplicated() comparison {
	measure := s.queueTrial(batchWorkers)
	return s.newComparison(report.Comparison{Title: "Queue: 3 brokers, 3 replicas, 100 a receive"},
		side.Setup{Partitions: 1, Replicas: 3, Queue: side.Unordered}, measure, s.millraceUnderOtherLoad("One replica", unorderedQueue, measure).sameAs("queue", side.Millrace))
}

func (s *Suite) planQueueOrdered() comparison {
	measure := s.queueTrial(batchWorkers)
	return s.newComparison(report.Comparison{Title: "Queue: 10,000 ordered keys, 100 a receive"},
		orderedQueue, measure, s.millraceUnderOtherLoad("No ordering", unorderedQueue, measure).sameAs("queue", side.Millrace))
}

func (s *Suite) planProduceToReceiveLatency() comparison {
	measure := func(name side.SystemName, running side.System) (float64, int64, error) {
		cluster := running.(*side.Cluster)
		worker, err := cluster.DialReceiver(side.Queue, fmt.Sprintf(`"limit":%d,"wait":"60s"`, side.BatchRecords))
		if err != nil {
			return 0, 0, err
		}
		defer worker.Close() //nolint:errcheck // every reply that counts has been read
		latency, written, err := s.measureP99Latency(name, running, worker)
		if err != nil {
			return 0, 0, err
		}
		if err := worker.Ack(); err != nil {
			return 0, 0, err
		}
		return latency, written, checkAckedCount(cluster, written)
	}
	return s.newComparison(report.Comparison{Title: "Produce to a waiting receive: 1,000 records/s, p99", Latency: true},
		unorderedQueue, measure, s.millraceUnderOtherLoad("Waiting fetch", onePartition, s.latencyTrial).sameAs("latency", side.Millrace))
}

// queueTrial returns a trial that fills a queue and then measures how fast workers empty it. A
// short first pass warms the system up, and shows how many records keep the workers busy for
// about Suite.Window.
func (s *Suite) queueTrial(c workerLoad) trialFunc {
	return func(name side.SystemName, running side.System) (float64, int64, error) {
		queue := running.(side.QueueSystem)
		warmUp, err := c.fillAndDrainQueue(queue, s.applyScale(max(5, c.limit)))
		if err != nil {
			return 0, 0, err
		}
		filled, err := fillTopicCyclingRecords(queue, keyedRecords, 1+int(warmUp.recordsPerSecond()*s.Window.Seconds())/side.BatchRecords)
		if err != nil {
			return 0, 0, err
		}
		var measured throughput
		err = s.runWithCPUProfile(name, running, func() (err error) {
			measured, err = c.drainQueue(queue, filled.records)
			return err
		})
		if err != nil {
			return 0, 0, err
		}
		written := warmUp.records + filled.records
		return measured.recordsPerSecond(), written, checkAckedCount(queue, written)
	}
}

// checkAckedCount checks how many records a queue counts as acknowledged. If that equals the number of
// deliveries, no record was delivered twice.
func checkAckedCount(queue side.QueueSystem, delivered int64) error {
	done, err := queue.CountAcked()
	if err == nil && done != delivered {
		return fmt.Errorf("%d records were delivered, but the queue counts %d as done", delivered, done)
	}
	return err
}

// fillAndDrainQueue produces batches of records, and returns how fast the workers then finish them.
func (c workerLoad) fillAndDrainQueue(queue side.QueueSystem, batches int) (throughput, error) {
	filled, err := fillTopicCyclingRecords(queue, keyedRecords, batches)
	if err != nil {
		return throughput{}, err
	}
	return c.drainQueue(queue, filled.records)
}

// drainQueue has the workers receive and acknowledge the given number of records, which the queue must
// hold. The time ends when the last acknowledgement is confirmed.
func (c workerLoad) drainQueue(queue side.QueueSystem, records int64) (throughput, error) {
	workers, err := dialPool(c.workers, func() (side.Worker, error) { return queue.Worker(c.limit) })
	if err != nil {
		return throughput{}, err
	}
	defer workers.close()
	left, start := unrequestedRecordCount{records: records}, time.Now()
	var running errgroup.Group
	for _, w := range workers {
		running.Go(func() error { return c.runWorker(w, &left) })
	}
	if err := running.Wait(); err != nil {
		return throughput{}, err
	}
	if left.records != 0 {
		return throughput{}, fmt.Errorf("the workers asked for %d records, but got %d", records, records-left.records)
	}
	return throughput{records, time.Since(start)}, nil
}

func (c workerLoad) runWorker(w side.Worker, left *unrequestedRecordCount) error {
	for lastDelivery := time.Now(); left.take(c.limit); {
		records, err := w.Next(func([]byte) {})
		switch {
		case err != nil:
			return err
		case records > 0:
			lastDelivery = time.Now()
		case time.Since(lastDelivery) > stuckAfter:
			return fmt.Errorf("no record was delivered for %v, although some were left", stuckAfter)
		}
		left.giveBack(c.limit - records)
	}
	return w.Ack()
}

// unrequestedRecordCount counts the records that no worker has received or is asking for.
type unrequestedRecordCount struct {
	mu      sync.Mutex
	records int64
}

// take subtracts n records, or reports false if none are left.
func (q *unrequestedRecordCount) take(n int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.records <= 0 {
		return false
	}
	q.records -= int64(n)
	return true
}

func (q *unrequestedRecordCount) giveBack(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.records += int64(n)
}
