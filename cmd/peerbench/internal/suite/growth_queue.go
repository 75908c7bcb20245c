package suite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

var (
	receiveRate    = metric{"Receive", report.PerSecond}
	heapPerRecord  = metric{"Live heap for each", report.Bytes}
	electionToWork = metric{"From electing a new owner to its first receive", report.Ms}
)

// idleQueueWindows is how long idle queues are watched for, in multiples of Suite.Window. The
// default makes it 30 s, which is how often a queue checks for records that retention removed.
const idleQueueWindows = 20

// measureOnNewCluster starts a build of Millrace in a new folder, and returns what use measures on
// it.
func (s *Suite) measureOnNewCluster(ctx context.Context, build side.SystemName, shape side.Setup, use func(*side.Cluster) (roundMetrics, error)) (got roundMetrics, err error) {
	err = s.withSystem(ctx, build, shape, func(running side.System) (err error) {
		got, err = use(running.(*side.Cluster))
		return err
	})
	return got, err
}

// checkQueueCounts checks how many records the queue has in each state.
func checkQueueCounts(b *side.Broker, want side.QueueCounts) error {
	status, err := b.AwaitQueueStatus()
	if err == nil && status.QueueCounts != want {
		return fmt.Errorf("the queue counts %+v, but should count %+v", status.QueueCounts, want)
	}
	return err
}

// benchBacklogSize has workers finish the same number of records from a small and a large backlog.
func (s *Suite) benchBacklogSize(ctx context.Context) error {
	batches := []int{s.applyScale(1000), 10 * s.applyScale(1000)}
	worked := int64(s.applyScale(900) * side.BatchRecords)
	subject := fmt.Sprintf("A queue with a backlog of %d, then %d", batches[0]*side.BatchRecords, batches[1]*side.BatchRecords)
	return s.measureSmallAndLarge(subject, s.Rounds, []metric{receiveRate, liveHeap}, func(build side.SystemName, size int) (roundMetrics, error) {
		return s.measureOnNewCluster(ctx, build, unorderedQueue, func(c *side.Cluster) (roundMetrics, error) {
			filled, err := fillTopicCyclingRecords(c, keyedRecords, batches[size])
			if err != nil {
				return nil, err
			}
			measured, err := batchWorkers.drainQueue(c, worked)
			if err != nil {
				return nil, err
			}
			heap, err := c.HeapBytesAfterGC()
			return roundMetrics{measured.recordsPerSecond(), heap}, errors.Join(err, checkQueueCounts(c.Broker, side.QueueCounts{Done: worked, Backlog: filled.records - worked}))
		})
	})
}

// benchLeasesAndOwnerChange leases many records with different keys, and then elects another owner.
func (s *Suite) benchLeasesAndOwnerChange(ctx context.Context) error {
	// The count is capped so that the large case, 10 * small, stays within a queue's limit of
	// 1,000,000 open records.
	small := min(s.applyScale(100), 100) * side.BatchRecords
	counts, records := []int{small, 10 * small}, side.GenerateRecords(10*small+side.BatchRecords)
	subject := fmt.Sprintf("A queue with %d, then %d leased records", counts[0], counts[1])
	return s.measureSmallAndLarge(subject, s.Rounds, []metric{heapPerRecord, electionToWork}, func(build side.SystemName, size int) (roundMetrics, error) {
		return s.measureOnNewCluster(ctx, build, side.Setup{Partitions: 1, Replicas: 3, Queue: side.Ordered}, func(c *side.Cluster) (roundMetrics, error) {
			return measureLeasesAndOwnerChange(c, records[:counts[size]+side.BatchRecords], counts[size])
		})
	})
}

func measureLeasesAndOwnerChange(c *side.Cluster, records []side.Record, count int) (roundMetrics, error) {
	if err := c.AlterQueue(`{"lease":"1h","max_in_flight":1000000}`); err != nil {
		return nil, err
	}
	if _, err := fillTopicCyclingRecords(c, records, len(records)/side.BatchRecords); err != nil {
		return nil, err
	}
	before, err := c.HeapBytesAfterGC()
	if err != nil {
		return nil, err
	}
	receipts, err := leaseWithoutAck(c.Broker, count)
	if err != nil {
		return nil, err
	}
	after, err := c.HeapBytesAfterGC()
	if err != nil {
		return nil, err
	}
	election, err := timeElectionToFirstReceive(c, receipts)
	if err != nil {
		return nil, err
	}
	want := side.QueueCounts{Leased: int64(count), Done: int64(batchWorkers.limit), Backlog: int64(len(records) - count - batchWorkers.limit)}
	return roundMetrics{(after - before) / float64(count), election.Seconds()}, checkQueueCounts(c.Broker, want)
}

// leaseWithoutAck leases count records, and returns the receipts of the last receive.
func leaseWithoutAck(b *side.Broker, count int) (receipts []byte, err error) {
	receiver, err := b.DialReceiver(side.Queue, fmt.Sprintf(`"limit":%d`, batchWorkers.limit))
	if err != nil {
		return nil, err
	}
	defer receiver.Close() //nolint:errcheck // every reply has been read
	for range count / batchWorkers.limit {
		receiver.Receipts = receiver.Receipts[:0]
		if err := receiveExactly(receiver, batchWorkers.limit); err != nil {
			return nil, err
		}
	}
	return slices.Clone(receiver.Receipts), nil
}

func receiveExactly(r *side.Receiver, want int) error {
	records, err := r.Next(func([]byte) {})
	if err == nil && records != want {
		return fmt.Errorf("a receive returned %d records instead of %d", records, want)
	}
	return err
}

// timeElectionToFirstReceive returns the time from asking for a new owner until that owner has
// answered a receive. The receive acknowledges the given receipts, which makes room in a full
// queue.
func timeElectionToFirstReceive(c *side.Cluster, receipts []byte) (time.Duration, error) {
	status, err := c.AwaitQueueStatus()
	if err != nil {
		return 0, err
	}
	next, id := c.NextBroker(status.Owner)
	receiver, err := next.DialReceiver(side.Queue, fmt.Sprintf(`"limit":%d,"wait":"60s"`, batchWorkers.limit))
	if err != nil {
		return 0, err
	}
	defer receiver.Close() //nolint:errcheck // its reply has been read
	receiver.Receipts = receipts
	start := time.Now()
	if err := next.ElectQueueOwner(id); err != nil {
		return 0, err
	}
	if err := receiveExactly(receiver, batchWorkers.limit); err != nil {
		return 0, err
	}
	elapsed := time.Since(start)
	if status, err = next.AwaitQueueStatus(); err == nil && status.Owner != id {
		err = fmt.Errorf("broker %d was elected, but broker %d owns the queue", id, status.Owner)
	}
	return elapsed, err
}

// benchIdleQueues watches queues that have each finished one record. It runs one round, because a
// round is long.
func (s *Suite) benchIdleQueues(ctx context.Context) error {
	// The count is capped so that the large case stays within a topic's limit of 1,000 queues.
	small := min(s.applyScale(100), 100)
	counts := []int{small, 10 * small}
	subject := fmt.Sprintf("%d, then %d idle queues", counts[0], counts[1])
	return s.withTempDir(func(dir string) error {
		// Each broker has a CPU clock of its own, so all of them are watched at the same time.
		var watching errgroup.Group
		brokers, figures := map[side.SystemName][]*side.Broker{}, map[*side.Broker]roundMetrics{}
		for _, build := range s.millraceBuilds() {
			for size, count := range counts {
				b, err := side.StartBroker(ctx, s.brokerSetup(dir, build, size))
				if err != nil {
					return err
				}
				defer b.Kill()
				if err := createQueuesAndFinishOneRecord(b, count); err != nil {
					return err
				}
				memory, err := idleResidentBytes(b)
				if err != nil {
					return err
				}
				brokers[build], figures[b] = append(brokers[build], b), roundMetrics{0, memory}
			}
		}
		for b, got := range figures {
			watching.Go(func() (err error) {
				got[0], err = b.MeasureCPUFraction(idleQueueWindows * s.Window)
				return err
			})
		}
		if err := watching.Wait(); err != nil {
			return err
		}
		return s.measureSmallAndLarge(subject, 1, []metric{idleCPU, idleMemory}, func(build side.SystemName, size int) (roundMetrics, error) {
			return figures[brokers[build][size]], nil
		})
	})
}

// createQueuesAndFinishOneRecord creates a topic with one record, and queues that each finish it.
func createQueuesAndFinishOneRecord(b *side.Broker, count int) error {
	if err := b.CreateTopic(side.Topic, 1, 1); err != nil {
		return err
	}
	conns, err := dialPool(batchConnections, b.Dial)
	if err != nil {
		return err
	}
	defer conns.close()
	if err := conns[0].Send(batch[:1]); err != nil {
		return err
	}
	var created atomic.Int64
	_, err = conns.requestWhile(forRequestCount(count), func(int) (int, error) {
		name := fmt.Sprint("queue", created.Add(1))
		if err := b.CreateQueue(name, "{}"); err != nil {
			return 0, err
		}
		receiver, err := b.DialReceiver(name, `"wait":"60s"`)
		if err != nil {
			return 0, err
		}
		return 1, errors.Join(receiveExactly(receiver, 1), receiver.Ack(), receiver.Close())
	})
	return err
}

func (s *Suite) benchWaitingReceives(ctx context.Context) error {
	counts := []int{s.applyScale(1000), 10 * s.applyScale(1000)}
	subject := fmt.Sprintf("%d, then %d waiting receives", counts[0], counts[1])
	return s.measureSmallAndLarge(subject, s.Rounds, []metric{waiterMemory}, func(build side.SystemName, size int) (roundMetrics, error) {
		return s.measureOnNewCluster(ctx, build, unorderedQueue, func(c *side.Cluster) (roundMetrics, error) {
			each, err := measureBytesPerWaitingRequest(c.Broker, counts[size], waitingRequestKind[*side.Receiver]{
				dial:    func() (*side.Receiver, error) { return c.DialReceiver(side.Queue, `"wait":"60s"`) },
				request: (*side.Receiver).SendReceive, reply: (*side.Receiver).ReadReceiveReply, records: side.GenerateRecords(counts[size]),
			})
			if err != nil {
				return nil, err
			}
			return roundMetrics{each}, checkQueueCounts(c.Broker, side.QueueCounts{Leased: int64(counts[size])})
		})
	})
}
