package store

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"
)

var linesFile = flag.String("lines", "", "a text file for BenchmarkCompression")

func newBenchFixture(b *testing.B, p Policy) *fixture {
	dir, err := openDir(b.TempDir(), Options{})
	must(b, err)
	b.Cleanup(func() { must(b, dir.Close()) })
	l, err := dir.Open(orders, p)
	must(b, err)
	return &fixture{t: b, dir: dir, log: l}
}

// writeKeys appends and commits n records in batches of 1,000. key gives the number of each one's key.
func (r *fixture) writeKeys(n int, key func(i int) int) {
	var builder Builder
	record := Record{KeyKind: TextKey, Value: benchRecord.Value}
	for i := range n {
		record.Key = fmt.Appendf(record.Key[:0], "user-%08d", key(i))
		if builder.Add(&record); builder.Count() == 1000 || i == n-1 {
			r.log.Commit(r.append(builder.Finish("")).Next)
			builder.Reset()
		}
	}
}

// BenchmarkTable writes a number of keys, replaces half of them and compacts the log once. It then compares
// reads by key with reads by offset.
func BenchmarkTable(b *testing.B) {
	for _, keys := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			r := newBenchFixture(b, compacted)
			r.writeKeys(keys, func(i int) int { return i })
			r.writeKeys(keys/2, func(i int) int { return 2 * i })
			started := time.Now()
			r.compact()
			compactTime := time.Since(started)
			atMost(b, "bytes for each key", int(r.log.State().SizeBytes)/keys, 120)
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.Run("by key", func(b *testing.B) {
				for key := []byte(nil); b.Loop(); {
					key = fmt.Appendf(key[:0], "user-%08d", rand.IntN(keys))
					found, err := r.log.ReadKey(key, 0)
					must(b, err)
					equal(b, "found", found != nil, true)
				}
				b.ReportMetric(compactTime.Seconds(), "s-to-compact")
				b.ReportMetric(float64(memory.Sys>>20), "peak-MiB")
			})
			b.Run("by offset", func(b *testing.B) { r.readRepeatedly(b, 1) })
		})
	}
}

// readRepeatedly reads and decodes this many offsets in each iteration. Single offsets are chosen at random,
// and longer reads follow each other through the log.
func (r *fixture) readRepeatedly(b *testing.B, offsets int64) {
	var data []byte
	for from, end := int64(0), r.log.State().End; b.Loop(); from = (from + offsets) % (end - offsets) {
		if offsets == 1 {
			from = rand.Int64N(end)
		}
		var err error
		data, _, err = r.log.Read(data[:0], Query{From: from, To: from + offsets, MaxBytes: 1 << 20, Window: AllTime})
		must(b, err)
		for batch := range Batches(data) {
			for record := range batch.Records() {
				if record.Offset >= from+offsets {
					break
				}
			}
		}
	}
}

// BenchmarkCompression appends each line of a file as a batch of its own, and reads the log before and after
// it is compressed. It repeats the file until the log is too large for the cache of decompressed batches, so
// the file should be several batches long.
func BenchmarkCompression(b *testing.B) {
	if *linesFile == "" {
		b.Skip("name a log file with -lines")
	}
	text, err := os.ReadFile(*linesFile)
	must(b, err)
	r := newFixture(b, Policy{Compress: true})
	copies := 32<<20/len(text) + 1
	for line := range bytes.Lines(bytes.Repeat(text, copies)) {
		r.clock.Add(rand.Int64N(3))
		r.log.Commit(r.append(batchOf("", strconv.Quote(string(bytes.TrimSuffix(line, []byte("\n")))))).Next)
	}
	for _, form := range []string{"plain", "compressed"} {
		for _, offsets := range []int64{1, 1000} {
			b.Run(fmt.Sprint(form, "/", offsets), func(b *testing.B) {
				r.readRepeatedly(b, offsets)
				b.ReportMetric(float64(r.log.State().SizeBytes)/float64(copies), "bytes/file")
			})
		}
		r.compact()
	}
}
