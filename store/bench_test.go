package store

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

var benchRecord = Record{
	KeyKind: TextKey, Key: []byte("user-00017"),
	Value: []byte(`{"id":1000017,"path":"/products/000017","status":200,"ms":12.5,"agent":"xxxxxxxxxxxxxxxxxxxxxxx"}`),
}

func benchBatch(builder *Builder, records int) Batch {
	builder.Reset()
	for range records {
		builder.Add(&benchRecord)
	}
	return builder.Finish("")
}

func reportRecords(b *testing.B, perOp int) {
	b.ReportAllocs()
	b.ReportMetric(float64(b.N*perOp)/b.Elapsed().Seconds(), "records/s")
}

func BenchmarkBuild(b *testing.B) {
	var builder Builder
	for b.Loop() {
		benchBatch(&builder, 1000)
	}
	reportRecords(b, 1000)
}

func BenchmarkRecords(b *testing.B) {
	batch, size := benchBatch(new(Builder), 1000), 0
	b.ResetTimer()
	for range b.N { // b.Loop would force the reused record onto the heap.
		for r := range batch.Records() {
			size += len(r.Value)
		}
	}
	equal(b, "bytes", size, b.N*1000*len(benchRecord.Value))
	reportRecords(b, 1000)
}

// appendAll appends n batches of the given number of records from several goroutines.
func appendAll(b *testing.B, l *Log, n, records, writers int) {
	var left atomic.Int64
	left.Store(int64(n))
	var group sync.WaitGroup
	for range writers {
		group.Go(func() {
			for batch := benchBatch(new(Builder), records); left.Add(-1) >= 0; {
				if _, err := l.Append(batch, 0, AnyOffset); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
	equal(b, "end", l.State().End, int64(n*records))
}

func benchLog(b *testing.B) *Log {
	l, err := openOnDisk(b, b.TempDir()).Open(orders, Policy{})
	must(b, err)
	return l
}

func BenchmarkAppend(b *testing.B) {
	for _, c := range []struct {
		name             string
		records, writers int
	}{{"1000x8", 1000, 8}, {"1x64", 1, 64}, {"1x1", 1, 1}} {
		b.Run(c.name, func(b *testing.B) {
			l := benchLog(b)
			b.ResetTimer()
			appendAll(b, l, b.N, c.records, c.writers)
			reportRecords(b, c.records)
		})
	}
}

// BenchmarkAppendFromSources is like BenchmarkAppend/1000x8, but each writer is a source and builds
// every batch anew. Its case "none" does the same work without sources.
func BenchmarkAppendFromSources(b *testing.B) {
	for name, build := range map[string]func(builder *Builder, source []byte, n int64) Batch{
		"none": func(builder *Builder, _ []byte, _ int64) Batch { return benchBatch(builder, 1000) },
		"sources": func(builder *Builder, source []byte, n int64) Batch {
			builder.Reset()
			for i := range int64(1000) {
				_ = builder.AddFromSource(&benchRecord, source, n*1000+i) // The log's end shows a failure.
			}
			return builder.Finish("")
		},
	} {
		b.Run(name, func(b *testing.B) {
			l := benchLog(b)
			var next atomic.Int64
			var writers sync.WaitGroup
			b.ResetTimer()
			for writer := range 8 {
				writers.Go(func() {
					var builder Builder
					source := fmt.Append(nil, "writer-", writer)
					for n := next.Add(1); n <= int64(b.N); n = next.Add(1) {
						if _, err := l.Append(build(&builder, source, n), 0, AnyOffset); err != nil {
							b.Error(err)
						}
					}
				})
			}
			writers.Wait()
			equal(b, "end", l.State().End, int64(b.N*1000))
			reportRecords(b, 1000)
		})
	}
}

// BenchmarkAppendToTwelveLogs imitates keyed produce requests of 1,200 records. Each producer spends
// CPU time on validating and encoding its records, and then appends to 12 logs in parallel. The
// result depends on how well fsyncs overlap with each other and with that CPU work.
func BenchmarkAppendToTwelveLogs(b *testing.B) {
	const recordsPerLog = 100
	for _, producers := range []int{1, 8} {
		b.Run(fmt.Sprint("producers=", producers), func(b *testing.B) {
			d, logs := openOnDisk(b, b.TempDir()), make([]*Log, 12)
			for n := range logs {
				var err error
				logs[n], err = d.Open(PartitionID{Topic: "keyed", TopicID: "id", Partition: n}, Policy{})
				must(b, err)
			}
			b.ResetTimer()
			var requests atomic.Int64
			var running sync.WaitGroup
			for range producers {
				running.Go(func() {
					for builders := make([]Builder, len(logs)); requests.Add(1) <= int64(b.N); {
						produce(b, logs, builders, recordsPerLog)
					}
				})
			}
			running.Wait()
			equal(b, "end", logs[0].State().End, int64(b.N*recordsPerLog))
			reportRecords(b, len(logs)*recordsPerLog)
		})
	}
}

// produce builds one batch for each log, and then appends the batches in parallel.
func produce(b *testing.B, logs []*Log, builders []Builder, recordsPerLog int) {
	for i := range builders {
		builders[i].Reset()
		for range recordsPerLog {
			if json.Valid(benchRecord.Value) {
				builders[i].Add(&benchRecord)
			}
		}
	}
	var appends sync.WaitGroup
	for i, l := range logs {
		appends.Go(func() {
			if _, err := l.Append(builders[i].Finish(""), 0, AnyOffset); err != nil {
				b.Error(err)
			}
		})
	}
	appends.Wait()
}

// BenchmarkRead reads from random offsets of a log that is in the page cache.
func BenchmarkRead(b *testing.B) {
	for _, c := range []struct {
		name             string
		records, batches int
	}{{"1000", 1000, 1000}, {"1", 1, 100_000}} {
		b.Run(c.name, func(b *testing.B) {
			l := benchLog(b)
			appendAll(b, l, c.batches, c.records, 64)
			must(b, l.maintain())
			var data []byte
			for b.Loop() {
				q := Query{From: int64(rand.IntN(c.batches) * c.records), To: 1 << 40, MaxBytes: 1 << 20, MaxRecords: c.records, Window: AllTime}
				var err error
				if data, _, err = l.Read(data[:0], q); err != nil {
					b.Fatal(err)
				}
			}
			reportRecords(b, c.records)
		})
	}
}

// BenchmarkOpen creates b.N logs one after another, and reopens them after a clean stop.
func BenchmarkOpen(b *testing.B) {
	path := b.TempDir()
	openAll := func() *Dir {
		d := openOnDisk(b, path)
		for n := range b.N {
			_, err := d.Open(PartitionID{Topic: "many", TopicID: "id", Partition: n}, Policy{})
			must(b, err)
		}
		return d
	}
	heapBytes := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	perLog := func(total float64, unit string) { b.ReportMetric(total/float64(b.N), unit) }
	must(b, openAll().Close())
	perLog(b.Elapsed().Seconds()*1e6, "µs/create")
	heap, created := heapBytes(), b.Elapsed()
	d := openAll()
	perLog((b.Elapsed()-created).Seconds()*1e6, "µs/reopen")
	perLog(heapBytes()-heap, "heap-B/log")
	d.maintain()
	idle := b.Elapsed()
	d.maintain()
	perLog((b.Elapsed()-idle).Seconds()*1e6, "µs/idle-round")
}
