package store

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store/internal/index"
)

func TestOpenReadsOnlyTheUnindexedTail(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 1 << 20})
	batches := r.fill(1000, 5000)
	r.advance(time.Second)
	tail := r.fill(3, 5000)
	r.fs.PowerLoss(0)
	ops := r.traceOps(r.open)
	_, logBytes := ops.total("read", ".log")
	_, lastBytes := ops.total("read", r.files(".log")[4])
	equal(t, "bytes read from sealed segments", logBytes-lastBytes, 0)
	atMost(t, "bytes read from the last", lastBytes, 2*len(join(tail))+3*index.ChunkBytes)
	r.expect(append(batches, tail...))
}

func TestIdleLogsCostNoIOAndNoGoroutine(t *testing.T) {
	r := newFixture(t, Policy{Retention: time.Hour})
	before := runtime.NumGoroutine()
	for n := range 200 {
		l, err := r.dir.Open(PartitionID{Topic: "idle", TopicID: "id", Partition: n}, r.policy)
		must(t, err)
		_, err = l.Append(batchOf("key", "v"), 0, AnyOffset)
		must(t, err)
	}
	atMost(t, "goroutines", runtime.NumGoroutine(), before)
	r.advance(time.Second)
	equal(t, "operations, measuring free space included", len(r.traceOps(func() { r.advance(time.Minute) })), 1)
}

func TestCreatingALogTakesFiveSyncs(t *testing.T) {
	r := unopenedFixture(t, Policy{})
	must(t, r.tryOpenDir())
	ops := r.traceOps(func() {
		_, err := r.dir.Open(orders, Policy{})
		must(t, err)
	})
	files, _ := ops.total("sync", "")
	folders, _ := ops.total("syncdir", "")
	atMost(t, "syncs", files+folders, 5)
}

func TestOpenFilesStayWithinTheBudget(t *testing.T) {
	r := unopenedFixture(t, Policy{SegmentBytes: 1})
	r.options.maxOpenFiles = 4
	must(t, r.tryOpenDir())
	errs := make(chan error, 300)
	var writers sync.WaitGroup
	for n := range cap(errs) {
		writers.Go(func() {
			l, err := r.dir.Open(PartitionID{Topic: "many", TopicID: "id", Partition: n}, r.policy)
			for i := 0; i < 3 && err == nil; i++ {
				_, err = l.Append(batchOf("", "v"), 0, AnyOffset)
			}
			errs <- err
		})
	}
	writers.Wait()
	r.advance(time.Second)
	r.fs.PowerLoss(0)
	must(t, r.tryOpenDir())
	for n := range cap(errs) {
		must(t, <-errs)
		l, err := r.dir.Open(PartitionID{Topic: "many", TopicID: "id", Partition: n}, r.policy)
		must(t, err)
		data, _ := readAll(t, l)
		equal(t, "batches", len(spansOf(data)), 3)
	}
	r.close()
	left, peak := r.fs.OpenFiles()
	equal(t, "files left open", left, 0)
	atMost(t, "files open at once", peak, 4)
}

// timestampedFixture returns a log of 20,000 one-record batches. stamp gives the timestamp for each
// offset.
func timestampedFixture(t *testing.T, stamp func(offset int) int64) *fixture {
	if testing.Short() {
		t.Skip("this test writes a log of 20 MB")
	}
	r := newFixture(t, Policy{SegmentBytes: 8 << 20})
	r.replicateMany(20_000, func(i int) Batch {
		return build([]Record{{HasTimestamp: true, Timestamp: stamp(i), Value: make([]byte, 900)}})
	})
	r.restart()
	return r
}

func TestReadTakesOneReadOfTheIndexAndOneOfTheSegment(t *testing.T) {
	r := timestampedFixture(t, func(int) int64 { return 0 })
	for _, from := range []int64{0, 1234, 7000, 12_345, 19_900} {
		ops := r.traceOps(func() {
			_, next, err := r.log.Read(nil, Query{From: from, To: 20_000, MaxBytes: 1 << 20, MaxRecords: 100, Window: AllTime})
			equal(t, "read", appendResult{Span{from, next}, err}, appendResult{span: Span{from, from + 100}})
		})
		reads, _ := ops.total("read", "")
		_, size := ops.total("read", ".log")
		atMost(t, "reads", reads, 2)
		atMost(t, "bytes read", size, 100*1000+2*index.ChunkBytes)
	}
}

func TestWindowIsFoundThroughTheIndex(t *testing.T) {
	r := timestampedFixture(t, func(offset int) int64 { return int64(offset) })
	_, size := r.traceOps(func() {
		data, next, err := r.log.Read(nil, Query{To: 20_000, MaxBytes: 1 << 20, Window: Window{12_000, 12_002}})
		equal(t, "read", appendResult{Span{Batch(data).BaseOffset(), next}, err}, appendResult{span: Span{12_000, 20_000}})
		equal(t, "batches", len(spansOf(data)), 2)
	}).total("read", ".log")
	atMost(t, "bytes read", size, 3*index.ChunkBytes)
}

func TestReadThatMatchesNothingIsBounded(t *testing.T) {
	r := timestampedFixture(t, func(offset int) int64 { return int64(offset % 2 * 10) })
	data, next, err := r.log.Read(nil, Query{To: 20_000, MaxBytes: 1 << 20, Window: Window{4, 6}})
	must(t, err)
	if len(data) > 0 || next == 0 || next > 10_000 {
		t.Fatalf("the read gave %d bytes up to offset %d, want none and part of the way", len(data), next)
	}
}

func TestOffsetsAreFoundAmongRecordsOfVeryDifferentSizes(t *testing.T) {
	r := newFixture(t, Policy{})
	batches := r.fill(150, 17_000)
	for range 3 {
		batches = append(batches, build(make([]Record, 50_000)))
		r.append(batches[len(batches)-1])
	}
	batches = append(batches, r.fill(150, 17_000)...)
	r.restart()
	for _, b := range batches {
		data, _, err := r.log.Read(nil, Query{From: b.NextOffset() - 1, To: 1 << 40, Window: AllTime})
		must(t, err)
		equal(t, "the batch read is the one wanted", string(data) == string(b), true)
	}
}
