package suite

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/proc"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

var (
	startUp     = metric{"Start-up", report.Ms}
	appendRate  = metric{"Append", report.PerSecond}
	randomFetch = metric{"Random fetch", report.PerSecond}
	liveHeap    = metric{"Live heap", report.MB}
)

// logRounds multiplies the number of rounds for the log-size workload. Its rounds take under a
// second each, and they are noisy, so the median needs more of them.
const logRounds = 5

// bigLog is a broker's data folder that holds one large partition.
type bigLog struct {
	side.BrokerSetup
	build   side.SystemName
	records int64
}

func (s *Suite) benchLogSize(ctx context.Context) error {
	return s.withTempDir(func(dir string) error {
		small := int64(s.applyScale(1e9))
		logs := map[side.SystemName][]*bigLog{}
		for _, build := range s.millraceBuilds() {
			for size, sizeBytes := range []int64{small, 10 * small} {
				l := &bigLog{BrokerSetup: s.brokerSetup(dir, build, size), build: build}
				if err := withBroker(ctx, l.BrokerSetup, func(b *side.Broker) error { return s.fillLog(b, l, sizeBytes) }); err != nil {
					return err
				}
				logs[build] = append(logs[build], l)
			}
		}
		subject := fmt.Sprintf("A partition of %.3g GB, then %.3g GB, not cached", float64(small)/1e9, float64(small)/1e8)
		err := s.measureSmallAndLarge(subject, logRounds*s.Rounds, []metric{appendRate, randomFetch, startUp, liveHeap}, func(build side.SystemName, size int) (roundMetrics, error) {
			return s.startBrokerAndMeasureLog(ctx, logs[build][size])
		})
		if err != nil {
			return err
		}
		for _, l := range slices.Concat(logs[side.Millrace], logs[side.Baseline]) {
			if err := withBroker(ctx, l.BrokerSetup, func(b *side.Broker) error { return checkStoredCount(l.records, b.CountStored) }); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Suite) fillLog(b *side.Broker, l *bigLog, sizeBytes int64) error {
	if err := b.CreateTopic(side.Topic, 1, 1); err != nil {
		return err
	}
	for {
		p, err := b.FirstPartition()
		if err != nil {
			return err
		}
		if p.SizeBytes >= sizeBytes {
			return s.recordPeakMemory(l.build, b)
		}
		filled, err := fillTopic(b, s.applyScale(500))
		if err != nil {
			return err
		}
		l.records += filled.records
	}
}

// startBrokerAndMeasureLog measures start-up, random fetches, appends and heap size. It starts with
// none of the log in the page cache, and fetches so little that the smaller log gains nothing from
// caching.
func (s *Suite) startBrokerAndMeasureLog(ctx context.Context, l *bigLog) (got roundMetrics, err error) {
	if err := proc.EvictFromPageCache(l.Dir); err != nil {
		return nil, err
	}
	err = withBroker(ctx, l.BrokerSetup, func(b *side.Broker) error {
		conns, err := dialPool(readConnections, b.Dial)
		if err != nil {
			return err
		}
		defer conns.close()
		fetched, err := conns.requestWhile(forRequestCount(s.applyScale(400)), func(i int) (int, error) {
			return conns[i].FetchAndCount(0, rand.Int64N(l.records-side.BatchRecords+1))
		})
		if err != nil {
			return err
		}
		appended, err := fillTopic(b, s.applyScale(300))
		if err != nil {
			return err
		}
		l.records += appended.records
		heap, err := b.HeapBytesAfterGC()
		got = roundMetrics{appended.recordsPerSecond(), fetched.recordsPerSecond(), b.Ready.Seconds(), heap}
		return err
	})
	return got, err
}
