package suite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

var (
	receiveRate    = measure{"Receive", report.PerSecond}
	heapPerRecord  = measure{"Live heap for each", report.Bytes}
	electionToWork = measure{"From electing a new owner to its first receive", report.Ms}
)

// idleQueueWindows is how long idle queues are watched for, in multiples of Suite.Window. The
// default makes it 30 s, which is how often a queue checks for records that retention removed.
const idleQueueWindows = 20

// withCluster starts a build of Millrace in a new folder, and returns what use measures on it.
func (s *Suite) withCluster(ctx context.Context, build side.Name, shape side.Setup, use func(*side.Cluster) (sample, error)) (got sample, err error) {
	err = s.withSystem(ctx, build, shape, func(running side.System) (err error) {
		got, err = use(running.(*side.Cluster))
		return err
	})
	return got, err
}

// checkQueue checks how many records the queue has in each state.
func checkQueue(b *side.Broker, want side.QueueCounts) error {
	status, err := b.QueueStatus()
	if err == nil && status.QueueCounts != want {
		return fmt.Errorf("the queue counts %+v, but should count %+v", status.QueueCounts, want)
	}
	return err
}

// growBacklog has workers finish the same number of records from a small and a large backlog.
func (s *Suite) growBacklog(ctx context.Context) error {
	batches := []int{s.scaled(1000), 10 * s.scaled(1000)}
	worked := int64(s.scaled(900) * side.BatchRecords)
	subject := fmt.Sprintf("A queue with a backlog of %d, then %d", batches[0]*side.BatchRecords, batches[1]*side.BatchRecords)
	return s.grow(subject, s.Rounds, []measure{receiveRate, liveHeap}, func(build side.Name, size int) (sample, error) {
		return s.withCluster(ctx, build, unorderedQueue, func(c *side.Cluster) (sample, error) {
			filled, err := fillWith(c, queueRecords, batches[size])
			if err != nil {
				return nil, err
			}
			measured, err := batchWorkers.work(c, worked)
			if err != nil {
				return nil, err
			}
			heap, err := c.HeapBytes()
			return sample{measured.rate(), heap}, errors.Join(err, checkQueue(c.Broker, side.QueueCounts{Done: worked, Backlog: filled.records - worked}))
		})
	})
}

// growOpenRecords leases many records with different keys, and then elects another owner.
func (s *Suite) growOpenRecords(ctx context.Context) error {
	small := min(s.scaled(100), 100) * side.BatchRecords // a queue has at most 1,000,000 open records
	counts, records := []int{small, 10 * small}, side.Records(10*small+side.BatchRecords)
	subject := fmt.Sprintf("A queue with %d, then %d leased records", counts[0], counts[1])
	return s.grow(subject, s.Rounds, []measure{heapPerRecord, electionToWork}, func(build side.Name, size int) (sample, error) {
		return s.withCluster(ctx, build, side.Setup{Partitions: 1, Replicas: 3, Queue: side.Ordered}, func(c *side.Cluster) (sample, error) {
			return measureOpenRecords(c, records[:counts[size]+side.BatchRecords], counts[size])
		})
	})
}

func measureOpenRecords(c *side.Cluster, records []side.Record, count int) (sample, error) {
	if err := c.AlterQueue(`{"lease":"1h","max_in_flight":1000000}`); err != nil {
		return nil, err
	}
	if _, err := fillWith(c, records, len(records)/side.BatchRecords); err != nil {
		return nil, err
	}
	before, err := c.HeapBytes()
	if err != nil {
		return nil, err
	}
	receipts, err := leaseWithoutAck(c.Broker, count)
	if err != nil {
		return nil, err
	}
	after, err := c.HeapBytes()
	if err != nil {
		return nil, err
	}
	election, err := timeElection(c, receipts)
	if err != nil {
		return nil, err
	}
	want := side.QueueCounts{Leased: int64(count), Done: int64(batchWorkers.limit), Backlog: int64(len(records) - count - batchWorkers.limit)}
	return sample{(after - before) / float64(count), election.Seconds()}, checkQueue(c.Broker, want)
}

// leaseWithoutAck leases count records, and returns the receipts of the last receive.
func leaseWithoutAck(b *side.Broker, count int) (receipts []byte, err error) {
	receiver, err := b.Receiver(side.Queue, fmt.Sprintf(`"limit":%d`, batchWorkers.limit))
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

// timeElection returns the time from asking for a new owner until that owner has answered a
// receive. The receive acknowledges the given receipts, which makes room in a full queue.
func timeElection(c *side.Cluster, receipts []byte) (time.Duration, error) {
	status, err := c.QueueStatus()
	if err != nil {
		return 0, err
	}
	next, id := c.NextBroker(status.Owner)
	receiver, err := next.Receiver(side.Queue, fmt.Sprintf(`"limit":%d,"wait":"60s"`, batchWorkers.limit))
	if err != nil {
		return 0, err
	}
	defer receiver.Close() //nolint:errcheck // its reply has been read
	receiver.Receipts = receipts
	start := time.Now()
	if err := next.ElectOwner(id); err != nil {
		return 0, err
	}
	if err := receiveExactly(receiver, batchWorkers.limit); err != nil {
		return 0, err
	}
	elapsed := time.Since(start)
	if status, err = next.QueueStatus(); err == nil && status.Owner != id {
		err = fmt.Errorf("broker %d was elected, but broker %d owns the queue", id, status.Owner)
	}
	return elapsed, err
}

// growIdleQueues watches queues that have each finished one record. It runs one round, because a
// round is long.
func (s *Suite) growIdleQueues(ctx context.Context) error {
	small := min(s.scaled(100), 100) // a topic has at most 1,000 queues
	counts := []int{small, 10 * small}
	subject := fmt.Sprintf("%d, then %d idle queues", counts[0], counts[1])
	return s.grow(subject, 1, []measure{idleCPU, idleMemory}, func(build side.Name, size int) (sample, error) {
		return s.withCluster(ctx, build, onePartition, func(c *side.Cluster) (sample, error) {
			if err := seedQueues(c.Broker, counts[size]); err != nil {
				return nil, err
			}
			memory, err := idleBytes(c.Broker)
			if err != nil {
				return nil, err
			}
			usage, err := c.CPUUsage(idleQueueWindows * s.Window)
			return sample{usage, memory}, err
		})
	})
}

// seedQueues writes one record, and creates queues that each finish it.
func seedQueues(b *side.Broker, count int) error {
	conns, err := open(batchConnections, b.Dial)
	if err != nil {
		return err
	}
	defer conns.close()
	if err := conns[0].Send(batch[:1]); err != nil {
		return err
	}
	var created atomic.Int64
	_, err = conns.drive(times(count), func(int) (int, error) {
		name := fmt.Sprint("queue", created.Add(1))
		if err := b.CreateQueue(name, "{}"); err != nil {
			return 0, err
		}
		receiver, err := b.Receiver(name, `"wait":"60s"`)
		if err != nil {
			return 0, err
		}
		return 1, errors.Join(receiveExactly(receiver, 1), receiver.Ack(), receiver.Close())
	})
	return err
}

func (s *Suite) growWaitingReceives(ctx context.Context) error {
	counts := []int{s.scaled(1000), 10 * s.scaled(1000)}
	subject := fmt.Sprintf("%d, then %d waiting receives", counts[0], counts[1])
	return s.grow(subject, s.Rounds, []measure{waiterMemory}, func(build side.Name, size int) (sample, error) {
		return s.withCluster(ctx, build, unorderedQueue, func(c *side.Cluster) (sample, error) {
			each, err := bytesPerWaiter(c.Broker, counts[size], waitingLoad[*side.Receiver]{
				dial:    func() (*side.Receiver, error) { return c.Receiver(side.Queue, `"wait":"60s"`) },
				request: (*side.Receiver).Request, reply: (*side.Receiver).Reply, records: side.Records(counts[size]),
			})
			if err != nil {
				return nil, err
			}
			return sample{each}, checkQueue(c.Broker, side.QueueCounts{Leased: int64(counts[size])})
		})
	})
}
