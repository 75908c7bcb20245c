package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/memfs"
)

func TestOnlyCommittedRecordsReplaceOthers(t *testing.T) {
	t.Parallel()
	r := newFixture(t, compacted)
	r.put("a=1 b=1", "a=2 c=1")
	r.roll()
	r.append(tableBatch("", "b=2 c="))
	equal(t, "b", r.get("b"), "1:b=1")
	r.compact()
	r.expectRecords("1:b=1 2:a=2 3:c=1 4:b=2 5:c=")
	equal(t, "compaction", r.log.Compaction(), Compaction{Offset: 4, ReplacedBelow: 4})

	must(t, r.log.Truncate(4))
	r.crash()
	r.expectRecords("1:b=1 2:a=2 3:c=1")
	equal(t, "format", r.dir.Format(), 2)
}

func TestLogWithoutAPolicyIsNeverRewritten(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{SegmentBytes: 1})
	r.put("a=1", "a=2", "a=3")
	r.log.Compact()
	equal(t, "file operations", len(r.traceOps(func() { r.dir.rewriteLogs(t.Context()) })), 0)
	_, err := r.log.ReadKey([]byte("a"), 0)
	wantError(t, err, ErrNotCompacted)
	equal(t, "format", r.dir.Format(), 1)
}

func TestRewritingKeepsEveryFieldOfARecord(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{Compress: true})
	for range 3 {
		r.clock.Add(1234)
		r.log.Commit(r.append(build(everyKindOfRecord)).Next)
		r.log.Commit(r.append(delayedBatch("")).Next)
	}
	records := func() (all []Record) {
		for _, b := range r.content().batches {
			for record := range b.Records() {
				all = append(all, *record)
			}
		}
		return all
	}
	before := records()
	r.compact()
	r.restart()
	equal(t, "batches", len(r.content().batches), 1)
	equal(t, "difference", cmp.Diff(before, records()), "")
}

func TestBytesOfARewrittenRecord(t *testing.T) {
	t.Parallel()
	var j joiner
	j.startAt(frame.Place{Base: 10, FirstAppend: 1000})
	j.add(&Record{Offset: 12, AppendTime: 1005, KeyKind: TextKey, Key: []byte("k"), Deleted: true})
	equal(t, "bytes", fmt.Sprintf("% X", j.finish().Records()), "05 81 02 01 6B 00")
}

func TestRewritingKeepsEpochsAndTheEnd(t *testing.T) {
	t.Parallel()
	r := newFixture(t, compacted)
	for _, epoch := range []int32{1, 1, 3, 3, 4} {
		span, err := r.log.Append(tableBatch("", "a=1 a="), epoch, AnyOffset)
		must(t, err)
		r.log.Commit(span.Next)
	}
	r.removeTombstones()
	r.crash()
	r.expectRecords("")
	r.expectNoFindings()
	equal(t, "batches", fmt.Sprint(spansOf(join(r.content().batches))), "[{0 4} {4 8} {8 10}]")
	for epoch, want := range map[int32]string{1: "1 4", 2: "1 4", 3: "3 8", 4: "4 10"} {
		found, end, err := r.log.EpochEnd(epoch)
		must(t, err)
		equal(t, "epoch and its end", fmt.Sprint(found, end), want)
	}
	equal(t, "next offset", r.append(tableBatch("", "b=1")).First, 10)
}

func TestRewritingKeepsIdempotencyKeysForTheirWindow(t *testing.T) {
	t.Parallel()
	r := newFixture(t, compacted)
	retried := func() Batch {
		b := tableBatch("", "b=1")
		b.SetRetryKey([16]byte{1})
		return b
	}
	r.put("x=1")
	first, second := r.append(tableBatch("key", "a=secret c=1")), r.append(retried())
	r.put("a=2", "b=2")
	r.compact()
	r.crash()
	equal(t, "the replaced value is in a file", r.secretIsInAFile(), false)
	equal(t, "repeat", r.append(tableBatch("key", "a=secret c=1")), first)
	equal(t, "retry", r.append(retried()), second)

	r.rewriteAfter(DefaultIdempotencyWindow + time.Second)
	equal(t, "batches once the keys have expired", len(r.content().batches), 1)
	r.expectRecords("0:x=1 2:c=1 4:a=2 5:b=2")
}

func TestRewritingKeepsMarks(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{Compress: true})
	for _, records := range []string{"a:1 b:1", "c:1", "a:5"} {
		r.clock.Add(1000)
		r.send("", records, "")
	}
	r.log.Commit(r.append(forgetBatch(t, "c")).Next)
	r.send("key", "a:5 a:6 d:1", "a:5")
	before, _, err := r.log.Marks(false)
	must(t, err)
	r.compact()
	r.restart()
	after, _, err := r.log.Marks(false)
	must(t, err)
	equal(t, "difference", cmp.Diff(before, after), "")
	r.send("key", "a:5 a:6 d:1", "a:5")

	// A copy that is made of pieces gets the same marks, and so does one that begins inside a joined batch.
	copied := newFixture(t, Policy{})
	must(t, copied.copyFrom(r, 1))
	copied.catchUp(r)
	equal(t, "marks of a copy", copied.marks(), "a:6 b:1 d:1")
	base, _, err := r.log.ExportMarks(3)
	must(t, err)
	must(t, copied.log.ResetWithMarks(3, base))
	copied.catchUp(r)
	equal(t, "marks of a partial copy", copied.marks(), "a:6 b:1 d:1")
}

func TestJoiningSegmentsDoesNotPutOffRetention(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{Compact: true, Retention: time.Hour})
	for minute := range 76 {
		r.put(fmt.Sprintf("k%d=1", minute))
		r.compact()
		if r.advance(time.Minute); minute == 58 {
			equal(t, "start within the retention", r.log.State().Start, 0)
			atMost(t, "segments", len(r.log.Segments()), 16)
		}
	}
	equal(t, "the first key", r.get("k0"), "")
	equal(t, "the oldest key within the retention", r.get("k17"), "17:k17=1")
}

func TestReadsAdvanceOverRangesWithoutRecords(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{Compact: true, SegmentBytes: 1})
	r.put("a=1", "a=2 a=3", "b=1 a=4 c=1", "a=5 d=1")
	r.compact()
	for from := range r.log.State().End {
		data, next, err := r.log.Read(nil, Query{From: from, To: from + 1, Window: AllTime})
		must(t, err)
		equal(t, "next", next, from+1)
		equal(t, "the batch covers the offset", Batch(data).BaseOffset() <= from && from < Batch(data).NextOffset(), true)
	}
	data, _, err := r.log.Read(nil, Query{To: 8, MaxBytes: 1 << 20, MaxRecords: 3, Window: AllTime})
	must(t, err)
	equal(t, "three records", describeAll(data), "3:b=1 5:c=1 6:a=5 7:d=1")
}

func TestDeletedValueLeavesTheFilesOfAnIdleLogInTime(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := unopenedFixture(t, Policy{Compact: true, CompactWithin: time.Second})
		dir, err := OpenDir(dataPath, Options{FS: r.fs})
		must(t, err)
		defer func() { must(t, dir.Close()) }()
		r.log, err = dir.Open(orders, r.policy)
		must(t, err)
		time.Sleep(time.Second)
		r.put("a=secret b=1")
		time.Sleep(time.Minute)
		r.put("a=")
		equal(t, "the value is in a file at first", r.secretIsInAFile(), true)
		time.Sleep(time.Second)
		equal(t, "the value is in a file", r.secretIsInAFile(), false)
		time.Sleep(time.Minute)
		equal(t, "file operations when idle", len(slices.DeleteFunc(r.traceOps(func() { time.Sleep(time.Minute) }),
			func(op memfs.Op) bool { return op.Name == "free" })), 0)
	})
}

func TestCompressingALongLogDoesNotDelayCompactionOfAnother(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := unopenedFixture(t, Policy{SegmentBytes: 1})
		dir, err := OpenDir(dataPath, Options{FS: r.fs, RewriteBytesPerSecond: 50_000})
		must(t, err)
		defer func() { must(t, dir.Close()) }()
		long, err := dir.Open(PartitionID{Topic: "long", TopicID: "long"}, r.policy)
		must(t, err)
		r.log = long
		r.fill(30, 50_000)
		long.SetPolicy(Policy{SegmentBytes: 1, Compress: true})
		time.Sleep(2 * time.Second)

		r.log, err = dir.Open(orders, Policy{Compact: true, CompactWithin: 5 * time.Second})
		must(t, err)
		r.put("a=1", "a=2")
		time.Sleep(5 * time.Second)
		r.expectRecords("1:a=2")
		time.Sleep(22 * time.Second)
		atMost(t, "size of the long log in the end", int(long.State().SizeBytes), 60_000)
	})
}

func TestCompactionDelay(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{Compact: true, CompactWithin: time.Hour})
	r.put("a=1", "a=2")
	r.clock.Add(time.Hour.Milliseconds() + 5000)
	equal(t, "delay", r.log.CompactionDelay(), 5*time.Second)
	r.rewriteAfter(0)
	equal(t, "delay after compaction", r.log.CompactionDelay(), 0)
	stats := r.dir.RewriteStats()
	r.restart()
	equal(t, "saved bytes", r.log.SavedBytes(), stats.SavedBytes)
	equal(t, "size", r.log.State().SizeBytes, stats.RewrittenBytes-stats.SavedBytes)
}

func TestSegmentsWithNothingToDropAreLeftAlone(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{Compact: true, SegmentBytes: 8000})
	r.putKeys(0, 5000, "value")
	r.compact()
	equal(t, "bytes rewritten without changes", r.dir.RewriteStats().RewrittenBytes, 0)
	equal(t, "compacted offset", r.log.Compaction().Offset, 5000)

	r.put("k700=new")
	ops := r.traceOps(r.compact)
	equal(t, "segments rewritten for one change", first(ops.total("rename", "")), 1)
	atMost(t, "bytes read from segments", second(ops.total("read", ".log")), 3*8000)
	atMost(t, "bytes read from the key index", second(ops.total("read", ".keys")), 8000)
	equal(t, "k700", r.get("k700"), "5000:k700=new")
}

func first(a, _ int) int  { return a }
func second(_, b int) int { return b }

func TestRewritingIsRateLimitedAndStopsAtClose(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := unopenedFixture(t, Policy{Compress: true})
		dir, err := OpenDir(dataPath, Options{FS: r.fs, RewriteBytesPerSecond: 100_000})
		must(t, err)
		r.log, err = dir.Open(orders, r.policy)
		must(t, err)
		r.fill(100, 12_500)
		r.log.Compact()
		time.Sleep(9 * time.Second)
		equal(t, "rewritten after 9 s", dir.RewriteStats().RewrittenBytes, 0)
		time.Sleep(2 * time.Second)
		equal(t, "rewritten after 11 s", dir.RewriteStats().RewrittenBytes > 1_250_000, true)

		r.fill(100, 12_500)
		r.log.Compact()
		time.Sleep(time.Second)
		started := time.Now()
		must(t, r.log.Truncate(r.log.State().End))
		time.Sleep(2 * time.Second)
		must(t, dir.Close())
		equal(t, "time with a truncation and a close", time.Since(started), 2*time.Second)
	})
}

func TestCompressedReadsStayWithinRoomBytes(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{Compress: true})
	r.log.Commit(r.append(batchOf("", slices.Repeat([]string{strings.Repeat("x", 1000)}, 1000)...)).Next)
	r.compact()
	atMost(t, "size", int(r.log.State().SizeBytes), 10_000)

	q := Query{From: 500, To: 1000, MaxBytes: 1 << 20, RoomBytes: 20_000, Window: AllTime}
	_, _, err := r.log.Read(nil, q)
	room, ok := errors.AsType[*RoomError](err)
	equal(t, "lacks room", ok, true)
	atMost(t, "bytes needed for one record of a large batch", room.NeedBytes, compressedBatchBytes+2000)
	q.RoomBytes = room.NeedBytes
	data, next, err := r.log.Read(make([]byte, 0, room.NeedBytes), q)
	must(t, err)
	b, _, err := ParseBatch(data)
	must(t, err)
	equal(t, "length, capacity and next", fmt.Sprint(len(data), cap(data), next), fmt.Sprint(room.NeedBytes, room.NeedBytes, b.NextOffset()))
}

func TestBatchThatCannotBeDecompressedIsDamage(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(body []byte){
		"not zstd":           func(body []byte) { body[4]++ },
		"larger than stated": func(body []byte) { body[0]-- },
		"less than stated":   func(body []byte) { body[0]++ },
		"no body stated":     func(body []byte) { copy(body, []byte{frame.MinBytes, 0, 0, 0}) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, Policy{Compress: true})
			r.put("a=1", "b=2")
			r.compact()
			r.close()
			r.edit(segmentPath(0), func(data []byte) []byte {
				change(frame.Frame(data).Body())
				return withValidChecksums(data)
			})
			r.open()
			r.expect(nil, Span{0, 2})
			findings, err := InspectFS(r.fs, dataPath, nil)
			must(t, err)
			equal(t, "findings", len(findings) == 1 && strings.Contains(findings[0].Cause, "cannot be decompressed"), true)
		})
	}
}

func TestChecksumsAreCheckedEveryWeekAcrossRestarts(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{SegmentBytes: 100_000})
	batches := r.fill(40, 30_000)
	check := func(after time.Duration) {
		r.clock.Add(after.Milliseconds())
		r.dir.checkLogs(context.Background(), 10*time.Millisecond)
	}
	for week := range 2 {
		check(6 * 24 * time.Hour)
		equal(t, "bytes checked early", r.dir.RewriteStats().CheckedBytes, 0)
		r.edit(segmentPath(batches[36-3*week].BaseOffset()), flipped(200))
		check(24 * time.Hour)
		atMost(t, "bytes in one round", int(r.dir.RewriteStats().CheckedBytes), 300_000)
		equal(t, "damage after one round", len(r.log.Damage()), week)
		for range 6 {
			r.restart()
			check(0)
		}
		equal(t, "damage", len(r.log.Damage()), week+1)
	}
	equal(t, "format", r.dir.Format(), 1)
}

func FuzzRewrittenBatch(f *testing.F) {
	whole := sourcedBatch(f, "", "a:1 x b:2")
	piece := frame.Frame(CutBatches(whole, 1, math.MaxInt64))
	var codec frame.Codec
	f.Add(piece.Body(), piece[7])
	f.Add(frame.Frame(codec.Compress(nil, piece, nil)).Body(), piece[7]|1)
	f.Add(frame.Frame(sampleInColumns(f)).Body(), piece[7]&3|1)
	f.Fuzz(func(t *testing.T, body []byte, flags byte) {
		data := slices.Concat(piece[:frame.HeaderBytes], body, make([]byte, frame.TrailerBytes))
		data[7] = flags
		stored, err := frame.Parse(withValidChecksums(data))
		if err != nil || stored.PlainSize() > 1<<20 {
			return
		}
		if size := stored.PlainSize(); stored.IsCompressed() {
			if stored, err = codec.Decompress(nil, stored); err != nil {
				return
			}
			equal(t, "size", len(stored), size)
		}
		b, _, err := ParseBatch(stored)
		must(t, err)
		b.MarkChanges()
		for cut := range Batches(CutBatches(b, 2, 3)) {
			for record := range cut.Records() {
				equal(t, "offset", record.Offset, 2)
			}
		}
	})
}
