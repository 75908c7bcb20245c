package suite

import (
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// batchConnections is the number of connections that send produce requests.
const batchConnections = 8

// batch holds the 1,000 records of one produce request.
var batch = side.GenerateRecords(side.BatchRecords)

// keyedRecords have 10,000 different keys, which is enough to reach every one of 1,000 partitions.
var keyedRecords = side.GenerateRecords(10_000)

// connPool holds the connections that a workload uses.
type connPool[C io.Closer] []C

func dialPool[C io.Closer](n int, dial func() (C, error)) (p connPool[C], err error) {
	for range n {
		c, err := dial()
		if err != nil {
			p.close()
			return nil, err
		}
		p = append(p, c)
	}
	return p, nil
}

func (p connPool[C]) close() {
	for _, c := range p {
		_ = c.Close() // all measured replies have already been read
	}
}

// throughput is the number of records that were sent or read, and the time until the last
// reply.
type throughput struct {
	records int64
	elapsed time.Duration
}

func (t throughput) recordsPerSecond() float64 { return float64(t.records) / t.elapsed.Seconds() }

// requestWhile calls request in a loop on each connection, concurrently, for as long as more returns
// true for that connection.
func (p connPool[C]) requestWhile(more func(connection int) bool, request func(connection int) (records int, err error)) (throughput, error) {
	var total atomic.Int64
	var connections errgroup.Group
	start := time.Now()
	for i := range p {
		connections.Go(func() error {
			for more(i) {
				records, err := request(i)
				if err != nil {
					return err
				}
				total.Add(int64(records))
			}
			return nil
		})
	}
	err := connections.Wait()
	return throughput{total.Load(), time.Since(start)}, err
}

// rateAfterWarmUp calls request in a loop on each connection, and returns the records a second during
// the window that follows the warm-up.
func (s *Suite) rateAfterWarmUp(conns connPool[*side.HTTPConn], request func(connection int) (records int, err error)) (float64, error) {
	if _, err := conns.requestWhile(forDuration(s.warmUpDuration()), request); err != nil {
		return 0, err
	}
	measured, err := conns.requestWhile(forDuration(s.Window), request)
	return measured.recordsPerSecond(), err
}

// forDuration returns a condition for requestWhile that is true until d has passed.
func forDuration(d time.Duration) func(int) bool {
	end := time.Now().Add(d)
	return func(int) bool { return time.Now().Before(end) }
}

// forRequestCount returns a condition for requestWhile that is true for its first n calls.
func forRequestCount(n int) func(int) bool {
	var calls atomic.Int64
	return func(int) bool { return calls.Add(1) <= int64(n) }
}

// fillTopic produces the given number of batches.
func fillTopic(running side.System, batches int) (throughput, error) {
	return fillTopicCyclingRecords(running, batch, batches)
}

// fillTopicCyclingRecords produces the given number of batches. It takes them from records, which
// must hold whole batches, and starts again at the end.
func fillTopicCyclingRecords(running side.System, records []side.Record, batches int) (throughput, error) {
	return batchProducers.fill(running.Producer, records, batches)
}

// fill sends the given number of requests, with records in rotation.
func (l producerLoad) fill(dial func() (side.Producer, error), records []side.Record, requests int) (throughput, error) {
	producers, err := dialPool(l.connections, dial)
	if err != nil {
		return throughput{}, err
	}
	defer producers.close()
	return producers.requestWhile(forRequestCount(requests), sendInRotation(producers, records, l.records))
}

// sendInRotation returns a request for requestWhile that sends the next count records, and starts
// again after the last. The number of records must be a multiple of count.
func sendInRotation(producers connPool[side.Producer], records []side.Record, count int) func(int) (int, error) {
	var taken atomic.Int64
	return func(connection int) (int, error) {
		first := int(taken.Add(1)-1) * count % len(records)
		return count, producers[connection].Send(records[first : first+count])
	}
}
