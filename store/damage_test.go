package store

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

const checkpointPath = logPath + "/checkpoint"

// closedFixture returns a closed log and its batches. It has three segments, at offsets 0, 16 and 32,
// each with eight batches of two records. The last batch has leader epoch 7.
func closedFixture(t *testing.T) (*fixture, []Batch) {
	r := newFixture(t, Policy{SegmentBytes: 42_000})
	batches := append(r.fill(23, 5000), batchOf("", "000023", strings.Repeat("x", 5000)))
	_, err := r.log.Append(batches[23], 7, AnyOffset)
	must(t, err)
	r.close()
	return r, batches
}

// closedFixtureBatchBytes is the size of each batch that closedFixture writes.
const closedFixtureBatchBytes = 5101

func zeroed(from, to int) func([]byte) []byte {
	return func(data []byte) []byte {
		clear(data[from:to])
		return data
	}
}

func truncatedTo(size int) func([]byte) []byte {
	return func(data []byte) []byte { return data[:size] }
}

func scrambled(data []byte) []byte {
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func without(batches []Batch, lost ...Span) []Batch {
	return slices.DeleteFunc(slices.Clone(batches), func(b Batch) bool {
		return slices.ContainsFunc(lost, func(s Span) bool { return s.First <= b.BaseOffset() && b.BaseOffset() < s.Next })
	})
}

func TestDamageIsKeptReportedAndRepaired(t *testing.T) {
	const size = closedFixtureBatchBytes
	for name, c := range map[string]struct {
		segment int64
		change  func([]byte) []byte
		lost    []Span
		atOpen  bool
	}{
		"bit in a body":           {16, flipped(2*size + 500), []Span{{20, 22}}, false},
		"bit in a length":         {16, flipped(2*size + 9), []Span{{20, 22}}, false},
		"bit in a base offset":    {16, flipped(2*size + 16), []Span{{20, 22}}, false},
		"bit in a trailer":        {16, flipped(3*size - 3), []Span{{20, 22}}, false},
		"bit in the first batch":  {0, flipped(0), []Span{{0, 2}}, false},
		"bit in the last batch":   {32, flipped(7*size + 30), []Span{{46, 48}}, true},
		"zeros over two batches":  {16, zeroed(size-2000, size+2000), []Span{{16, 20}}, false},
		"two places":              {16, func(d []byte) []byte { return zeroed(0, 99)(zeroed(2*size, 3*size)(d)) }, []Span{{16, 18}, {20, 22}}, false},
		"a batch written twice":   {16, func(d []byte) []byte { copy(d[size:], d[:size]); return d }, []Span{{18, 20}}, false},
		"scrambled segment":       {16, scrambled, []Span{{16, 32}}, false},
		"short sealed segment":    {16, truncatedTo(6*size + 100), []Span{{28, 32}}, true},
		"short last segment":      {32, truncatedTo(6*size + 100), []Span{{44, 48}}, true},
		"last batch gone whole":   {32, truncatedTo(7 * size), []Span{{46, 48}}, true},
		"emptied last segment":    {32, truncatedTo(0), []Span{{32, 48}}, true},
		"missing first segment":   {0, deleted, []Span{{0, 16}}, true},
		"missing middle segment":  {16, deleted, []Span{{16, 32}}, true},
		"missing last segment":    {32, deleted, []Span{{32, 48}}, true},
		"junk after a sealed one": {16, func(d []byte) []byte { return append(d, "junk"...) }, nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			r, batches := closedFixture(t)
			r.edit(segmentPath(c.segment), c.change)
			damaged := r.readFile(segmentPath(c.segment))
			r.expectFindings(c.lost)
			r.open()
			state := r.log.State()
			equal(t, "start, end, epoch", [3]int64{state.Start, state.End, int64(state.LastEpoch)}, [3]int64{0, 48, 7})
			if c.atOpen {
				equal(t, "damaged at open", state.Damaged, true)
			}
			r.expect(without(batches, c.lost...), c.lost...)
			r.crash()
			equal(t, "known after a crash", slices.Equal(r.log.Damage(), c.lost), true)
			equal(t, "epoch after a crash", r.log.State().LastEpoch, 7)

			batches = append(batches, r.fill(1, 10)...)
			equal(t, "the next offset given", batches[24].BaseOffset(), 48)
			r.restart()
			r.expect(without(batches, c.lost...), c.lost...)
			equal(t, "bytes kept", bytes.HasPrefix(r.readFile(segmentPath(c.segment)), damaged), true)

			for _, span := range c.lost {
				must(t, r.log.Repair(span, fetchFrom(batches)))
			}
			r.expect(batches)
			r.crash()
			r.expect(batches)
		})
	}
}

// expectFindings checks that an offline inspection reports exactly these offsets as lost.
func (r *fixture) expectFindings(lost []Span) {
	r.t.Helper()
	in := inspection{fs: r.fs}
	must(r.t, in.inspectPath(dataPath))
	var found []Span
	for _, f := range in.findings {
		if f.From < f.To && !f.TornTail {
			found = append(found, Span{f.From, f.To})
		}
	}
	if !slices.Equal(found, lost) {
		r.t.Fatalf("findings: got %+v, want the loss of %v", in.findings, lost)
	}
}

func TestReadStopsBeforeDamageAndTheNextReadReportsIt(t *testing.T) {
	r, _ := closedFixture(t)
	r.open()
	r.edit(segmentPath(16), flipped(2*closedFixtureBatchBytes+500))
	q := Query{From: 12, To: 48, MaxBytes: 1 << 20, Window: AllTime}
	_, next, err := r.log.Read(nil, q)
	equal(t, "first read", appendResult{Span{12, next}, err}, appendResult{span: Span{12, 20}})
	q.From = 21
	_, _, err = r.log.Read(nil, q)
	corrupt, ok := errors.AsType[*CorruptError](err)
	equal(t, "a CorruptError", ok, true)
	equal(t, "error", *corrupt, CorruptError{From: 20, To: 22, File: segmentPath(16), Position: 2 * closedFixtureBatchBytes})
}

func TestTornTailIsTruncated(t *testing.T) {
	last := batchOf("", "never", "acknowledged")
	frame.Frame(last).SetLeaderFields(4, 0, 0)
	later := batchOf("", "landed out of order")
	frame.Frame(later).SetLeaderFields(6, 0, 0)
	huge := slices.Clone(last)
	copy(huge[8:], "\xff\xff\xff\x7f")
	tails := [][]byte{make([]byte, 5000), huge, scrambled(make([]byte, 300))}
	for n := 1; n < len(last); n++ {
		tails = append(tails, last[:n], slices.Concat(last[:n], make([]byte, 200)))
	}
	try := func(tail []byte, keepCheckpoint bool) {
		r := newFixture(t, Policy{})
		batches := r.fill(2, 100)
		r.fs.Kill()
		r.edit(segmentPath(0), func(data []byte) []byte { return append(data, tail...) })
		if !keepCheckpoint {
			r.edit(checkpointPath, deleted)
		}
		r.open()
		if bytes.HasPrefix(tail, last) { // The batch's missing bytes were all zeros, so the padding made it valid.
			batches = append(batches, last)
		}
		r.expect(batches)
		equal(t, "file size", len(r.readFile(segmentPath(0))), len(join(batches)))
	}
	for _, tail := range tails {
		try(tail, true)
		try(tail, false)
	}
	try(slices.Concat(make([]byte, len(last)), later), true)
}

func TestWithoutACheckpointBadBytesBeforeGoodOnesAreDamage(t *testing.T) {
	r, batches := closedFixture(t)
	r.edit(segmentPath(16), truncatedTo(7*closedFixtureBatchBytes+5))
	r.edit(segmentPath(32), flipped(6*closedFixtureBatchBytes+1))
	for _, path := range append(r.files(".index"), checkpointPath) {
		r.edit(path, deleted)
	}
	r.open()
	r.expect(without(batches, Span{30, 32}, Span{44, 46}), Span{30, 32}, Span{44, 46})
}

func TestLostOrCorruptIndexOrCheckpointIsRebuilt(t *testing.T) {
	r, _ := closedFixture(t)
	rebuildable := append(r.files(".index"), checkpointPath)
	anotherIndex := r.readFile(rebuildable[1])
	for name, change := range map[string]func([]byte) []byte{
		"deleted": deleted, "emptied": truncatedTo(0), "scrambled": scrambled, "truncated": truncatedTo(50), "one bit": flipped(17),
		"doubled":           func(data []byte) []byte { return append(data, data...) },
		"another segment's": func([]byte) []byte { return anotherIndex },
	} {
		t.Run(name, func(t *testing.T) {
			for i := range len(rebuildable) + 1 {
				r, batches := closedFixture(t)
				for j, path := range rebuildable {
					if i == j || i == len(rebuildable) {
						r.edit(path, change)
					}
				}
				must(t, r.tryOpenDir())
				r.expectHoldings(Holding{PartitionID: orders})
				r.restart()
				r.expect(batches)
				r.close()
				equal(t, "rebuilt", string(r.readFile(rebuildable[1])), string(anotherIndex))
			}
		})
	}
}

func TestIndexFromBeforeATruncationLosesNoRecords(t *testing.T) {
	r := newFixture(t, Policy{})
	r.fill(4, 20_000)
	r.advance(time.Second)
	path := r.files(".index")[0]
	old := r.readFile(path)
	must(t, r.log.Truncate(0))
	batches := r.fill(5, 30_000)
	r.fs.Kill()
	r.edit(path, func([]byte) []byte { return old })
	r.open()
	r.expect(batches)
}

func TestABatchInsideAValueIsNeverServed(t *testing.T) {
	inner := batchOf("", "forged")
	frame.Frame(inner).SetLeaderFields(3, 0, 0)
	for name, c := range map[string]struct {
		change func(start int) func([]byte) []byte
		lost   Span
	}{
		"body":   {func(start int) func([]byte) []byte { return flipped(start + 86) }, Span{2, 4}},
		"magic":  {func(start int) func([]byte) []byte { return flipped(start + 4) }, Span{2, 4}},
		"header": {func(start int) func([]byte) []byte { return zeroed(start, start+84) }, Span{2, 4}},
		"header and the batch before": {
			func(start int) func([]byte) []byte { return zeroed(start-50, start+50) }, Span{0, 4},
		},
	} {
		t.Run(name, func(t *testing.T) {
			for after := range 2 {
				r := newFixture(t, Policy{})
				batches := append(r.fill(1, 100), build([]Record{{Value: []byte("1")}, {Binary: true, Value: inner}}))
				r.append(batches[1])
				batches = append(batches, r.fill(after, 100)...)
				r.close()
				r.edit(segmentPath(0), c.change(len(batches[0])))
				r.open()
				r.expect(without(batches, c.lost), c.lost)
			}
		})
	}
}

func TestRepairTakesOnlyBatchesThatFit(t *testing.T) {
	r, batches := closedFixture(t)
	r.edit(segmentPath(16), flipped(500))
	r.open()
	r.content()
	restamped := func(b Batch, offset int64, epoch int32) []byte {
		frame.Frame(b).SetLeaderFields(offset, epoch, 0)
		return b
	}
	for _, c := range []struct {
		answer  []byte
		message string
	}{
		{nil, "cut short"},
		{flipped(500)(slices.Clone(batches[8])), "checksum"},
		{batches[9], "differs"},
		{restamped(batchOf("", "a", "b", "c"), 16, 0), "differs"},
		{restamped(batchOf("", "a", "b"), 16, 3), "differs"},
	} {
		wantMessage(t, r.log.Repair(Span{16, 18}, func(int64) ([]byte, error) { return c.answer, nil }), c.message)
		r.expect(without(batches, Span{16, 18}), Span{16, 18})
		equal(t, "copies left", len(r.files(".repair")), 0)
	}
}

func TestLogAcceptsWritesDuringARepairAndRecoversItsKeys(t *testing.T) {
	r := newFixture(t, Policy{})
	batches := []Batch{batchOf("key", "v")}
	r.append(batches[0])
	batches = append(batches, r.fill(2, 100)...)
	r.close()
	r.edit(segmentPath(0), flipped(60))
	r.open()
	equal(t, "the damaged key", r.lookup(batches[0]), Span{})
	must(t, r.log.Repair(Span{0, 1}, func(from int64) ([]byte, error) {
		batches = append(batches, r.fill(1, 100)...)
		r.advance(time.Second)
		r.expect(batches[1:], Span{0, 1})
		return fetchFrom(batches)(from)
	}))
	r.expect(batches)
	equal(t, "the repaired key", r.lookup(batches[0]), Span{0, 1})
}

func TestDamageIsClearedWhenItsOffsetsAreRemoved(t *testing.T) {
	for name, c := range map[string]struct {
		event func(r *fixture) error
		held  Span
	}{
		"truncate inside it":     {func(r *fixture) error { return r.log.Truncate(20) }, Span{0, 16}},
		"truncate just after it": {func(r *fixture) error { return r.log.Truncate(33) }, Span{0, 16}},
		"reset":                  {func(r *fixture) error { return r.log.Reset(48) }, Span{48, 48}},
		"retention": {func(r *fixture) error {
			r.log.SetPolicy(Policy{RetentionBytes: 1})
			return r.log.maintain()
		}, Span{32, 48}},
		"truncate during a repair": {func(r *fixture) error {
			return r.log.Repair(Span{16, 32}, func(int64) ([]byte, error) { return nil, r.log.Truncate(16) })
		}, Span{0, 16}},
	} {
		t.Run(name, func(t *testing.T) {
			r, batches := closedFixture(t)
			r.edit(segmentPath(16), deleted)
			r.open()
			must(t, c.event(r))
			for range 2 {
				r.expect(without(batches, Span{0, c.held.First}, Span{c.held.Next, 48}))
				equal(t, "end", r.log.State().End, c.held.Next)
				r.crash()
			}
		})
	}
}

func TestDamageBetweenEpochsBelongsToTheLaterEpoch(t *testing.T) {
	r, _ := closedFixture(t)
	r.edit(segmentPath(32), truncatedTo(6*closedFixtureBatchBytes))
	r.open()
	for epoch, want := range map[int32]logEnd{0: {44, 0}, 6: {44, 0}, 7: {48, 7}} {
		found, end, err := r.log.EpochEnd(epoch)
		must(t, err)
		equal(t, "epoch end", logEnd{end, found}, want)
	}
}

func TestMaintenanceSavesTheCheckpoint(t *testing.T) {
	r := newFixture(t, Policy{})
	batches := r.fill(2, 100)
	r.advance(time.Second)
	r.fs.PowerLoss(0)
	r.edit(segmentPath(0), flipped(len(batches[0])+90))
	r.open()
	r.expect(batches[:1], Span{2, 4})
	equal(t, "committed", r.log.State().Committed, 4)
}

func TestTruncateOverwritesBothCheckpointSlots(t *testing.T) {
	for _, slot := range []int{0, 512} {
		r, batches := closedFixture(t)
		r.open()
		must(t, r.log.Truncate(4))
		r.fs.PowerLoss(0)
		r.edit(checkpointPath, flipped(slot))
		r.open()
		r.expect(batches[:2])
	}
}
