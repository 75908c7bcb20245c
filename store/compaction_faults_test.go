package store

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store/memfs"
)

// newRewriteFixture returns a log whose next compaction drops a value and a tombstone, and joins three
// segments.
func newRewriteFixture(t *testing.T) *fixture {
	r := newFixture(t, compacted)
	r.put("a=secret b=1", "b=")
	r.compact()
	r.put("c=1")
	r.roll()
	r.put("a=2")
	r.advance(time.Second)
	r.log.AllowTombstoneRemoval(math.MaxInt64)
	return r
}

const (
	beforeRewrite = "0:a=secret 2:b= 3:c=1 4:a=2"
	afterRewrite  = "3:c=1 4:a=2"
)

// expectRewriteToFinish checks that an interrupted rewrite has left the old records or the new, and that
// the next one leaves no trace of the old.
func (r *fixture) expectRewriteToFinish() {
	r.t.Helper()
	if got := describeAll(join(r.content().batches)); got != beforeRewrite || r.log.Compaction().Offset == 5 {
		equal(r.t, "records", got, afterRewrite)
		equal(r.t, "removed below", r.log.Compaction().RemovedBelow, 3)
	}
	r.expectNoFindings()
	r.log.Commit(5) // A power loss that tears both slots of the checkpoint loses the high watermark.
	equal(r.t, "keys", r.get("a")+" "+r.get("c"), "4:a=2 3:c=1")
	r.removeTombstones()
	r.put("d=1")
	r.crash()
	r.expectRecords(afterRewrite + " 5:d=1")
	equal(r.t, "the old value is in a file", r.secretIsInAFile(), false)
	equal(r.t, "unfinished files", len(r.files(".rewrite"))+len(r.files(".join")), 0)
}

func TestEachFileOperationOfARewriteMayFail(t *testing.T) {
	t.Parallel()
	r := newRewriteFixture(t)
	ops := r.traceOps(r.compact)
	equal(t, "segments", len(r.log.Segments()), 2)
	eachFault(t, len(ops), func(t *testing.T, n int, failRest bool, recovery func(*fixture)) {
		r := newRewriteFixture(t)
		r.failNth(n, failRest)
		err := r.tryCompact()
		r.fs.SetHook(nil)
		if recovery(r); err == nil {
			r.expectRecords(afterRewrite)
		}
		r.expectRewriteToFinish()
	})
}

func TestRecoveryFromAnInterruptedJoinMayBeInterrupted(t *testing.T) {
	t.Parallel()
	killedAfterRename := func() *fixture {
		r, renamed := newRewriteFixture(t), false
		r.fs.SetHook(func(op memfs.Op) error {
			if renamed {
				return ErrClosed
			}
			renamed = op.Name == "rename"
			return nil
		})
		wantError(t, r.tryCompact(), ErrClosed)
		r.fs.SetHook(nil)
		r.fs.Kill()
		return r
	}
	r := killedAfterRename()
	for n := range len(r.traceOps(r.open)) {
		for seed := range uint64(12) {
			r := killedAfterRename()
			r.failNth(n, true)
			_ = r.tryOpen()
			r.fs.SetHook(nil)
			r.fs.PowerLoss(seed)
			r.open()
			r.expectRewriteToFinish()
		}
	}
}

func TestRewriteOnAFullDisk(t *testing.T) {
	t.Parallel()
	for free := int64(0); free < 9000; free += 500 {
		r := newRewriteFixture(t)
		r.fs.SetFree(free)
		if err := r.tryCompact(); free == 0 || err != nil {
			wantError(t, err, ErrFull)
		}
		equal(t, "a", r.get("a"), "4:a=2")
		r.fs.SetFree(memfs.Unlimited)
		r.advance(time.Second)
		r.expectRewriteToFinish()
	}
}

func TestRewriteGoesOnWhileAppendsAreRefused(t *testing.T) {
	t.Parallel()
	r := unopenedFixture(t, compacted)
	r.options.MinFreeBytes = 100_000
	r.open()
	r.put("a=1", "a=2")
	r.fs.SetFree(90_000)
	r.advance(time.Second)
	equal(t, "full", r.dir.Full(), true)
	r.compact()
	r.expectRecords("1:a=2")
}

func TestKeyIndexLeavesHalfOfTheReserveFree(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		free int64
		err  error
	}{"no room for a run": {60_000, ErrFull}, "no room for a merge": {150_000, nil}} {
		t.Run(name, func(t *testing.T) {
			r := unopenedFixture(t, compacted)
			r.options.MinFreeBytes = 100_000
			r.open()
			for from := 0; from < 2000; from += 500 {
				r.putKeys(from, from+500, "1")
				r.roll()
			}
			r.fs.SetFree(c.free)
			err := r.tryCompact()
			equal(t, "expected error", errors.Is(err, c.err), true)
			free, err := r.dir.FreeBytes()
			must(t, err)
			atMost(t, "bytes of the reserve in use", int(r.options.MinFreeBytes-free), 50_000)
			equal(t, "compacted", r.log.Compaction().Offset == 2000, c.err == nil)
			equal(t, "merged", len(r.files(".keys")) == 1, false)
			equal(t, "k7", r.get("k7"), "7:k7=1")
		})
	}
}

func TestReadInProgressSurvivesARewrite(t *testing.T) {
	t.Parallel()
	r := newRewriteFixture(t)
	equal(t, "a", r.get("a"), "4:a=2")
	reached, result := r.pauseNext("read")
	read, compactErr := make(chan string), make(chan error)
	go func() {
		data, _, _ := r.log.Read(nil, Query{To: 5, MaxBytes: 1 << 20, Window: AllTime})
		read <- describeAll(data)
	}()
	<-reached
	go func() { compactErr <- r.tryCompact() }()
	eventually(t, "the rewrite is ready to take effect", func() bool { return len(r.files(".join")) > 0 })
	result <- nil
	equal(t, "read", <-read, beforeRewrite)
	must(t, <-compactErr)
	r.expectRecords(afterRewrite)
}
