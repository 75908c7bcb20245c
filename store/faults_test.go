package store

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/vfs/memfs"
)

// content is what a log holds.
type content struct {
	start   int64
	batches []Batch
	damage  []Span
}

func (r *rig) content() content {
	r.t.Helper()
	data, damage := readAll(r.t, r.log)
	return content{start: r.log.State().Start, batches: slices.Collect(Batches(data)), damage: damage}
}

func (c content) equals(o content) bool {
	return c.start == o.start && bytes.Equal(join(c.batches), join(o.batches)) && slices.Equal(c.damage, o.damage)
}

// between reports whether c is a or b, or a prefix of one that takes in the other.
func (c content) between(a, b content) bool {
	short, long, data := join(a.batches), join(b.batches), join(c.batches)
	if len(short) > len(long) {
		short, long = long, short
	}
	partly := a.start == b.start && c.start == a.start && len(c.damage) == 0 && len(short) > 0 &&
		bytes.HasPrefix(data, short) && bytes.HasPrefix(long, data)
	return partly || c.equals(a) || c.equals(b)
}

// faultCase is a change to a log of twelve batches in three segments.
type faultCase struct {
	prepare func(r *rig, batches []Batch)
	change  func(r *rig, batches []Batch) error
}

func reopen(r *rig, _ []Batch) error { return r.tryOpen() }

func damageFifth(r *rig, batches []Batch) {
	r.close()
	r.edit(segmentPath(batches[4].BaseOffset()), flipped(200))
	r.open()
}

var faultCases = map[string]faultCase{
	"append after a restart": {
		prepare: func(r *rig, _ []Batch) { r.restart() },
		change: func(r *rig, _ []Batch) error {
			_, err := r.log.Append(batchOf("key", "value"), 0, AnyOffset)
			return err
		},
	},
	"replicate across two rolls": {change: func(r *rig, _ []Batch) error {
		var series []Batch
		for i := range int64(7) {
			series = append(series, batchOf("", strings.Repeat("r", 9000)))
			frame.Frame(series[i]).Stamp(24+i, 1, r.clock.Load())
		}
		return r.log.Replicate(join(series))
	}},
	"append with a delay": {change: func(r *rig, _ []Batch) error {
		_, err := r.log.Append(delayedBatch(""), 0, AnyOffset)
		return err
	}},
	"replicate with a delay": {change: func(r *rig, _ []Batch) error {
		series := []Batch{batchOf("", "v"), delayedBatch("")}
		for i, b := range series {
			frame.Frame(b).Stamp(24+int64(i), 1, r.clock.Load())
		}
		return r.log.Replicate(join(series))
	}},
	"drop before":    {change: func(r *rig, _ []Batch) error { return r.log.DropBefore(17) }},
	"truncate":       {change: func(r *rig, _ []Batch) error { return r.log.Truncate(3) }},
	"reset upward":   {change: func(r *rig, _ []Batch) error { return r.log.Reset(100) }},
	"reset inward":   {change: func(r *rig, _ []Batch) error { return r.log.Reset(8) }},
	"reset to start": {change: func(r *rig, _ []Batch) error { return r.log.Reset(0) }},
	"checkpoint": {
		prepare: func(r *rig, _ []Batch) { r.fill(5, 9000) },
		change:  func(r *rig, _ []Batch) error { return r.log.maintain() },
	},
	"retention": {change: func(r *rig, _ []Batch) error {
		r.log.SetPolicy(Policy{RetentionBytes: 1})
		defer r.log.SetPolicy(r.policy)
		return r.log.maintain()
	}},
	"rescan": {prepare: damageFifth, change: func(r *rig, _ []Batch) error {
		_, _, err := r.log.Read(nil, Query{From: 10, To: 12, Window: AllTime})
		return err
	}},
	"repair": {
		prepare: func(r *rig, batches []Batch) { damageFifth(r, batches); r.content() },
		change:  func(r *rig, batches []Batch) error { return r.log.Repair(Span{8, 10}, fetchFrom(batches)) },
	},
	"close": {
		prepare: func(r *rig, _ []Batch) { r.fill(5, 9000) },
		change: func(r *rig, _ []Batch) error {
			defer func() { r.dir = nil }()
			return r.dir.Close()
		},
	},
	"open with a torn tail": {change: reopen, prepare: func(r *rig, _ []Batch) {
		r.fill(2, 9000)
		r.fs.Kill()
		r.edit(segmentPath(24), func(data []byte) []byte { return append(data, data[:500]...) })
	}},
	"open without side files": {change: reopen, prepare: func(r *rig, _ []Batch) {
		r.close()
		for _, path := range append(r.files(".index"), logPath+"/checkpoint") {
			r.edit(path, deleted)
		}
	}},
	"open without the last segment": {change: reopen, prepare: func(r *rig, _ []Batch) {
		r.close()
		r.edit(segmentPath(16), deleted)
	}},
}

func (c faultCase) rig(t *testing.T) (*rig, []Batch) {
	r := newRig(t, Policy{SegmentBytes: 40_000})
	batches := r.fill(12, 9000)
	r.pass(time.Second)
	if c.prepare != nil {
		c.prepare(r, batches)
	}
	return r, batches
}

// failNth fails the nth file operation from now and, if sticky, all after it.
func (r *rig) failNth(n int, sticky bool) {
	r.fs.SetHook(func(memfs.Op) error {
		if n--; n == -1 || sticky && n < 0 {
			return syscall.EIO
		}
		return nil
	})
}

// aftermaths are what may follow a failed operation.
var aftermaths = map[string]func(r *rig){
	"goes on": func(r *rig) {
		if r.dir == nil || r.log == nil {
			r.fs.Kill()
			r.open()
		}
		r.pass(time.Second)
	},
	"is killed":       func(r *rig) { r.fs.Kill(); r.open() },
	"loses all":       func(r *rig) { r.crash() },
	"loses some":      func(r *rig) { r.fs.PowerLoss(1); r.open() },
	"loses some more": func(r *rig) { r.fs.PowerLoss(2); r.open() },
}

// eachFault calls try for each of count operations, failing alone or with all after it, and for
// each aftermath.
func eachFault(t *testing.T, count int, try func(t *testing.T, n int, sticky bool, aftermath func(*rig))) {
	for n := range count + 1 {
		for name, aftermath := range aftermaths {
			for _, sticky := range []bool{false, true} {
				t.Run(fmt.Sprintf("%d sticky=%t %s", n, sticky, name), func(t *testing.T) { try(t, n, sticky, aftermath) })
			}
		}
	}
}

func TestEachFileOperationMayFail(t *testing.T) {
	for name, c := range faultCases {
		t.Run(name, func(t *testing.T) {
			r, batches := c.rig(t)
			r.fs.Kill()
			r.open()
			before := r.content()
			r, _ = c.rig(t)
			ops := r.watch(func() { must(t, c.change(r, batches)) })
			r.crash()
			after := r.content()

			eachFault(t, len(ops), func(t *testing.T, n int, sticky bool, aftermath func(*rig)) {
				r, _ := c.rig(t)
				r.failNth(n, sticky)
				err := c.change(r, batches)
				r.fs.SetHook(nil)
				aftermath(r)
				got := r.content()
				if !got.equals(after) && (err == nil || !got.between(before, after)) {
					t.Fatalf("after error %v the log holds %v with damage %v", err, spansOf(join(got.batches)), got.damage)
				}
				if slices.ContainsFunc(got.batches, Batch.HasDeliveryTimes) {
					equal(t, "format", r.dir.Format(), 2)
				}
				// What is visible now, and what is acknowledged next, is there for good.
				b := batchOf("", "next")
				r.append(b)
				r.crash()
				r.expect(append(got.batches, b), got.damage...)
			})
		})
	}
}

func TestEachFileOperationOfCreationMayFail(t *testing.T) {
	r := unopenedRig(t, Policy{})
	eachFault(t, len(r.watch(r.open)), func(t *testing.T, n int, sticky bool, aftermath func(*rig)) {
		r := unopenedRig(t, Policy{})
		r.failNth(n, sticky)
		_ = r.tryOpen()
		r.fs.SetHook(nil)
		aftermath(r)
		batches, id := r.fill(1, 10), r.dir.Identity()
		r.crash()
		r.expect(batches)
		equal(t, "identity", r.dir.Identity(), id)
	})
}

func TestRemovalLeavesAllOrNothingWhicheverOperationFails(t *testing.T) {
	r, batches := faultCase{}.rig(t)
	count := len(r.watch(func() { must(t, r.dir.Remove(orders)) }))
	eachFault(t, count, func(t *testing.T, n int, sticky bool, aftermath func(*rig)) {
		r, _ := faultCase{}.rig(t)
		r.failNth(n, sticky)
		err := r.dir.Remove(orders)
		r.fs.SetHook(nil)
		r.log = nil
		aftermath(r)
		if err == nil || r.log.State().End == 0 {
			r.expect(nil)
		} else {
			r.expect(batches)
		}
		must(t, r.dir.Remove(orders))
		r.fs.PowerLoss(0)
		must(t, r.tryOpenDir())
		r.expectHoldings()
		entries, err := r.fs.List(dataPath)
		must(t, err)
		equal(t, "names beside the identity and the holdings", len(entries), 2)
	})
}

func (r *rig) expectHoldings(want ...Holding) {
	r.t.Helper()
	got, err := r.dir.Holdings()
	must(r.t, err)
	if !slices.Equal(got, want) {
		r.t.Fatalf("holdings: got %+v, want %+v", got, want)
	}
}
