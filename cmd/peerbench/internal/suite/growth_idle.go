package suite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

var (
	idleMemory   = metric{"Memory when idle", report.MB}
	idleCPU      = metric{"Share of a core when idle", report.Percent}
	waiterMemory = metric{"Memory for each", report.KB}
)

// benchPartitionCount compares a broker that has one topic with a broker that has ten. Every
// partition holds one record.
func (s *Suite) benchPartitionCount(ctx context.Context) error {
	const openFiles, maxPerTopic = 1024, 1024
	perTopic, topics := min(s.applyScale(500), maxPerTopic), []int{1, 10}
	return s.withTempDir(func(dir string) error {
		setup := func(build side.SystemName, size int) side.BrokerSetup {
			setup := s.brokerSetup(dir, build, size)
			setup.OpenFiles = openFiles
			return setup
		}
		for _, build := range s.millraceBuilds() {
			for size, count := range topics {
				if err := withBroker(ctx, setup(build, size), func(b *side.Broker) error { return createTopicsWithRecords(b, count, perTopic) }); err != nil {
					return err
				}
			}
		}
		subject := fmt.Sprintf("%d, then %d partitions, under `ulimit -n %d`", perTopic, 10*perTopic, openFiles)
		return s.measureSmallAndLarge(subject, s.Rounds, []metric{startUp, idleMemory, idleCPU}, func(build side.SystemName, size int) (got roundMetrics, err error) {
			err = withBroker(ctx, setup(build, size), func(b *side.Broker) (err error) {
				got, err = s.measureStartupAndIdleUsage(b, topics[size], perTopic)
				return err
			})
			return got, err
		})
	})
}

func topicName(n int) string { return fmt.Sprint("topic", n) }

func createTopicsWithRecords(b *side.Broker, topics, partitions int) error {
	conns, err := dialPool(batchConnections, b.Dial)
	if err != nil {
		return err
	}
	defer conns.close()
	for n := range topics {
		if err := b.CreateTopic(topicName(n), partitions, 1); err != nil {
			return err
		}
		var next atomic.Int64
		_, err := conns.requestWhile(forRequestCount(partitions), func(i int) (int, error) {
			return 1, conns[i].SendToPartition(topicName(n), int(next.Add(1)-1), batch[:1])
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// measureStartupAndIdleUsage measures a broker's start-up time, and its memory and CPU use when
// idle. It reads every partition first, so that all logs are open.
func (s *Suite) measureStartupAndIdleUsage(b *side.Broker, topics, partitions int) (roundMetrics, error) {
	for n := range topics {
		if err := checkStoredCount(int64(partitions), func() (int64, error) { return b.CountTopicRecords(topicName(n)) }); err != nil {
			return nil, err
		}
	}
	memory, err := idleResidentBytes(b)
	if err != nil {
		return nil, err
	}
	usage, err := b.MeasureCPUFraction(s.Window)
	return roundMetrics{b.Ready.Seconds(), memory, usage}, err
}

func (s *Suite) benchWaitingFetches(ctx context.Context) error {
	counts := []int{s.applyScale(1000), 10 * s.applyScale(1000)}
	subject := fmt.Sprintf("%d, then %d waiting fetches", counts[0], counts[1])
	return s.measureSmallAndLarge(subject, s.Rounds, []metric{waiterMemory}, func(build side.SystemName, size int) (roundMetrics, error) {
		return s.measureOnNewCluster(ctx, build, onePartition, func(c *side.Cluster) (roundMetrics, error) {
			each, err := measureBytesPerWaitingRequest(c.Broker, counts[size], waitingRequestKind[*side.HTTPConn]{
				dial:    c.Dial,
				request: func(c *side.HTTPConn) error { return c.WriteRequest(http.MethodGet, side.FetchPath(0, 0), nil) },
				reply:   func(c *side.HTTPConn) (int, error) { reply, err := c.ReadReply(); return side.CountRecords(reply), err },
				records: batch[:1],
			})
			return roundMetrics{each}, err
		})
	})
}

// waitingRequestKind is a kind of request that waits for records.
type waitingRequestKind[C io.Closer] struct {
	dial    func() (C, error)
	request func(C) error
	reply   func(C) (records int, err error)
	// records are produced to wake the waiting requests. There are enough for each request to get
	// one.
	records []side.Record
}

// measureBytesPerWaitingRequest starts count waiting requests, and returns the memory that the
// broker uses for each. To check that they were really waiting, it then writes records, of which
// every request must return one.
func measureBytesPerWaitingRequest[C io.Closer](b *side.Broker, count int, load waitingRequestKind[C]) (float64, error) {
	writer, err := b.Dial()
	if err != nil {
		return 0, err
	}
	defer writer.Close() //nolint:errcheck // its reply has been read
	before, err := idleResidentBytes(b)
	if err != nil {
		return 0, err
	}
	waiters, err := dialPool(count, load.dial)
	if err != nil {
		return 0, err
	}
	defer waiters.close()
	for _, c := range waiters {
		if err := load.request(c); err != nil {
			return 0, err
		}
	}
	after, err := idleResidentBytes(b)
	if err := errors.Join(err, writer.Send(load.records)); err != nil {
		return 0, err
	}
	for _, c := range waiters {
		if err := checkStoredCount(1, func() (int64, error) { records, err := load.reply(c); return int64(records), err }); err != nil {
			return 0, err
		}
	}
	return (after - before) / float64(count), nil
}

// benchStartupAndMemory reports a new broker's start-up time and idle memory, and the peak memory of any
// workloads that ran before it.
func (s *Suite) benchStartupAndMemory(ctx context.Context) error {
	const subject = "One broker"
	err := s.measureOneSize(subject, s.Rounds, []metric{{"Start-up on an empty folder", report.Ms}, idleMemory}, func(build side.SystemName) (got roundMetrics, err error) {
		err = s.withNewBroker(ctx, build, func(b *side.Broker) error {
			idle, err := idleResidentBytes(b)
			got = roundMetrics{b.Ready.Seconds(), idle}
			return err
		})
		return got, err
	})
	if err == nil && s.peakBytes > 0 {
		s.Report.Measurements = append(s.Report.Measurements, report.Measurement{
			Subject: subject, Measure: "Peak memory in any workload", Unit: report.MB, Sizes: []report.RoundResults{{s.peakBytes}},
		})
	}
	return err
}
