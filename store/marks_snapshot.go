package store

import (
	"slices"

	"github.com/millrace-mq/millrace/store/internal/segment"
)

// maxReplayCost is the cost of replaying, as replayCostOf counts it, at which a log takes a snapshot of
// its marks. It limits what must be read after a restart or a truncation, and before retention.
const maxReplayCost = 16 << 20

// snapshotMarksIfDue stores a snapshot of the marks if enough batches with sources have been written
// since the last one. The checkpoint must hold the log's current start. The caller must hold adminMu.
func (l *Log) snapshotMarksIfDue() error {
	l.mu.Lock()
	written := l.marks.replayCost > 0
	l.mu.Unlock()
	if !written {
		return nil
	}
	// A follower loads its marks here, so it has them ready if it becomes the leader.
	if err := l.loadMarks(); err != nil {
		return err
	}
	l.mu.Lock()
	cost := l.marks.replayCost
	if l.marks.table == nil || cost < min(maxReplayCost, l.policy.SegmentBytes) {
		l.mu.Unlock()
		return nil
	}
	s := l.marks.table.Snapshot()
	s.Offset = l.queued.offset
	pending := l.pendingWriteFor(s.Offset)
	l.mu.Unlock()

	if err := l.flushOrAwaitSync(pending, s.Offset); err != nil {
		return err
	}
	if err := l.disk.ReplaceFile(segment.Path(l.dir, s.Offset, snapshotSuffix), s.Encode()); err != nil {
		return err
	}
	l.mu.Lock()
	l.marks.replayCost -= cost
	l.markSnapshots = withoutSuperseded(slices.Compact(append(l.markSnapshots, s.Offset)), logSnapshot{segments: l.segments}, l.committed)
	l.mu.Unlock()
	return l.removeStraySnapshots() // A superseded snapshot is still correct, so the folder need not be synced.
}

// withoutSuperseded returns the offsets of the snapshots that are worth keeping. Retention needs the
// last snapshot of each segment, and a truncation needs the last committed one and those after it.
func withoutSuperseded(offsets []int64, v logSnapshot, committed int64) (kept []int64) {
	for i, offset := range offsets {
		superseded := i+1 < len(offsets) && offsets[i+1] <= committed && v.segmentIndexOf(offsets[i+1]-1) == v.segmentIndexOf(offset-1)
		if !superseded {
			kept = append(kept, offset)
		}
	}
	return kept
}
