package suite

import (
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// batchConnections send the requests of 1,000 records.
const batchConnections = 8

// batch is what those requests hold.
var batch = side.Records(side.BatchRecords)

// pool is a load's connections.
type pool[C io.Closer] []C

func open[C io.Closer](n int, dial func() (C, error)) (p pool[C], err error) {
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

func (p pool[C]) close() {
	for _, c := range p {
		_ = c.Close() // every reply that counts has been read
	}
}

// tally is the records that a load moved, until its last reply.
type tally struct {
	records int64
	elapsed time.Duration
}

func (t tally) rate() float64 { return float64(t.records) / t.elapsed.Seconds() }

// drive has each connection make one request after another while more is true.
func (p pool[C]) drive(more func(connection int) bool, request func(connection int) (records int, err error)) (tally, error) {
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
	return tally{total.Load(), time.Since(start)}, err
}

// during is true for a while from now.
func during(d time.Duration) func(int) bool {
	end := time.Now().Add(d)
	return func(int) bool { return time.Now().Before(end) }
}

// times is true for the first n calls.
func times(n int) func(int) bool {
	var calls atomic.Int64
	return func(int) bool { return calls.Add(1) <= int64(n) }
}

// fill appends a number of whole batches.
func fill(running side.System, batches int) (tally, error) {
	producers, err := open(batchConnections, running.Producer)
	if err != nil {
		return tally{}, err
	}
	defer producers.close()
	return producers.drive(times(batches), func(i int) (int, error) { return len(batch), producers[i].Send(batch) })
}
