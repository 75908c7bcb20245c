package suite

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

const (
	idleMemory   = "Memory when idle"
	idleCPU      = "Share of a core when idle"
	waiterMemory = "Memory for each"
)

// growPartitions compares a broker that has one topic with a broker that has ten. Every
// partition holds one record.
func (s *Suite) growPartitions(ctx context.Context) error {
	const openFiles, maxPerTopic = 1024, 1024
	perTopic, topics := min(s.scaled(500), maxPerTopic), []int{1, 10}
	return s.inFolder(func(dir string) error {
		setups := []side.BrokerSetup{s.brokerIn(dir, 0), s.brokerIn(dir, 1)}
		for i := range setups {
			setups[i].OpenFiles = openFiles
			if err := withBroker(ctx, setups[i], func(b *side.Broker) error { return seed(b, topics[i], perTopic) }); err != nil {
				return err
			}
		}
		subject := fmt.Sprintf("%d, then %d partitions, under `ulimit -n %d`", perTopic, 10*perTopic, openFiles)
		g, err := s.grow(subject, s.Rounds, func(size int) (got sample, err error) {
			err = withBroker(ctx, setups[size], func(b *side.Broker) (err error) {
				got, err = s.measureIdle(b, topics[size], perTopic)
				return err
			})
			return got, err
		})
		if err != nil {
			return err
		}
		g.risesAtMost(startUp, inMs, 10)
		g.risesAtMost(idleMemory, inMB, 10)
		g.staysUnder(idleMemory, inMB, 500e6)
		g.staysUnder(idleCPU, inPercent, 0.05)
		return nil
	})
}

func nthTopic(n int) string { return fmt.Sprint("topic", n) }

func seed(b *side.Broker, topics, partitions int) error {
	conns, err := open(batchConnections, b.Dial)
	if err != nil {
		return err
	}
	defer conns.close()
	for n := range topics {
		if err := b.Create(nthTopic(n), partitions, 1); err != nil {
			return err
		}
		var next atomic.Int64
		_, err := conns.drive(times(partitions), func(i int) (int, error) {
			return 1, conns[i].SendTo(nthTopic(n), int(next.Add(1)-1), batch[:1])
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// measureIdle measures a broker's start-up time, and its memory and CPU use when idle. It reads
// every partition first, so that all logs are open.
func (s *Suite) measureIdle(b *side.Broker, topics, partitions int) (sample, error) {
	for n := range topics {
		if err := checkCount(int64(partitions), func() (int64, error) { return b.CountTopic(nthTopic(n)) }); err != nil {
			return nil, err
		}
	}
	memory, err := idleBytes(b)
	if err != nil {
		return nil, err
	}
	usage, err := b.CPUUsage(s.Window)
	return sample{startUp: b.Ready.Seconds(), idleMemory: memory, idleCPU: usage}, err
}

func (s *Suite) growWaiters(ctx context.Context) error {
	counts := []int{s.scaled(1000), 10 * s.scaled(1000)}
	g, err := s.grow(fmt.Sprintf("%d, then %d waiting fetches", counts[0], counts[1]), s.Rounds, func(size int) (sample, error) {
		var each float64
		err := s.withNewBroker(ctx, func(b *side.Broker) (err error) {
			each, err = bytesPerWaiter(b, counts[size])
			return err
		})
		return sample{waiterMemory: each}, err
	})
	if err == nil {
		g.staysUnder(waiterMemory, inKB, 64e3)
	}
	return err
}

// bytesPerWaiter starts count waiting fetches, and returns the memory that the broker uses for
// each. To check that they were really waiting, it then writes one record, which every fetch
// must return.
func bytesPerWaiter(b *side.Broker, count int) (float64, error) {
	if err := b.Create(side.Topic, 1, 1); err != nil {
		return 0, err
	}
	before, err := idleBytes(b)
	if err != nil {
		return 0, err
	}
	conns, err := open(count+1, b.Dial)
	if err != nil {
		return 0, err
	}
	defer conns.close()
	writer, waiters := conns[0], conns[1:]
	for _, c := range waiters {
		if err := c.WriteRequest(http.MethodGet, side.FetchPath(0, 0), nil); err != nil {
			return 0, err
		}
	}
	after, err := idleBytes(b)
	if err := errors.Join(err, writer.Send(batch[:1])); err != nil {
		return 0, err
	}
	for _, c := range waiters {
		if err := checkCount(1, func() (int64, error) { reply, err := c.ReadReply(); return int64(side.CountRecords(reply)), err }); err != nil {
			return 0, err
		}
	}
	return (after - before) / float64(count), nil
}

// footprint reports a new broker's start-up time and idle memory, and the peak memory of any
// workloads that ran before it.
func (s *Suite) footprint(ctx context.Context) error {
	var ready, memory report.Rounds
	for range s.Rounds {
		err := s.withNewBroker(ctx, func(b *side.Broker) error {
			idle, err := idleBytes(b)
			ready, memory = append(ready, b.Ready.Seconds()), append(memory, idle)
			return err
		})
		if err != nil {
			return err
		}
	}
	under := func(measure string, show unit, figure, limit float64) {
		s.Report.Checks = append(s.Report.Checks, report.Check{Subject: "One broker", Measure: measure, Figures: show(figure), Limit: "Under " + show(limit), Holds: figure < limit})
	}
	under("Start-up on an empty folder", inMs, ready.Median(), 1)
	under(idleMemory, inMB, memory.Median(), 100e6)
	if s.peakBytes > 0 {
		under("Peak memory in any workload", inMB, s.peakBytes, 400e6)
	}
	return nil
}
