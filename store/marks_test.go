package store

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/sources"
)

// sourcedBatch returns a batch with a record for each of the words in records. The word "a:5" is a record
// with the source a and the sequence 5, and any other word has no source. The word is also the value.
func sourcedBatch(t tester, key, records string) Batch {
	t.Helper()
	var b Builder
	for word := range strings.FieldsSeq(records) {
		r := &Record{Value: []byte(word)}
		name, number, hasSource := strings.Cut(word, ":")
		if !hasSource {
			b.Add(r)
			continue
		}
		sequence, err := strconv.ParseInt(number, 10, 64)
		must(t, err)
		must(t, b.AddFromSource(r, []byte(name), sequence))
	}
	size, batch := b.Size(), b.Finish(key)
	equal(t, "size", size, len(batch))
	return batch
}

func forgetBatch(t tester, source string) Batch {
	b, err := ForgetSourceBatch(source)
	must(t, err)
	return b
}

func (r *fixture) trySend(key, records string) (Appended, error) {
	return r.log.AppendWith(sourcedBatch(r.t, key, records), AppendOptions{ExpectedOffset: AnyOffset})
}

// send appends and commits the records, and checks that exactly those in duplicates were dropped.
func (r *fixture) send(key, records, duplicates string) Appended {
	r.t.Helper()
	appended, err := r.trySend(key, records)
	must(r.t, err)
	var dropped []string
	for i, word := range strings.Fields(records) {
		if appended.Duplicates.Has(i) {
			dropped = append(dropped, word)
		}
	}
	equal(r.t, "duplicates among "+records, strings.Join(dropped, " "), duplicates)
	r.log.Commit(appended.Next)
	return appended
}

// marks returns the log's marks in the form "a:5 b:7".
func (r *fixture) marks() string {
	r.t.Helper()
	marks, _, err := r.log.Marks(true)
	must(r.t, err)
	words := make([]string, len(marks))
	for i, m := range marks {
		words[i] = fmt.Sprint(m.Source, ":", m.Sequence)
	}
	return strings.Join(words, " ")
}

func (r *fixture) values() string {
	r.t.Helper()
	var words []string
	for _, b := range r.content().batches {
		for _, value := range valuesOf(b) {
			words = append(words, string(value))
		}
	}
	return strings.Join(words, " ")
}

// expireEverything lets retention remove every record.
func (r *fixture) expireEverything() {
	r.t.Helper()
	r.log.SetPolicy(Policy{Retention: time.Hour})
	r.advance(time.Hour)
	r.log.SetPolicy(r.policy)
	equal(r.t, "start", r.log.State().Start, r.log.State().End)
}

func TestRecordsAtOrBelowTheMarkAreDropped(t *testing.T) {
	r := newFixture(t, Policy{})
	r.send("", "a:0 a:0 a:5 b:9223372036854775807", "")
	equal(t, "format", r.dir.Format(), 2)
	partly := r.send("", "x a:4 c:0 a:5 b:7 a:6 a:6 y", "a:4 a:5 b:7")
	equal(t, "offsets of the rest", partly.Span, Span{4, 9})
	equal(t, "a batch of duplicates", r.send("", "a:6 c:0", "a:6 c:0").Span, Span{})
	equal(t, "values", r.values(), "a:0 a:0 a:5 b:9223372036854775807 x c:0 a:6 a:6 y")
	equal(t, "marks", r.marks(), "a:6 b:9223372036854775807 c:0")
}

func TestBatchWithoutDuplicatesIsStoredAsItCame(t *testing.T) {
	r := newFixture(t, Policy{})
	b := sourcedBatch(t, "", "s:5 s:7")
	r.append(b)
	r.expect([]Batch{b})
	equal(t, "section", fmt.Sprintf("%x", frame.Frame(b).SourceSection()), "00"+"01000000"+"0173"+"0500000000000000"+"0700000000000000"+"01000102")
}

func TestRebuiltBatchKeepsEveryFieldOfItsRecords(t *testing.T) {
	r := newFixture(t, Policy{})
	r.send("", "a:0", "")
	records := append(slices.Clone(everyKindOfRecord), Record{DelayMS: 5}, Record{DeliverAt: 7})
	var sent, want Builder
	must(t, sent.AddFromSource(&Record{}, []byte("a"), 0))
	for _, record := range records {
		must(t, sent.AddFromSource(&record, []byte("a"), 1))
		must(t, want.AddFromSource(&record, []byte("a"), 1))
	}
	r.append(sent.Finish(""))
	wanted := want.Finish("")
	frame.Frame(wanted).SetLeaderFields(1, 0, r.clock.Load())
	equal(t, "difference", cmp.Diff(wanted, r.content().batches[1]), "")
}

func TestBuilderRefusesABadSourceOrSequence(t *testing.T) {
	var b Builder
	must(t, b.AddFromSource(&Record{}, []byte("a"), 5))
	wantMessage(t, b.AddFromSource(&Record{}, []byte("a"), 4), "below its earlier sequence 5")
	wantMessage(t, b.AddFromSource(&Record{}, []byte("b"), -1), "negative")
	wantMessage(t, b.AddFromSource(&Record{}, nil, 1), "1 to 255 bytes")
	wantMessage(t, b.AddFromSource(&Record{}, make([]byte, 256), 1), "1 to 255 bytes")
	set, _ := b.Finish("").MarkChanges()
	equal(t, "records and sources", [2]int{b.Count(), len(set)}, [2]int{1, 1})
	b.Reset()
	b.Add(&Record{})
	equal(t, "a reused builder's batch has sources", b.Finish("").HasSources(), false)
}

func TestMarksArePartOfTheLog(t *testing.T) {
	leader, follower := newFixture(t, Policy{SegmentBytes: 1}), newFixture(t, Policy{SegmentBytes: 1})
	leader.send("", "a:1 b:1", "")
	leader.send("", "a:2", "")
	leader.append(forgetBatch(t, "b"))
	equal(t, "the follower's marks at first", follower.marks(), "")
	must(t, follower.log.Replicate(join(leader.content().batches)))
	for _, r := range []*fixture{leader, follower} {
		equal(t, "marks", r.marks(), "a:2")
		r.advance(time.Second)
		equal(t, "snapshots", len(r.files(snapshotSuffix)), 1)
		r.crash()
		equal(t, "marks after a crash", r.marks(), "a:2")
		must(t, r.log.Truncate(2))
		equal(t, "marks after a truncation", r.marks(), "a:1 b:1")
		// The log grows past the offset of the snapshot again, which must not come back.
		r.send("", "x y z", "")
		r.crash()
		r.send("", "a:2 b:1", "b:1")
	}
}

func TestMarksOutliveTheirRecords(t *testing.T) {
	r := newFixture(t, Policy{})
	r.send("", "a:1 b:1", "")
	r.expireEverything()
	r.send("", "a:2", "")
	r.expireEverything()
	equal(t, "end", r.log.State().End, 3)
	equal(t, "base snapshots", len(r.files(baseSuffix)), 1)
	r.crash()
	r.send("", "a:2 b:1", "a:2 b:1")

	snapshot, _, err := r.log.ExportMarks(3)
	must(t, err)
	filled := newFixture(t, Policy{})
	must(t, filled.log.ResetWithMarks(3, snapshot))
	filled.crash()
	filled.send("", "a:2 b:1 b:2", "a:2 b:1")
	equal(t, "format", filled.dir.Format(), 2)
}

func TestProcessesThatShareASourceStoreEachRecordOnce(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 4096})
	words := make([]string, 300)
	for i := range words {
		words[i] = fmt.Sprint("job:", i)
	}
	var workers sync.WaitGroup
	for _, size := range []int{1, 2, 3, 7} {
		workers.Go(func() {
			for request := range slices.Chunk(words, size) {
				if _, err := r.trySend("", strings.Join(request, " ")); err != nil {
					t.Error(err)
				}
			}
		})
	}
	workers.Go(func() { // Meanwhile the marks are loaded again and again, and snapshots are taken.
		for range 200 {
			r.log.resetTables()
			r.dir.maintain()
		}
	})
	workers.Wait()
	r.crash()
	r.send("", "job:10 job:11", "job:10 job:11") // This worker was paused all along.
	equal(t, "values", r.values(), strings.Join(words, " "))
}

func TestLogWithoutSourcesPaysNothingForThem(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 4096, RetentionBytes: 1})
	equal(t, "bytes of a batch", len(batchOf("", "v")), frame.MinBytes+4)
	ops := r.traceOps(func() {
		r.fill(5, 3000)
		r.advance(time.Second)
		must(t, r.log.Truncate(9))
		r.restart()
		equal(t, "marks", r.marks(), "")
	})
	for _, op := range ops {
		if strings.Contains(op.Path, baseSuffix) || strings.Contains(op.Path, snapshotSuffix) {
			t.Fatalf("the log did %+v", op)
		}
	}
	equal(t, "start", r.log.State().Start, 8)
	equal(t, "state of the marks", r.log.marks, marksState{})
	equal(t, "format", r.dir.Format(), 1)
}

func TestDuplicateSharesTheFateOfAnUnsyncedFirstCopy(t *testing.T) {
	r := newFixture(t, Policy{})
	r.send("", "a:1", "")
	reached, release := r.pauseNext("sync")
	first := r.appendAsync(sourcedBatch(t, "", "a:2"))
	<-reached
	r.log.mu.Lock()
	duplicate, pending, err := r.log.enqueueWithoutDuplicates(frame.Frame(sourcedBatch(t, "", "a:2")), AppendOptions{}, r.clock.Load(), true)
	r.log.mu.Unlock()
	must(t, err)
	release <- syscall.EIO
	wantError(t, r.log.flushOrAwaitSync(pending, duplicate.DependsOn), ErrUncertain)
	wantError(t, (<-first).err, ErrUncertain)

	r.advance(time.Second)
	r.send("", "a:1 a:2", "a:1")
}

func TestRepeatedKeyIsToldWhatBecameOfTheFirstCopy(t *testing.T) {
	r := newFixture(t, Policy{})
	r.send("", "a:2 b:2", "")
	requests := []struct{ key, records, duplicates string }{
		{"whole", "a:3", ""}, {"part", "a:3 x b:1 b:3 a:4", "a:3 b:1"}, {"only plain", "a:1 y", "a:1"}, {"nothing", "a:1", "a:1"},
	}
	spans := map[string]Span{}
	for _, q := range requests {
		spans[q.key] = r.send(q.key, q.records, q.duplicates).Span
	}
	r.send("", "a:9 b:9", "")
	r.crash()
	end := r.log.State().End
	for _, q := range requests {
		equal(t, "span of "+q.key, r.send(q.key, q.records, q.duplicates).Span, spans[q.key])
	}
	_, err := r.trySend("part", "x b:3 a:4")
	wantError(t, err, ErrKeyMismatch)
	equal(t, "end", r.log.State().End, end)
}

func TestLimitOnSourcesRefusesTheWholeBatchUntilRoomIsFreed(t *testing.T) {
	r := newFixture(t, Policy{})
	var words strings.Builder
	for i := range MaxSources - 1 {
		fmt.Fprintf(&words, "s%d:1 ", i)
	}
	r.send("", words.String(), "")
	r.clock.Add(time.Hour.Milliseconds())
	refuse := func(records string) {
		t.Helper()
		end := r.log.State().End
		_, err := r.trySend("", records)
		wantError(t, err, ErrTooManySources)
		equal(t, "end", r.log.State().End, end)
	}
	refuse("s0:2 a:1 b:1")
	r.send("", "s0:2 a:1", "")
	refuse("b:1")
	r.append(forgetBatch(t, "s1"))
	r.send("", "b:1", "")

	// Nothing is written during these 30 days.
	r.clock.Add((sources.Lifetime - time.Hour).Milliseconds() - 1)
	refuse("c:1")
	r.clock.Add(1)
	equal(t, "marks", r.marks(), "a:1 b:1 s0:2")
	r.send("", "c:1 s0:2 s2:0", "s0:2")
	r.crash()
	equal(t, "marks after a crash", r.marks(), "a:1 b:1 c:1 s0:2 s2:0")
}

func TestForgettingTakesAnOffsetOnlyIfThereIsAMark(t *testing.T) {
	r := newFixture(t, Policy{})
	r.send("", "a:5", "")
	equal(t, "an unknown source", r.append(forgetBatch(t, "b")), Span{})
	equal(t, "a known source", r.append(forgetBatch(t, "a")), Span{1, 2})
	r.send("", "a:0", "")
	r.crash()
	equal(t, "values", r.values(), "a:5 a:0")
	equal(t, "marks", r.marks(), "a:0")
}

func TestMarksAreLoadedWithoutReadingTheWholeLog(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 200_000})
	for i := range 100 {
		r.send("", fmt.Sprint("a:", i, " ", strings.Repeat("x", 20_000)), "")
		r.advance(time.Second)
	}
	atMost(t, "snapshots", len(r.files(snapshotSuffix)), len(r.log.Segments())+1)
	for name, event := range map[string]func(){
		"a crash":      func() { r.fs.PowerLoss(0); r.open() },
		"a truncation": func() { must(t, r.log.Truncate(180)) },
		"retention":    func() { must(t, r.log.DropBefore(100)) },
	} {
		_, size := r.traceOps(func() { event(); r.marks() }).total("read", ".log")
		atMost(t, "bytes read for "+name, size, 300_000)
	}
	equal(t, "marks", r.marks(), "a:89")
}
