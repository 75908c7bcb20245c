package store

import (
	"errors"
	"testing"
	"time"
)

func TestTombstoneStaysUntilItsBoundAndItsRetention(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{Compact: true, TombstoneRetention: time.Hour})
	r.put("a=1 b=1 c=1", "a= b=")
	r.clock.Add(2 * time.Hour.Milliseconds())
	r.compact()
	r.crash()
	r.log.AllowTombstoneRemoval(5)
	r.rewriteAfter(59 * time.Minute)
	r.expectRecords("2:c=1 3:a= 4:b=")
	equal(t, "a", r.get("a"), "3:a=")

	r.log.AllowTombstoneRemoval(4)
	r.rewriteAfter(time.Minute)
	r.crash()
	r.rewriteAfter(time.Hour)
	r.expectRecords("2:c=1 4:b=")
	equal(t, "a", r.get("a"), "")
	equal(t, "compaction", r.log.Compaction(), Compaction{Offset: 5, RemovedBelow: 4, ReplacedBelow: 5})
}

func TestFollowerThatMissedATombstoneMustReset(t *testing.T) {
	t.Parallel()
	leader, follower := newFixture(t, compacted), newFixture(t, compacted)
	leader.put("a=1 b=1")
	follower.catchUp(leader)
	leader.put("c=1", "a=", "d=1")
	leader.removeTombstones()
	wantError(t, follower.copyFrom(leader, 5), ErrNeedsReset)

	must(t, follower.log.Reset(0))
	must(t, follower.copyFrom(leader, 2))
	follower.crash()
	follower.catchUp(leader)
	follower.expectRecords("1:b=1 2:c=1 4:d=1")
	equal(t, "compaction", follower.log.Compaction(), Compaction{RemovedBelow: 4, ReplacedBelow: 5})
}

func TestCopyingFromALessCompactedLogIsRemembered(t *testing.T) {
	t.Parallel()
	ahead, behind, follower := newFixture(t, compacted), newFixture(t, compacted), newFixture(t, compacted)
	ahead.put("b=1", "a=1", "a=")
	behind.catchUp(ahead)
	ahead.removeTombstones()
	must(t, follower.copyFrom(ahead, 1))
	must(t, follower.copyFrom(behind, 2))
	wantError(t, follower.copyFrom(ahead, 3), ErrNeedsReset)
}

func TestTruncationBelowCompactionIsRefused(t *testing.T) {
	t.Parallel()
	r := newFixture(t, Policy{Compact: true, SegmentBytes: 1})
	r.put("a=1", "a=2")
	r.compact()
	r.crash()
	wantError(t, r.log.Truncate(1), ErrNeedsReset)
	r.expectRecords("1:a=2")
	must(t, r.log.Reset(0))
	r.put("b=1", "b=2")
	equal(t, "compaction", r.log.Compaction(), Compaction{})
	equal(t, "keys", r.get("a")+r.get("b"), "1:b=2")
}

func TestLogWithoutItsCheckpointAssumesThatTombstonesAreGone(t *testing.T) {
	t.Parallel()
	r := newFixture(t, compacted)
	r.put("a=1 b=1", "a=")
	r.removeTombstones()
	r.close()
	r.edit(logPath+"/checkpoint", deleted)
	r.open()
	equal(t, "compaction", r.log.Compaction(), Compaction{RemovedBelow: 3, ReplacedBelow: 3})
}

func TestRepairNeverBringsBackADeletedValue(t *testing.T) {
	t.Parallel()
	policy := Policy{Compact: true, SegmentBytes: 1}
	ahead, behind := newFixture(t, policy), newFixture(t, policy)
	ahead.put("a=1 b=1", "a= c=1")
	behind.catchUp(ahead)
	ahead.removeTombstones()
	ahead.damageSegment(0)
	wantError(t, ahead.repairFrom(behind), ErrSourceNotCompacted)

	behind.damageSegment(2)
	wantError(t, behind.repairFrom(ahead), ErrNeedsReset)
}

func TestRepairCutsBatchesAndLowersTheCompactedOffset(t *testing.T) {
	t.Parallel()
	r, other := newFixture(t, Policy{Compact: true, SegmentBytes: 1}), newFixture(t, Policy{Compress: true})
	r.put("x=1", "a=1 b=1", "a=2")
	other.catchUp(r)
	other.compact()
	r.compact()
	r.damageSegment(1)
	must(t, r.repairFrom(other))
	r.crash()
	r.expectRecords("0:x=1 1:a=1 2:b=1 3:a=2")
	equal(t, "compacted offset", r.log.Compaction().Offset, 1)
	equal(t, "a", r.get("a"), "3:a=2")
	r.compact()
	r.expectRecords("0:x=1 2:b=1 3:a=2")
	r.expectNoFindings()
}

func TestDamageHoldsBackTombstonesAndHidesKeys(t *testing.T) {
	t.Parallel()
	r, other := newFixture(t, compacted), newFixture(t, compacted)
	r.put("x=1", "a=1")
	r.roll()
	r.put("b=1", "a= b=2")
	other.catchUp(r)
	r.damageSegment(0)
	r.removeTombstones()
	r.expectRecords("1:a=1 3:a= 4:b=2")
	equal(t, "compacted offset", r.log.Compaction().Offset, 0)
	equal(t, "b", r.get("b"), "4:b=2")
	_, err := r.log.ReadKey([]byte("x"), 0)
	_, corrupt := errors.AsType[*CorruptError](err)
	equal(t, "x is reported as damaged", corrupt, true)

	must(t, r.repairFrom(other))
	r.removeTombstones()
	r.expectRecords("0:x=1 4:b=2")
	equal(t, "x", r.get("x"), "0:x=1")
}
