package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/sources"
	"github.com/millrace-mq/millrace/store/memfs"
)

// content is a log's start offset, readable batches, damaged ranges and marks.
type content struct {
	start   int64
	batches []Batch
	damage  []Span
	// baseMarks holds the marks as of start, in their exported form.
	baseMarks string
}

func (r *fixture) content() content {
	r.t.Helper()
	data, damage := readAll(r.t, r.log)
	start := r.log.State().Start
	base, _, err := r.log.ExportMarks(start)
	must(r.t, err)
	return content{start: start, batches: slices.Collect(Batches(data)), damage: damage, baseMarks: string(base)}
}

// expectMarksOf checks that the log's marks are those of a new log with the same content.
func (r *fixture) expectMarksOf(c content) {
	r.t.Helper()
	if len(c.damage) == 0 && r.log.usesSources() {
		copied := newFixture(r.t, Policy{})
		must(r.t, copied.log.ResetWithMarks(c.start, []byte(c.baseMarks)))
		must(r.t, copied.log.Replicate(join(c.batches)))
		equal(r.t, "marks", r.marks(), copied.marks())
	}
}

func (c content) equals(o content) bool {
	return c.start == o.start && bytes.Equal(join(c.batches), join(o.batches)) && slices.Equal(c.damage, o.damage) && c.baseMarks == o.baseMarks
}

// between reports whether c is a valid result of an interrupted change from a to b. That is the case if
// c equals one of them, or if it extends the shorter one and is a prefix of the longer one. A
// reset that replaces the marks at the same start may also leave an empty log with the old marks.
func (c content) between(a, b content) bool {
	short, long, data := join(a.batches), join(b.batches), join(c.batches)
	if len(short) > len(long) {
		short, long = long, short
	}
	partly := a.start == b.start && c.start == a.start && len(c.damage) == 0 && len(short) > 0 && c.baseMarks == a.baseMarks &&
		bytes.HasPrefix(data, short) && bytes.HasPrefix(long, data)
	emptied := a.start == b.start && a.baseMarks != b.baseMarks && c.equals(content{start: a.start, baseMarks: a.baseMarks})
	return partly || emptied || c.equals(a) || c.equals(b)
}

// faultCase is an operation to test under I/O errors, on a log of twelve batches in three segments.
// prepare runs before any error is injected, and change is the operation itself.
type faultCase struct {
	prepare func(r *fixture, batches []Batch)
	change  func(r *fixture, batches []Batch) error
	// small makes the twelve batches so small that they fit in one segment, which is quicker.
	small bool
	// journaled leaves the last batches only in the journal, and sends new ones there.
	journaled bool
}

func reopen(r *fixture, _ []Batch) error { return r.tryOpen() }

func damageFifthBatch(r *fixture, batches []Batch) {
	r.close()
	r.edit(segmentPath(batches[4].BaseOffset()), flipped(200))
	r.open()
}

// addSources gives the log marks in a base snapshot, in a later snapshot and in the batches after that.
// The log then holds the offsets 25 to 28, each in a segment of its own.
func addSources(r *fixture, _ []Batch) {
	r.log.SetPolicy(Policy{SegmentBytes: 1})
	defer r.log.SetPolicy(r.policy)
	for _, records := range []string{"a:1", "b:1", "c:1", "a:2"} {
		r.send("", records, "")
	}
	must(r.t, r.log.DropBefore(25))
	r.advance(time.Second)
	r.send("", "d:1", "")
}

// resetWithMarks returns a change that resets the log to the offset, with a mark that it did not have.
func resetWithMarks(offset int64) func(*fixture, []Batch) error {
	return func(r *fixture, _ []Batch) error {
		return r.log.ResetWithMarks(offset, sources.Snapshot{Offset: offset, Marks: []Mark{{Source: "z", Updated: r.clock.Load()}}}.Encode())
	}
}

var faultCases = map[string]faultCase{
	"append after a restart": {
		prepare: func(r *fixture, _ []Batch) { r.restart() },
		change: func(r *fixture, _ []Batch) error {
			_, err := r.log.Append(batchOf("key", "value"), 0, AnyOffset)
			return err
		},
	},
	"replicate across two rolls": {change: func(r *fixture, _ []Batch) error {
		var series []Batch
		for i := range int64(7) {
			series = append(series, batchOf("", strings.Repeat("r", 9000)))
			frame.Frame(series[i]).SetLeaderFields(24+i, 1, r.clock.Load())
		}
		return r.log.Replicate(join(series))
	}},
	"append with a delay": {change: func(r *fixture, _ []Batch) error {
		_, err := r.log.Append(delayedBatch(""), 0, AnyOffset)
		return err
	}},
	"replicate with a delay": {change: func(r *fixture, _ []Batch) error {
		series := []Batch{batchOf("", "v"), delayedBatch("")}
		for i, b := range series {
			frame.Frame(b).SetLeaderFields(24+int64(i), 1, r.clock.Load())
		}
		return r.log.Replicate(join(series))
	}},
	"append the first source": {small: true, change: func(r *fixture, _ []Batch) error {
		_, err := r.trySend("", "a:1")
		return err
	}},
	"append duplicates after a restart": {
		small:   true,
		prepare: func(r *fixture, _ []Batch) { addSources(r, nil); r.restart() },
		change: func(r *fixture, _ []Batch) error {
			_, err := r.trySend("key", "a:2 b:2 d:1")
			return err
		},
	},
	"forget a source": {small: true, prepare: addSources, change: func(r *fixture, _ []Batch) error {
		_, err := r.log.Append(forgetBatch(r.t, "a"), 0, AnyOffset)
		return err
	}},
	"take a snapshot of the marks": {small: true, prepare: addSources, change: func(r *fixture, _ []Batch) error {
		r.log.SetPolicy(Policy{SegmentBytes: 1})
		return r.log.maintain()
	}},
	"drop batches with sources":       {small: true, prepare: addSources, change: func(r *fixture, _ []Batch) error { return r.log.DropBefore(27) }},
	"truncate batches with sources":   {small: true, prepare: addSources, change: func(r *fixture, _ []Batch) error { return r.log.Truncate(27) }},
	"reset with the first marks":      {change: resetWithMarks(100)},
	"reset with other marks":          {small: true, prepare: addSources, change: resetWithMarks(100)},
	"reset to start with other marks": {small: true, prepare: addSources, change: resetWithMarks(25)},
	"reset to no marks":               {small: true, prepare: addSources, change: func(r *fixture, _ []Batch) error { return r.log.Reset(0) }},
	"drop before":                     {change: func(r *fixture, _ []Batch) error { return r.log.DropBefore(17) }},
	"truncate":                        {change: func(r *fixture, _ []Batch) error { return r.log.Truncate(3) }},
	"reset past the end":              {change: func(r *fixture, _ []Batch) error { return r.log.Reset(100) }},
	"reset to the middle":             {change: func(r *fixture, _ []Batch) error { return r.log.Reset(8) }},
	"reset to start":                  {change: func(r *fixture, _ []Batch) error { return r.log.Reset(0) }},
	"checkpoint": {
		prepare: func(r *fixture, _ []Batch) { r.fill(5, 9000) },
		change:  func(r *fixture, _ []Batch) error { return r.log.maintain() },
	},
	"retention": {change: func(r *fixture, _ []Batch) error {
		r.log.SetPolicy(Policy{RetentionBytes: 1})
		defer r.log.SetPolicy(r.policy)
		return r.log.maintain()
	}},
	"rescan": {prepare: damageFifthBatch, change: func(r *fixture, _ []Batch) error {
		_, _, err := r.log.Read(nil, Query{From: 10, To: 12, Window: AllTime})
		return err
	}},
	"repair": {
		prepare: func(r *fixture, batches []Batch) { damageFifthBatch(r, batches); r.content() },
		change:  func(r *fixture, batches []Batch) error { return r.log.Repair(Span{8, 10}, fetchFrom(batches)) },
	},
	"close": {
		prepare: func(r *fixture, _ []Batch) { r.fill(5, 9000) },
		change: func(r *fixture, _ []Batch) error {
			defer func() { r.dir = nil }()
			return r.dir.Close()
		},
	},
	"append to the journal": {small: true, journaled: true, change: func(r *fixture, _ []Batch) error {
		_, err := r.log.Append(batchOf("", "value"), 0, AnyOffset)
		return err
	}},
	"start a file of the journal": {
		small: true, journaled: true,
		prepare: func(r *fixture, _ []Batch) { must(r.t, errors.Join(r.dir.writeBack(), r.dir.writeBack())) },
		change: func(r *fixture, _ []Batch) error {
			_, err := r.log.Append(batchOf("", "value"), 0, AnyOffset)
			return err
		},
	},
	"append after the journal": {small: true, journaled: true, change: func(r *fixture, _ []Batch) error {
		_, err := r.log.Append(batchOf("", strings.Repeat("x", 39_000)), 0, AnyOffset)
		return err
	}},
	"write back":                {small: true, journaled: true, change: func(r *fixture, _ []Batch) error { return r.dir.writeBack() }},
	"truncate into the journal": {small: true, journaled: true, change: func(r *fixture, _ []Batch) error { return r.log.Truncate(3) }},
	"reset with a journal":      {small: true, journaled: true, change: func(r *fixture, _ []Batch) error { return r.log.Reset(0) }},
	"replay":                    {small: true, journaled: true, change: reopen, prepare: func(r *fixture, _ []Batch) { r.fs.Kill() }},
	"open with a torn tail": {change: reopen, prepare: func(r *fixture, _ []Batch) {
		r.fill(2, 9000)
		r.fs.Kill()
		r.edit(segmentPath(24), func(data []byte) []byte { return append(data, data[:500]...) })
	}},
	"open without indexes and checkpoint": {change: reopen, prepare: func(r *fixture, _ []Batch) {
		r.close()
		for _, path := range append(r.files(".index"), logPath+"/checkpoint") {
			r.edit(path, deleted)
		}
	}},
	"open without the last segment": {change: reopen, prepare: func(r *fixture, _ []Batch) {
		r.close()
		r.edit(segmentPath(16), deleted)
	}},
}

func (c faultCase) newFixture(t *testing.T) (*fixture, []Batch) {
	r := unopenedFixture(t, Policy{SegmentBytes: 40_000})
	r.journaled = c.journaled
	r.open()
	size := 9000
	if c.small {
		size = 1
	}
	batches := r.fill(12, size)
	r.advance(time.Second)
	if c.prepare != nil {
		c.prepare(r, batches)
	}
	return r, batches
}

// failNth fails the nth file operation from now and, if failRest is set, all after it.
func (r *fixture) failNth(n int, failRest bool) {
	r.fs.SetHook(func(memfs.Op) error {
		if n--; n == -1 || failRest && n < 0 {
			return syscall.EIO
		}
		return nil
	})
}

// recoveries lists the ways in which a test continues after an I/O error. Each leaves the log open.
var recoveries = map[string]func(r *fixture){
	"keep running": func(r *fixture) {
		if r.dir == nil || r.log == nil {
			r.fs.Kill()
			r.open()
		}
		r.advance(time.Second)
	},
	"kill":                 func(r *fixture) { r.fs.Kill(); r.open() },
	"power loss":           func(r *fixture) { r.crash() },
	"partial power loss 1": func(r *fixture) { r.fs.PowerLoss(1); r.open() },
	"partial power loss 2": func(r *fixture) { r.fs.PowerLoss(2); r.open() },
}

// eachFault calls try for every combination of the file operation that fails (0 to count), whether all
// later operations fail too, and the entry of recoveries that follows.
// Under -short each fault is followed by only one of the recoveries, which take turns.
func eachFault(t *testing.T, count int, try func(t *testing.T, n int, failRest bool, recovery func(*fixture))) {
	names := slices.Sorted(maps.Keys(recoveries))
	for n := range count + 1 {
		for i, failRest := range []bool{false, true} {
			for j, name := range names {
				if testing.Short() && j != (2*n+i)%len(names) {
					continue
				}
				t.Run(fmt.Sprintf("%d failRest=%t %s", n, failRest, name), func(t *testing.T) { try(t, n, failRest, recoveries[name]) })
			}
		}
	}
}

func TestEachFileOperationMayFail(t *testing.T) {
	for name, c := range faultCases {
		t.Run(name, func(t *testing.T) {
			r, batches := c.newFixture(t)
			r.fs.Kill()
			r.open()
			before := r.content()
			r, _ = c.newFixture(t)
			ops := r.traceOps(func() { must(t, c.change(r, batches)) })
			r.crash()
			after := r.content()

			eachFault(t, len(ops), func(t *testing.T, n int, failRest bool, recovery func(*fixture)) {
				r, _ := c.newFixture(t)
				r.failNth(n, failRest)
				err := c.change(r, batches)
				r.fs.SetHook(nil)
				recovery(r)
				got := r.content()
				if !got.equals(after) && (err == nil || !got.between(before, after)) {
					t.Fatalf("after error %v the log holds %v with damage %v", err, spansOf(join(got.batches)), got.damage)
				}
				r.expectMarksOf(got)
				if slices.ContainsFunc(got.batches, needsFormat2) || got.baseMarks != "" {
					equal(t, "format", r.dir.Format(), 2)
				}
				// The records that are readable now, and the next acknowledged one, must survive a
				// power loss.
				b := batchOf("", "next")
				r.append(b)
				r.crash()
				r.expect(append(got.batches, b), got.damage...)
				r.expectMarksOf(got)
			})
		})
	}
}

func TestEachFileOperationOfCreationMayFail(t *testing.T) {
	r := unopenedFixture(t, Policy{})
	eachFault(t, len(r.traceOps(r.open)), func(t *testing.T, n int, failRest bool, recovery func(*fixture)) {
		r := unopenedFixture(t, Policy{})
		r.failNth(n, failRest)
		_ = r.tryOpen()
		r.fs.SetHook(nil)
		recovery(r)
		batches, id := r.fill(1, 10), r.dir.Identity()
		r.crash()
		r.expect(batches)
		equal(t, "identity", r.dir.Identity(), id)
	})
}

func TestRemovalLeavesAllOrNothingWhicheverOperationFails(t *testing.T) {
	r, batches := faultCase{}.newFixture(t)
	count := len(r.traceOps(func() { must(t, r.dir.Remove(orders)) }))
	eachFault(t, count, func(t *testing.T, n int, failRest bool, recovery func(*fixture)) {
		r, _ := faultCase{}.newFixture(t)
		r.failNth(n, failRest)
		err := r.dir.Remove(orders)
		r.fs.SetHook(nil)
		r.log = nil
		recovery(r)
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

func (r *fixture) expectHoldings(want ...Holding) {
	r.t.Helper()
	got, err := r.dir.Holdings()
	must(r.t, err)
	if !slices.Equal(got, want) {
		r.t.Fatalf("holdings: got %+v, want %+v", got, want)
	}
}
