package store

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/memfs"
)

// machine applies each random operation both to a real log and to a model, which is a slice of batches.
type machine struct {
	*fixture
	start   int64
	batches []Batch
	epoch   int32
	// deliveryTimes says whether this run draws records that have a delivery time or a delay.
	deliveryTimes bool
	// sources says whether this run draws records that have a source.
	sources bool
	// dropped holds the batches before start whose marks still count.
	dropped []Batch
}

func TestLogAgreesWithAModel(t *testing.T) {
	// Unless the command line or the environment says otherwise, every run is the same.
	given := map[string]bool{"rapid.seed": os.Getenv("RAPID_SEED") != ""}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.steps": "60"} {
		if !given[name] {
			must(t, flag.Set(name, value))
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{fixture: unopenedFixture(t, Policy{
			SegmentBytes:   rapid.SampledFrom([]int64{500, 4096, 100_000}).Draw(t, "segment bytes"),
			Retention:      rapid.SampledFrom([]time.Duration{0, 15 * time.Minute}).Draw(t, "retention"),
			RetentionBytes: rapid.SampledFrom([]int64{0, 60_000}).Draw(t, "retention bytes"),
		})}
		m.options.maxOpenFiles = rapid.SampledFrom([]int{1, 100}).Draw(t, "open files")
		m.deliveryTimes = rapid.Bool().Draw(t, "delivery times")
		m.sources = rapid.Bool().Draw(t, "sources")
		m.journaled = rapid.Bool().Draw(t, "journaled")
		m.open()
		t.Repeat(map[string]func(*rapid.T){
			"": m.check, "append": m.appendOne, "append again": m.appendOne, "replicate": m.replicate,
			"commit": m.commit, "maintain": m.maintain, "truncate": m.truncate, "reset": m.reset,
			"reopen": m.reopen, "interrupt": m.interrupt, "read": m.read, "epoch end": m.epochEnd, "corrupt": m.corruptAndRepair,
			"drop before": m.dropBefore, "forget": m.forget, "marks": m.checkMarks,
			"write back": func(t *rapid.T) { must(t, m.dir.writeBack()) },
		})
		m.checkMarks(t)
	})
}

func (m *machine) end() int64 {
	if len(m.batches) == 0 {
		return m.start
	}
	return m.batches[len(m.batches)-1].NextOffset()
}

func (m *machine) check(t *rapid.T) {
	state, epoch := m.log.State(), NoEpoch
	if len(m.batches) > 0 {
		epoch = m.batches[len(m.batches)-1].LeaderEpoch()
	}
	committed := max(m.start, min(state.Committed, m.end()))
	equal(t, "state", state, State{
		Start: m.start, End: m.end(), Committed: committed, LastEpoch: epoch, SizeBytes: int64(len(join(m.batches))),
	})
	m.expect(m.batches)
	if slices.ContainsFunc(m.batches, needsFormat2) {
		equal(t, "format", m.dir.Format(), 2)
	} else if !m.deliveryTimes && !m.sources {
		equal(t, "format", m.dir.Format(), 1)
	}
}

func needsFormat2(b Batch) bool { return frame.Frame(b).NeedsFormat2() }

func (m *machine) draw(t *rapid.T) Batch {
	m.epoch += rapid.SampledFrom([]int32{0, 0, 0, 2}).Draw(t, "epoch step")
	var builder Builder
	sequences := map[string]int64{}
	for range rapid.IntRange(1, 3).Draw(t, "records") {
		r := Record{
			Value:        make([]byte, rapid.SampledFrom([]int{0, 100, 3000, 9000}).Draw(t, "size")),
			Timestamp:    rapid.Int64Range(0, 20).Draw(t, "timestamp"),
			HasTimestamp: rapid.IntRange(0, 4).Draw(t, "has timestamp") > 0,
		}
		if m.deliveryTimes {
			r.DeliverAt = rapid.SampledFrom([]int64{0, 0, 0, 5}).Draw(t, "deliver at")
			r.DelayMS = rapid.SampledFrom([]int64{0, 0, 0, 1000}).Draw(t, "delay")
		}
		if m.sources {
			m.addWithSource(t, &builder, &r, sequences)
		} else {
			builder.Add(&r)
		}
	}
	key := rapid.IntRange(-4, 6).Draw(t, "key")
	if key > 3 {
		return builder.Finish(fmt.Sprint(key))
	}
	b := builder.Finish("")
	if key > 0 {
		b.SetRetryKey([16]byte{byte(key)})
	}
	return b
}

// firstCopy returns the earlier batch that the log must still remember for b's key, or nil.
func (m *machine) firstCopy(b Batch) Batch {
	ttl := map[bool]time.Duration{true: DefaultIdempotencyWindow, false: retryKeyWindow}[b.HasClientKey()]
	for _, old := range slices.Backward(m.batches) {
		if f := frame.Frame(old); f.HasKey() && f.Key() == frame.Frame(b).Key() && f.AppendTime() >= m.now().Add(-ttl).UnixMilli() {
			return old
		}
	}
	return nil
}

func (m *machine) appendOne(t *rapid.T) {
	b := m.draw(t)
	if len(m.batches) > 0 && rapid.IntRange(0, 3).Draw(t, "resend") == 3 {
		b = slices.Clone(rapid.SampledFrom(m.batches).Draw(t, "resent"))
	}
	if b.Count() == 0 {
		t.Skip("the batch forgets a source")
	}
	first := m.firstCopy(b)
	appended, err := m.log.AppendWith(b, AppendOptions{Epoch: m.epoch, ExpectedOffset: m.end()})
	switch {
	case first == nil:
		must(t, err)
		m.expectStored(t, b, appended)
	case b.HasClientKey() && !sameRecords(b, first):
		wantError(t, err, ErrKeyMismatch)
	default:
		must(t, err)
		equal(t, "a duplicate's span", appended.Span, Span{first.BaseOffset(), first.NextOffset()})
	}
}

// sameRecords reports whether two batches with a client's key were sent with the same records. A batch
// with sources may have lost some since.
func sameRecords(a, b Batch) bool {
	if a.HasSources() || b.HasSources() {
		return frame.Frame(a).Fingerprint() == frame.Frame(b).Fingerprint()
	}
	return bytes.Equal(frame.Frame(a).Body(), frame.Frame(b).Body())
}

// drawSeries returns random batches whose offsets continue from the end of the log.
func (m *machine) drawSeries(t *rapid.T) []Batch {
	series, offset := make([]Batch, rapid.IntRange(1, 8).Draw(t, "batches")), m.end()
	for i := range series {
		series[i] = m.draw(t)
		frame.Frame(series[i]).SetLeaderFields(offset, m.epoch, m.clock.Load())
		offset = series[i].NextOffset()
	}
	return series
}

func (m *machine) replicate(t *rapid.T) {
	series := m.drawSeries(t)
	must(t, m.log.Replicate(join(series)))
	m.batches = append(m.batches, series...)
}

func (m *machine) commit(t *rapid.T) {
	offset, before := rapid.Int64Range(0, 20).Draw(t, "short of the end"), m.log.State().Committed
	m.log.Commit(m.end() + 2 - offset)
	equal(t, "committed", m.log.State().Committed, max(before, min(m.end()+2-offset, m.end())))
}

func (m *machine) maintain(t *rapid.T) {
	committed := m.log.State().Committed
	m.advance(rapid.SampledFrom([]time.Duration{time.Second, 90 * time.Second, 9 * time.Minute, 9 * time.Minute, 16 * 24 * time.Hour}).Draw(t, "time"))
	m.followRetention(t, committed)
	if segments := m.log.Segments(); len(segments) > 1 && segments[1].BaseOffset <= committed {
		size, limit := m.log.State().SizeBytes-segments[0].SizeBytes, m.policy.RetentionBytes
		if m.pastRetention(segments[0].LastAppend) || limit > 0 && size >= limit {
			t.Fatalf("retention left %+v", segments[0])
		}
	}
}

func (m *machine) pastRetention(appendTime int64) bool {
	return m.policy.Retention > 0 && m.now().Sub(time.UnixMilli(appendTime)) >= m.policy.Retention
}

// followRetention removes from the model the batches that the log has dropped. It fails the test if the
// policy did not allow dropping them.
func (m *machine) followRetention(t *rapid.T, committed int64) {
	for m.start < m.log.State().Start {
		b, rest := m.batches[0], m.batches[1:]
		tooLarge := m.policy.RetentionBytes > 0 && int64(len(join(rest))) >= m.policy.RetentionBytes
		if b.NextOffset() > committed || !tooLarge && !m.pastRetention(b.AppendTime()) {
			t.Fatalf("retention dropped offset %d", b.BaseOffset())
		}
		m.start, m.dropped, m.batches = b.NextOffset(), append(m.dropped, b), rest
	}
}

func (m *machine) dropBefore(t *rapid.T) {
	offset, committed := rapid.Int64Range(m.start-1, m.end()+1).Draw(t, "offset"), m.log.State().Committed
	for _, s := range m.log.Segments() {
		if s.BaseOffset <= min(offset, committed) {
			m.start = s.BaseOffset
		}
	}
	for len(m.batches) > 0 && m.batches[0].BaseOffset() < m.start {
		m.dropped, m.batches = append(m.dropped, m.batches[0]), m.batches[1:]
	}
	must(t, m.log.DropBefore(offset))
}

func (m *machine) truncateModel(offset int64) {
	m.batches = slices.DeleteFunc(m.batches, func(b Batch) bool { return b.NextOffset() > offset })
}

func (m *machine) drawTruncation(t *rapid.T) int64 {
	return m.end() + 1 - rapid.Int64Range(0, m.end()+1-m.start).Draw(t, "truncation")
}

func (m *machine) truncate(t *rapid.T) {
	offset := m.drawTruncation(t)
	must(t, m.log.Truncate(offset))
	m.truncateModel(offset)
}

func (m *machine) reset(t *rapid.T) {
	if rapid.IntRange(0, 3).Draw(t, "really") < 3 {
		t.Skip("resets are kept rare, so that logs grow")
	}
	offset := rapid.Int64Range(0, m.end()+5).Draw(t, "offset")
	if m.sources && rapid.Bool().Draw(t, "with marks") {
		m.resetWithMarks(t, offset)
		return
	}
	m.start, m.dropped, m.batches = offset, nil, nil
	must(t, m.log.Reset(m.start))
}

func (m *machine) reopen(t *rapid.T) {
	committed := m.log.State().Committed
	if rapid.Bool().Draw(t, "cleanly") {
		m.restart()
		equal(t, "committed", m.log.State().Committed, committed)
		return
	}
	m.crashOrKill(t)
	atMost(t, "committed", int(m.log.State().Committed), int(committed))
}

func (m *machine) crashOrKill(t *rapid.T) {
	m.fs.SetHook(nil)
	if rapid.Bool().Draw(t, "power loss") {
		m.fs.PowerLoss(rapid.Uint64().Draw(t, "seed"))
	} else {
		m.fs.Kill()
	}
	m.open()
}

// interrupt crashes in the middle of a write, a truncation or maintenance. The operation may have taken
// effect in part.
func (m *machine) interrupt(t *rapid.T) {
	left := rapid.IntRange(0, 25).Draw(t, "operations")
	m.fs.SetHook(func(memfs.Op) error {
		if left--; left < 0 {
			return syscall.EIO
		}
		return nil
	})
	switch floor, committed := m.end(), m.log.State().Committed; rapid.IntRange(0, 2).Draw(t, "change") {
	case 0:
		series := m.drawSeries(t)
		err := m.log.Replicate(join(series))
		if m.batches = append(m.batches, series...); err != nil && !errors.Is(err, ErrUncertain) && !m.failedToRaiseFormat(err) {
			t.Fatalf("a write failed with %v", err)
		}
		floor = m.log.State().End
		m.crashOrKill(t)
		atMost(t, "the synced end", int(floor), int(m.log.State().End))
	case 1:
		_ = m.log.Truncate(m.drawTruncation(t))
		floor = m.log.State().End
		m.crashOrKill(t)
		atMost(t, "the end after the truncation", int(floor), int(m.log.State().End))
		// A truncation is durable only after it has returned without an error.
		must(t, m.log.Truncate(m.log.State().End))
	case 2:
		_ = m.dir.writeBack()
		m.advance(9 * time.Minute)
		m.crashOrKill(t)
		equal(t, "end", m.log.State().End, floor)
		m.followRetention(t, committed)
	}
	m.truncateModel(m.log.State().End)
}

func (m *machine) failedToRaiseFormat(err error) bool {
	return errors.Is(err, ErrFailed) && (m.deliveryTimes || m.sources) && m.dir.Format() == 1
}

// corruptAndRepair flips one bit in a file. It checks that at most one batch is lost, and repairs that
// from the model.
func (m *machine) corruptAndRepair(t *rapid.T) {
	base := m.exportMarks(m.start)
	m.close()
	path := rapid.SampledFrom(m.files("")).Draw(t, "file")
	if size := len(m.readFile(path)); size > 0 {
		m.edit(path, flipped(rapid.IntRange(0, size-1).Draw(t, "position")))
	}
	m.open()
	_, damage := readAll(t, m.log)
	atMost(t, "damaged ranges", len(damage), 1)
	for _, span := range damage {
		atMost(t, "damaged records", int(span.Next-span.First), 3)
		must(t, m.log.Repair(span, fetchFrom(m.batches)))
	}
	if m.baseMarksLost() {
		equal(t, "the damaged file", filepath.Ext(path), baseSuffix)
		must(t, m.log.RepairMarks(m.start, base))
	}
}

func (m *machine) read(t *rapid.T) {
	q := Query{
		From:       rapid.Int64Range(m.start, m.end()).Draw(t, "from"),
		MaxBytes:   rapid.SampledFrom([]int{0, 5000, 1 << 20}).Draw(t, "max bytes"),
		MaxRecords: rapid.IntRange(0, 9).Draw(t, "max records"),
		Window:     AllTime,
	}
	q.To = m.end() + 1 - rapid.Int64Range(0, m.end()+1-q.From).Draw(t, "short of the end")
	if rapid.Bool().Draw(t, "window") {
		q.Window.Since = rapid.Int64Range(0, 22).Draw(t, "since")
		q.Window.Until = q.Window.Since + rapid.SampledFrom([]int64{1, 5, 1 << 60}).Draw(t, "width")
	}
	want, wantNext := m.expectedRead(q)
	got, next, err := m.log.Read([]byte("kept"), q)
	must(t, err)
	if !bytes.Equal(got, append([]byte("kept"), want...)) || next != wantNext {
		t.Fatalf("%+v gave %v up to %d, want %v up to %d", q, spansOf(got[4:]), next, spansOf(want), wantNext)
	}
}

func (m *machine) expectedRead(q Query) (data []byte, next int64) {
	to, records := min(q.To, m.end()), 0
	for _, b := range m.batches {
		var times []int64
		for r := range b.Records() {
			times = append(times, r.Timestamp)
		}
		if b.Count() == 0 {
			times = append(times, b.AppendTime())
		}
		from := max(b.BaseOffset(), q.From)
		if from >= min(b.NextOffset(), to) || slices.Max(times) < q.Window.Since || slices.Min(times) >= q.Window.Until {
			continue
		}
		data, records = append(data, b...), records+min(int(b.NextOffset()-from), b.Count())
		if len(data) >= q.MaxBytes || q.MaxRecords > 0 && records >= q.MaxRecords {
			return data, min(b.NextOffset(), to)
		}
	}
	return data, to
}

func (m *machine) epochEnd(t *rapid.T) {
	epoch, want := rapid.Int32Range(NoEpoch, m.epoch+1).Draw(t, "epoch"), logEnd{m.start, NoEpoch}
	for _, b := range m.batches {
		if b.LeaderEpoch() <= epoch {
			want = logEnd{b.NextOffset(), b.LeaderEpoch()}
		}
	}
	found, end, err := m.log.EpochEnd(epoch)
	must(t, err)
	equal(t, "epoch end", logEnd{end, found}, want)
}
