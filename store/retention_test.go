package store

import (
	"testing"
	"time"
)

func TestOffsetsContinueAfterRetentionRemovedEverything(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 4096, Retention: time.Hour})
	r.fill(3, 3000)
	r.advance(time.Hour)
	want := State{Start: 6, End: 6, Committed: 6, LastEpoch: NoEpoch}
	equal(t, "state", r.log.State(), want)
	r.crash()
	equal(t, "state after a crash", r.log.State(), want)
	r.close()
	r.edit(checkpointPath, deleted)
	r.open()
	equal(t, "span without a checkpoint", r.append(batchOf("", "v")), Span{6, 7})
	equal(t, "segment files", len(r.files(".log")), 1)
}

func TestRetentionUsesAppendTime(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 1, Retention: time.Hour})
	for _, year := range []int{2100, 1970} {
		stamp := time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()
		r.log.Commit(r.append(build([]Record{{HasTimestamp: true, Timestamp: stamp}})).Next)
		r.advance(30 * time.Minute)
	}
	equal(t, "start", r.log.State().Start, 1)
}

func TestRetentionStaysBelowTheHighWatermark(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 1, Retention: time.Hour, RetentionBytes: 1})
	for range 3 {
		r.append(batchOf("", "a", "b"))
	}
	for _, c := range []struct{ committed, start int64 }{{0, 0}, {3, 2}, {6, 6}} {
		r.log.Commit(c.committed)
		r.advance(2 * time.Hour)
		equal(t, "start", r.log.State().Start, c.start)
	}
}

func TestRetentionBySizeKeepsAtLeastTheLimitAndWorksOnAFullDisk(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 4096, RetentionBytes: 7000})
	batches := r.fill(10, 3000)
	r.fs.SetFree(0)
	r.advance(time.Second)
	r.expect(batches[7:])
	equal(t, "full", r.dir.Full(), false)
}

func TestRecordsOfASlowlyGrowingLogExpire(t *testing.T) {
	r := newFixture(t, Policy{Retention: time.Hour})
	for range 12 {
		r.fill(1, 10)
		r.advance(10 * time.Minute)
	}
	equal(t, "start", r.log.State().Start, 12)
}

func TestDamageOfUnknownAgeDoesNotExpireEarly(t *testing.T) {
	r, batches := closedFixture(t)
	r.edit(segmentPath(0), scrambled)
	r.policy.Retention = time.Hour
	r.open()
	r.content()
	r.advance(time.Minute)
	r.expect(batches[8:], Span{0, 16})
	r.advance(time.Hour)
	equal(t, "start", r.log.State().Start, 32)
}

func TestRetentionLetsAReadInProgressFinish(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 4096, Retention: time.Hour})
	batches := r.fill(3, 3000)
	q := Query{To: 6, MaxBytes: 1 << 20, Window: AllTime}
	reached, result := r.pauseNext("read")
	read, dropped := make(chan []byte), make(chan struct{})
	go func() {
		data, _, _ := r.log.Read(nil, q)
		read <- data
	}()
	<-reached
	go func() {
		r.advance(time.Hour)
		close(dropped)
	}()
	eventually(t, "retention waits for the read or is over", func() bool {
		if !r.log.readMu.TryRLock() {
			return true
		}
		defer r.log.readMu.RUnlock()
		return r.log.State().Start > 0
	})
	result <- nil
	equal(t, "the read", string(<-read), string(join(batches)))
	<-dropped
	_, _, err := r.log.Read(nil, q)
	wantError(t, err, ErrOutOfRange)
}

func TestDropBeforeRemovesOnlyWholeCommittedSegments(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 1})
	for range 4 {
		r.append(batchOf("", "a", "b"))
	}
	for _, c := range []struct{ committed, offset, start int64 }{
		{0, 8, 0}, {3, 8, 2}, {8, -1, 2}, {8, 3, 2}, {8, 4, 4}, {8, 100, 6},
	} {
		r.log.Commit(c.committed)
		must(t, r.log.DropBefore(c.offset))
		equal(t, "start", r.log.State().Start, c.start)
		r.crash()
		equal(t, "start after a crash", r.log.State().Start, c.start)
	}
	equal(t, "segment files", len(r.files(".log")), 1)
	r.close()
	wantError(t, r.log.DropBefore(8), ErrClosed)
}

func TestDropBeforeWithNothingToDropDoesNotWaitOrUseTheDisk(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 1})
	r.fill(2, 10)
	r.log.adminMu.Lock()
	defer r.log.adminMu.Unlock()
	equal(t, "file operations", len(r.traceOps(func() { must(t, r.log.DropBefore(1)) })), 0)
}
