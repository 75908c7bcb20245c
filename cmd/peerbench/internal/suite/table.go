package suite

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

const getConnections = 64

// byOffset names the result of reading single records by their offsets, which reading by key is
// compared with.
const byOffset side.SystemName = "One record by offset"

var (
	getRate        = metric{"Get by key", report.PerSecond}
	compactionTime = metric{"Compaction on request", report.Ms}
	timeToCompact  = metric{"From the first write until compacted", report.Ms}
	peakMemory     = metric{"Peak memory", report.MB}
)

// benchGetByKey reads random records of a table that has been compacted, by key and by offset.
func (s *Suite) benchGetByKey(ctx context.Context) error {
	shape, rows := side.Setup{Partitions: 1, Replicas: 1, Compact: true}, s.applyScale(100)*side.BatchRecords
	measure := func(name side.SystemName, running side.System) (rate float64, _ int64, err error) {
		b, get := running.(*side.Cluster).Broker, (*side.HTTPConn).GetRow
		if name == byOffset {
			get = (*side.HTTPConn).GetRecord
		}
		if err := errors.Join(writeRows(b, rows, 1), compactTable(b)); err != nil {
			return 0, 0, err
		}
		err = s.runWithCPUProfile(name, running, func() (err error) {
			rate, err = s.measureRandomGets(b, rows, get)
			return err
		})
		return rate, int64(rows), err
	}
	return s.compare(ctx, s.newComparison(report.Comparison{Title: "Get by key, 64 connections"}, shape, measure, s.millraceUnderOtherLoad(byOffset, shape, measure)))
}

// benchKeyCount writes every key of a table and then every second key again, so that compaction has
// to rewrite each segment. Rewriting has no rate limit, which would otherwise decide the times.
func (s *Suite) benchKeyCount(ctx context.Context) error {
	small := 2 * s.applyScale(500) * side.BatchRecords
	counts := []int{small, 10 * small}
	subject := fmt.Sprintf("A compacted topic with %d, then %d keys", counts[0], counts[1])
	metrics := []metric{getRate, compactionTime, timeToCompact, peakMemory}
	return s.measureSmallAndLarge(subject, s.Rounds, metrics, func(build side.SystemName, size int) (got roundMetrics, err error) {
		err = s.withTempDir(func(dir string) error {
			setup := s.brokerSetup(dir, build, 0)
			setup.Flags = []string{side.RewriteLimitFlag, "0"}
			return withBroker(ctx, setup, func(b *side.Broker) (err error) {
				got, err = s.measureTable(b, counts[size])
				return err
			})
		})
		return got, err
	})
}

func (s *Suite) measureTable(b *side.Broker, rows int) (roundMetrics, error) {
	if err := b.CreateTable(); err != nil {
		return nil, err
	}
	start := time.Now()
	if err := errors.Join(writeRows(b, rows, 1), writeRows(b, rows, 2)); err != nil {
		return nil, err
	}
	written := time.Now()
	if err := compactTable(b); err != nil {
		return nil, err
	}
	compacted := time.Now()
	rate, err := s.measureRandomGets(b, rows, (*side.HTTPConn).GetRow)
	if err != nil {
		return nil, err
	}
	peak, err := b.PeakResidentBytes()
	got := roundMetrics{rate, compacted.Sub(written).Seconds(), compacted.Sub(start).Seconds(), peak}
	return got, errors.Join(err, checkStoredCount(int64(rows), b.CountStored))
}

// writeRows writes every step-th of a table's rows, in whole batches.
func writeRows(b *side.Broker, rows, step int) error {
	producers, err := dialPool(batchConnections, b.Producer)
	if err != nil {
		return err
	}
	defer producers.close()
	batches := make([][]side.Record, len(producers))
	for i := range batches {
		batches[i] = slices.Clone(batch)
		for j := range batches[i] {
			batches[i][j].Key = nil
		}
	}
	var taken atomic.Int64
	_, err = producers.requestWhile(forRequestCount(rows/step/side.BatchRecords), func(i int) (int, error) {
		first, records := int(taken.Add(1)-1)*side.BatchRecords, batches[i]
		for j := range records {
			records[j].Key = side.AppendTableKey(records[j].Key[:0], (first+j)*step)
		}
		return len(records), producers[i].Send(records)
	})
	return err
}

func compactTable(b *side.Broker) error {
	return b.CompactUntil(func(p side.Partition) bool { return p.CompactedOffset >= p.EndOffset })
}

// measureRandomGets calls get with random numbers below rows, and returns the calls a second.
func (s *Suite) measureRandomGets(b *side.Broker, rows int, get func(*side.HTTPConn, int) error) (float64, error) {
	conns, err := dialPool(getConnections, b.Dial)
	if err != nil {
		return 0, err
	}
	defer conns.close()
	return s.rateAfterWarmUp(conns, func(i int) (int, error) { return 1, get(conns[i], rand.N(rows)) })
}
