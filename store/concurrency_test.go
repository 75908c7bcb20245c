package store

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store/memfs"
)

// load runs writers, readers and maintenance on a log until it is closed.
type load struct {
	log      *Log
	appended atomic.Int64
	values   sync.Map // values maps each offset to the first value that a writer or reader saw there.
	workers  sync.WaitGroup
}

// startLoad starts the workers. Set stable if the test never truncates the log, so that the value at an
// offset must never change.
func startLoad(t *testing.T, l *Log, stable bool) *load {
	ld := &load{log: l}
	for worker := range 6 {
		// Each two workers send the same keys, to cause duplicates.
		ld.run(t, func(i int) error { return ld.write(worker/2, i, stable) })
	}
	for range 2 {
		ld.run(t, func(int) error { return ld.read(stable) })
	}
	ld.run(t, func(int) error {
		_, _, err := l.EpochEnd(0)
		return errors.Join(err, l.maintain())
	})
	return ld
}

func (ld *load) run(t *testing.T, step func(i int) error) {
	ld.workers.Go(func() {
		for i := 0; ; i++ {
			switch err := step(i); {
			case errors.Is(err, ErrClosed):
				return
			case err != nil && !errors.Is(err, ErrOutOfRange) && !errors.Is(err, errTruncated):
				t.Error(err)
				return
			}
		}
	})
}

// checkValue records the value at offset. If stable is set, it fails if another value was seen there
// before.
func (ld *load) checkValue(offset int64, value string, stable bool) error {
	if seen, _ := ld.values.LoadOrStore(offset, value); stable && seen != value {
		return fmt.Errorf("offset %d holds both %.9q and %.9q", offset, seen, value)
	}
	return nil
}

func (ld *load) write(sender, i int, stable bool) error {
	key := fmt.Sprint(sender, "/", i)
	value := key + strings.Repeat(" ", i%7*1000)
	span, err := ld.log.Append(batchOf(key, value), 0, AnyOffset)
	if err != nil {
		return err
	}
	ld.log.Commit(span.Next)
	ld.appended.Add(1)
	return ld.checkValue(span.First, value, stable)
}

func (ld *load) read(stable bool) error {
	offset := ld.log.State().Start
	data, _, err := ld.log.Read(nil, Query{From: offset, To: 1 << 40, MaxBytes: 1 << 20, Window: AllTime})
	for b := range Batches(data) {
		for r := range b.Records() {
			if r.Offset != offset {
				return fmt.Errorf("read offset %d in the place of %d", r.Offset, offset)
			}
			err = errors.Join(err, ld.checkValue(offset, string(r.Value), stable))
			offset++
		}
	}
	return err
}

func TestRemovalUnderLoadAndRetentionGivesClearErrors(t *testing.T) {
	d, err := OpenDir(t.TempDir(), Options{maxOpenFiles: 3})
	must(t, err)
	l, err := d.Open(orders, Policy{SegmentBytes: 50_000, RetentionBytes: 100_000, Retention: time.Hour})
	must(t, err)
	ld := startLoad(t, l, true)
	eventually(t, "retention is well under way", func() bool { return t.Failed() || l.State().Start > 300 })
	must(t, d.Remove(orders))
	ld.workers.Wait()
	holdings, err := d.Holdings()
	must(t, errors.Join(err, d.Close()))
	equal(t, "holdings", len(holdings), 0)
}

func TestClosedLogReportsTheWatermarkThatItStored(t *testing.T) {
	r := newFixture(t, Policy{})
	for range 3 {
		r.append(batchOf("", "v"))
	}
	r.log.Commit(1)
	r.fs.SetHook(func(op memfs.Op) error {
		if op.Name == "sync" && op.Path == checkpointPath {
			r.log.Commit(2) // This call comes while the final checkpoint is being stored.
		}
		return nil
	})
	r.close()
	r.log.Commit(3)
	closed := r.log.State()
	r.crash()
	equal(t, "state after reopening", r.log.State(), closed)
	equal(t, "committed", closed.Committed, 1)
}

func TestCutsUnderLoadLeaveAWholeLog(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 30_000})
	ld := startLoad(t, r.log, false)
	for i := range int64(20) {
		eventually(t, "more is appended", func() bool { return t.Failed() || ld.appended.Load() > 20*i })
		if state := r.log.State(); i%5 == 4 {
			must(t, r.log.Reset(i))
		} else {
			must(t, r.log.Truncate((state.Start+state.End)/2))
		}
	}
	r.close()
	ld.workers.Wait()
	before := r.log.State()
	r.crash()
	equal(t, "state", r.log.State(), before)
	equal(t, "damaged ranges", len(r.content().damage), 0)
}
