package store

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

type appendResult struct {
	span Span
	err  error
}

// appendAsync appends b in another goroutine, and returns a channel that receives the result.
func (r *fixture) appendAsync(b Batch) <-chan appendResult {
	done := make(chan appendResult, 1)
	go func() {
		span, err := r.log.Append(b, 0, AnyOffset)
		done <- appendResult{span, err}
	}()
	return done
}

// awaitQueued blocks until the log has assigned all offsets below next.
func (r *fixture) awaitQueued(next int64) {
	r.t.Helper()
	eventually(r.t, "the writes are queued", func() bool {
		_, err := r.log.Append(batchOf("", "probe"), 0, 1<<40)
		conflict, ok := errors.AsType[*OffsetConflictError](err)
		return ok && conflict.Next == next
	})
}

func TestNothingIsAcknowledgedOrVisibleBeforeItsSync(t *testing.T) {
	r := newFixture(t, Policy{})
	reached, result := r.pauseNext("sync")
	b := batchOf("key", "v")
	done := r.appendAsync(b)
	select {
	case <-reached:
	case <-done:
		t.Fatal("the append returned without a sync")
	}
	r.log.Commit(1)
	equal(t, "state", r.log.State(), State{LastEpoch: NoEpoch})
	data, _, err := r.log.Read(nil, Query{To: 1, Window: AllTime})
	must(t, err)
	equal(t, "bytes read", len(data), 0)
	equal(t, "lookup", r.lookup(batchOf("key", "v")), Span{})

	result <- nil
	equal(t, "outcome", <-done, appendResult{span: Span{0, 1}})
	r.crash()
	r.expect([]Batch{b})
}

func TestWaitingAppendsShareOneWriteAndOneSync(t *testing.T) {
	r := newFixture(t, Policy{})
	reached, result := r.pauseNext("sync")
	pending := []<-chan appendResult{r.appendAsync(batchOf("", "first"))}
	<-reached
	for range 50 {
		pending = append(pending, r.appendAsync(batchOf("", "v")))
	}
	r.awaitQueued(51)
	ops := r.traceOps(func() {
		result <- nil
		for _, done := range pending {
			must(t, (<-done).err)
		}
	})
	writes, _ := ops.total("write", ".log")
	syncs, _ := ops.total("sync", ".log")
	equal(t, "writes, syncs and all operations", [3]int{writes, syncs, len(ops)}, [3]int{1, 1, 2})
}

func TestPowerLossJustAfterARollKeepsTheNewSegment(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 4096})
	batches := r.fill(2, 3000)
	r.crash()
	equal(t, "segments", len(r.log.Segments()), 2)
	r.expect(batches)
}

func TestFailedSyncStopsWritesUntilTheLogHasRecovered(t *testing.T) {
	r := newFixture(t, Policy{})
	batches := r.fill(2, 100)
	reached, result := r.pauseNext("sync")
	inFlight := r.appendAsync(batchOf("key", "lost"))
	<-reached
	behind := r.appendAsync(batchOf("", "never written"))
	r.awaitQueued(6)
	result <- syscall.EIO

	wantError(t, (<-inFlight).err, ErrUncertain)
	for _, err := range []error{(<-behind).err, (<-r.appendAsync(batchOf("", "later"))).err} {
		wantError(t, err, ErrFailed)
		equal(t, "uncertain", errors.Is(err, ErrUncertain), false)
	}
	equal(t, "failed", r.log.State().Failed, true)
	r.expect(batches)

	r.advance(time.Second)
	retry := batchOf("key", "lost")
	equal(t, "the retry's span", r.append(retry), Span{4, 5})
	r.crash()
	r.expect(append(batches, retry))
}

func TestOpenRewritesWhatOnlyThePageCacheHolds(t *testing.T) {
	r := newFixture(t, Policy{})
	r.failOperation("sync", ".log")
	b := batchOf("", "in clean pages that the disk never got")
	wantError(t, (<-r.appendAsync(b)).err, ErrUncertain)
	r.fs.SetHook(nil)
	r.fs.Kill()
	r.open()
	r.expect([]Batch{b})
	r.crash()
	r.expect([]Batch{b})
}

func TestRefusedWritesChangeNothing(t *testing.T) {
	r := newFixture(t, Policy{})
	first := batchOf("", "v")
	_, err := r.log.Append(first, 5, 0)
	must(t, err)
	stamped := func(offset int64, epoch int32) Batch {
		b := batchOf("", "v")
		frame.Frame(b).SetLeaderFields(offset, epoch, 0)
		return b
	}
	appendErr := func(b Batch, epoch int32, expected int64) error {
		_, err := r.log.Append(b, epoch, expected)
		return err
	}
	replicateErr := func(batches ...Batch) error { return r.log.Replicate(join(batches)) }
	ops := r.traceOps(func() {
		wantMessage(t, appendErr(batchOf("", "v"), 5, 0), "next offset is 1")
		wantMessage(t, appendErr(batchOf("", "v"), 4, AnyOffset), "below the log's epoch 5")
		wantMessage(t, appendErr(batchOf(""), 5, AnyOffset), "out of range")
		wantMessage(t, appendErr(nil, 5, AnyOffset), "cut short")
		wantMessage(t, appendErr(slices.Concat(first, first), 5, AnyOffset), "more bytes follow")
		wantMessage(t, replicateErr(stamped(2, 5)), "next offset is 1")
		wantMessage(t, replicateErr(stamped(1, 4)), "below the log's epoch 5")
		wantMessage(t, replicateErr(stamped(1, 5), stamped(3, 5)), "cannot follow")
		wantMessage(t, replicateErr(stamped(1, 6), stamped(2, 5)), "cannot follow")
		wantMessage(t, replicateErr(stamped(1, 5), flipped(85)(stamped(2, 5))), "checksum")
	})
	equal(t, "file operations", len(ops), 0)
	r.expect([]Batch{first})
}

func TestAppendTimeNeverGoesBack(t *testing.T) {
	r := newFixture(t, Policy{})
	first := r.fill(1, 10)[0].AppendTime()
	r.clock.Add(-time.Hour.Milliseconds())
	equal(t, "after the clock went back", r.fill(1, 10)[0].AppendTime(), first)
	r.crash()
	equal(t, "after a crash", r.fill(1, 10)[0].AppendTime(), first)
}

func TestWritesStopAtTheReserveAndResume(t *testing.T) {
	r := unopenedFixture(t, Policy{})
	r.options.MinFreeBytes = 100_000
	r.fs.SetFree(2_000_000)
	r.open()
	var batches []Batch
	var err error
	ops := r.traceOps(func() {
		for err == nil { // No maintenance runs here, so the appends themselves must notice the full disk.
			batches = append(batches, batchOf("", string(make([]byte, 1000))))
			_, err = r.log.Append(batches[len(batches)-1], 0, AnyOffset)
		}
	})
	wantError(t, err, ErrFull)
	equal(t, "uncertain, full", [2]bool{errors.Is(err, ErrUncertain), r.dir.Full()}, [2]bool{false, true})
	free, err := r.fs.FreeBytes(dataPath)
	must(t, err)
	equal(t, "thousands of bytes free", free/2000*2, 100)
	measurements, _ := ops.total("free", "")
	atMost(t, "measurements in some 1,700 appends", measurements, 15)
	r.expect(batches[:len(batches)-1])

	other, err := r.dir.Open(PartitionID{Topic: "other", TopicID: "id"}, Policy{})
	must(t, err)
	must(t, r.dir.Remove(orders))
	_, err = other.Append(batches[0], 0, AnyOffset)
	must(t, err)
}

func TestFullDiskLosesNothingAndWritesResume(t *testing.T) {
	for name, c := range map[string]struct{ segmentBytes, free int64 }{
		"during an append": {1 << 20, 1000},
		"during a roll":    {4096, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, Policy{SegmentBytes: c.segmentBytes})
			batches := r.fill(8, 3000)
			r.fs.SetFree(c.free) // This simulates another program that fills the disk.
			err := (<-r.appendAsync(batchOf("", string(make([]byte, 3000))))).err
			wantError(t, err, ErrFull)
			wantError(t, err, ErrUncertain)
			wantError(t, (<-r.appendAsync(batchOf("", "v"))).err, ErrFull)
			r.expect(batches)

			r.fs.Kill()
			r.fs.SetFree(0)
			r.open()
			r.expect(batches)
			r.fs.SetFree(1 << 20)
			r.advance(time.Second)
			batches = append(batches, r.fill(1, 3000)...)
			r.crash()
			r.expect(batches)
		})
	}
}
