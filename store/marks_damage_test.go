package store

import (
	"testing"
	"time"

	"github.com/millrace-mq/millrace/store/internal/segment"
)

func (r *fixture) baseMarksLost() bool {
	_, lost := r.log.BaseMarks()
	return lost
}

func (r *fixture) exportMarks(offset int64) []byte {
	r.t.Helper()
	snapshot, complete, err := r.log.ExportMarks(offset)
	must(r.t, err)
	equal(r.t, "complete", complete, true)
	return snapshot
}

func TestMissingOrScrambledBaseSnapshotIsDamage(t *testing.T) {
	for name, change := range map[string]func([]byte) []byte{
		"missing": deleted, "scrambled": flipped(20), "empty": func([]byte) []byte { return []byte{} },
		"cut short": func(data []byte) []byte { return data[:len(data)-18] },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, Policy{})
			r.send("", "a:1 b:1", "")
			r.expireEverything()
			r.send("", "a:2", "")
			later := r.exportMarks(3) // This is what a replica whose log starts at 3 would send.
			r.close()
			path := segment.Path(logPath, 2, baseSuffix)
			r.edit(path, change)

			in := inspection{fs: r.fs}
			must(t, in.inspectPath(logPath))
			equal(t, "findings", len(in.findings), 1)
			equal(t, "damaged file", in.findings[0].File, path)
			r.open()
			equal(t, "damaged", r.log.State().Damaged, true)
			_, err := r.trySend("", "b:1")
			wantError(t, err, ErrMarksLost)
			r.send("", "plain", "")
			equal(t, "the marks that are left", r.marks(), "a:2")

			wantError(t, r.log.RepairMarks(9, later), ErrOutOfRange)
			must(t, r.log.RepairMarks(3, later))
			r.send("", "a:2 b:1", "a:2 b:1")
			r.crash()
			equal(t, "damaged after the repair", r.log.State().Damaged, false)
			r.send("", "a:2 b:1", "a:2 b:1")
		})
	}
}

func TestLostCheckpointAndSnapshotsLoseNoMark(t *testing.T) {
	r := newFixture(t, Policy{SegmentBytes: 4096})
	r.send("", "a:1", "")
	r.expireEverything()
	r.send("", "b:1", "")
	r.advance(time.Second)
	r.close()
	r.edit(logPath+"/checkpoint", deleted)
	r.edit(segment.Path(logPath, 2, snapshotSuffix), flipped(20))
	r.open()
	equal(t, "damaged", r.log.State().Damaged, false)
	r.send("", "a:1 b:1", "a:1 b:1")
}

// withDamagedMark returns a log whose only batch of the source b is damaged, and its original batches.
func withDamagedMark(t *testing.T) (*fixture, []Batch) {
	r := newFixture(t, Policy{})
	for _, records := range []string{"a:1", "b:1", "c:1"} {
		r.send("", records, "")
	}
	batches := r.content().batches
	r.close()
	r.edit(segmentPath(0), flipped(len(batches[0])+90))
	r.open()
	return r, batches
}

func TestMarksOfDamagedBatchesComeBackWithTheRepair(t *testing.T) {
	r, batches := withDamagedMark(t)
	_, err := r.trySend("", "b:1")
	wantError(t, err, ErrMarksLost)
	_, err = r.log.AppendWith(sourcedBatch(t, "", "d:1"), AppendOptions{ExpectedOffset: AnyOffset, AllowLostMarks: true})
	must(t, err)
	r.log.SetPolicy(Policy{SegmentBytes: 1})
	r.advance(time.Second)
	equal(t, "snapshots taken during the damage", len(r.files(snapshotSuffix)), 1)

	must(t, r.log.Repair(Span{1, 2}, fetchFrom(batches)))
	r.send("", "a:1 b:1 c:1 d:1", "a:1 b:1 c:1 d:1")
}

func TestRetentionOfDamagedBatchesDoesNotHideTheLossOfTheirMarks(t *testing.T) {
	r, _ := withDamagedMark(t)
	r.expireEverything()
	r.crash()
	equal(t, "marks lost", r.baseMarksLost(), true)
	left, complete, err := r.log.ExportMarks(3)
	must(t, err)
	equal(t, "complete", complete, false)

	must(t, r.log.RepairMarks(3, left))
	r.send("", "a:1 b:1 c:1", "a:1 c:1")
}
