package suite

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

const (
	// interval is the time between the scheduled sends of two records.
	interval = time.Millisecond
	// latencyWindows is the length of a latency round, in multiples of Suite.Window. In a
	// single window, two or three stalls of the machine would determine the 99th percentile.
	latencyWindows = 4
)

func (s *Suite) planProduceToFetchLatency() comparison {
	return s.newComparison(report.Comparison{
		Title:   "Produce to a waiting fetch: 1,000 records/s, p99",
		Latency: true,
		Sides:   []side.SystemName{side.Redis, side.JetStream, side.JetStreamSync},
	}, onePartition, s.latencyTrial)
}

func (s *Suite) latencyTrial(name side.SystemName, running side.System) (float64, int64, error) {
	reader, err := running.(side.ReadableSystem).Reader(true)
	if err != nil {
		return 0, 0, err
	}
	defer reader.Close() //nolint:errcheck // every reply that counts has been read
	return s.measureP99Latency(name, running, reader)
}

// measureP99Latency returns the 99th percentile of the time from a record's scheduled send until
// the reader has it, and the number of records. Measuring from the schedule makes a stall count for
// every record that it delays.
func (s *Suite) measureP99Latency(name side.SystemName, running side.System, reader side.Reader) (float64, int64, error) {
	producers, err := dialPool(batchConnections, running.Producer)
	if err != nil {
		return 0, 0, err
	}
	defer producers.close()
	unmeasured := int(s.warmUpDuration() / interval)
	records := side.GenerateRecords(unmeasured + int(latencyWindows*s.Window/interval))
	latencies := make([]time.Duration, len(records))
	err = s.runWithCPUProfile(name, running, func() error {
		start, received := time.Now(), make(chan error, 1)
		go func() { received <- collectLatencies(reader, start, latencies) }()
		if err := sendOnSchedule(producers, start, interval, records); err != nil {
			return err
		}
		return <-received
	})
	if err != nil {
		return 0, 0, err
	}
	return percentile(latencies[unmeasured:], 99).Seconds(), int64(len(records)), nil
}

// percentile returns the shortest of the times that at least p percent of them do not exceed.
func percentile(times []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(times))[(len(times)*p+99)/100-1]
}

// sendOnSchedule sends each record at its scheduled time, on any connection that is free.
func sendOnSchedule(producers connPool[side.Producer], start time.Time, interval time.Duration, records []side.Record) error {
	due := make(chan int, len(records))
	go func() {
		for i := range records {
			sleepUntil(start.Add(time.Duration(i) * interval))
			due <- i
		}
	}()
	_, err := producers.requestWhile(forRequestCount(len(records)), func(connection int) (int, error) {
		i := <-due
		return 1, producers[connection].Send(records[i : i+1])
	})
	return err
}

// sleepUntil sleeps with nanosleep(2), because Go's timers can be a millisecond late.
func sleepUntil(t time.Time) {
	for left := time.Until(t); left > 0; left = time.Until(t) {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(left))), nil) // if a signal interrupts it, the loop sleeps again
	}
}

// collectLatencies reads the records and stores the latency of each, at the index given by the ID in its
// value.
func collectLatencies(reader side.Reader, start time.Time, latencies []time.Duration) error {
	visit := func(text []byte) {
		now := time.Since(start)
		for i := range recordIndexesIn(text) {
			if i < len(latencies) {
				latencies[i] = now - time.Duration(i)*interval
			}
		}
	}
	for left := len(latencies); left > 0; {
		records, err := reader.Next(visit)
		if err != nil {
			return err
		}
		left -= records
	}
	if missing := slices.Index(latencies, 0); missing >= 0 {
		return fmt.Errorf("record %d never arrived", missing)
	}
	return nil
}

// recordIndexesIn yields, for each value in the text, its index among the records of
// side.GenerateRecords. It skips a value with a bad ID, whose record is then reported as
// missing.
func recordIndexesIn(text []byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, value := range bytes.Split(text, []byte(`{"id":`))[1:] {
			digits, _, _ := bytes.Cut(value, []byte{','})
			if id, err := strconv.Atoi(string(digits)); err == nil && id >= side.FirstID && !yield(id-side.FirstID) {
				return
			}
		}
	}
}
