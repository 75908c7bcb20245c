package store

import (
	"errors"
	"math"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/keyindex"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// maxPassKeys limits the keys whose new records one pass of compaction handles, and thereby its memory.
const maxPassKeys = 4 << 20

// compact brings the key index up to j.end, and drops the replaced records and the tombstones that are due.
func (j *rewriteJob) compact() error {
	for done := j.end <= j.State().Start; !done; {
		var flushErr, err error
		if done, flushErr, err = j.extendKeyIndex(j.end); err != nil || flushErr != nil || j.ctx.Err() != nil {
			return errors.Join(err, flushErr, j.ctx.Err())
		}
	}
	for due := j.compactionIsDue(); ; due = j.passedBelow() < j.end {
		// The work of a pass for each key grows with the number of runs, so those are merged first.
		err := j.mergeKeyRuns()
		var replaced *keyindex.Replaced
		if err == nil && due {
			replaced, err = j.findReplaced()
		}
		if err == nil {
			err = j.compactOnce(replaced)
		}
		if err != nil || replaced == nil {
			return err
		}
	}
}

// compactionIsDue reports whether the records that are not compacted yet must be now. Apart from deadlines
// and requests, that is so once they take as much space as the others. Compaction then copies at most
// twice as much as was appended.
func (j *rewriteJob) compactionIsDue() bool {
	j.mu.Lock()
	r := &j.rewrites
	if len(j.damage) == 0 {
		r.passedBelow = j.compaction.Offset
	}
	from, dueBelow := max(r.passedBelow, j.startOffset()), max(r.dueBelow, r.requestedBelow)
	j.mu.Unlock()
	if from >= j.end {
		return false
	}
	var surplus int64
	for _, s := range j.closedSegments() {
		if s.Next() > from {
			surplus += s.Size()
		} else {
			surplus -= s.Size()
		}
	}
	return from < dueBelow || surplus >= 0
}

// findReplaced returns what the next runs that are not compacted have replaced, or nil if there is no such
// run. The key index holds only committed records, so only those replace others.
func (j *rewriteJob) findReplaced() (*keyindex.Replaced, error) {
	runs, err := j.keyRuns()
	older, newer := splitRuns(runs, j.passedBelow())
	if newer, _ = splitRuns(newer, j.end); len(newer) == 0 || err != nil {
		return nil, err
	}
	if newer[0].Keys > maxPassKeys { // It was merged before the compacted offset went back.
		j.keyIndexMu.Lock()
		defer j.keyIndexMu.Unlock()
		return nil, errors.Join(errStartOver, j.dropRunsFrom(newer[0]))
	}
	n := 0
	for keys := int64(0); n < len(newer) && keys+newer[n].Keys <= maxPassKeys; n++ {
		keys += newer[n].Keys
	}
	replaced, err := keyindex.FindReplaced(older, newer[:n], j.pace)
	j.keyIndexMu.RLock()
	defer j.keyIndexMu.RUnlock()
	if !j.keyIndexHas(runs[:len(older)+n]...) { // A lookup has found one of them damaged.
		return nil, errStartOver
	}
	return replaced, err
}

// compactOnce rewrites the segments that have replaced records or tombstones to remove. replaced may be nil.
func (j *rewriteJob) compactOnce(replaced *keyindex.Replaced) error {
	rule := dropRule{replaced: replaced, tombstonesBelow: j.removableTombstonesBelow()}
	passedBelow := j.passedBelow()
	if replaced != nil {
		passedBelow = replaced.Newer.Next
	}
	affected, bounds, err := j.findAffectedSegments(rule)
	if err == nil && len(affected) > 0 {
		j.logger.Debug("compacting", "folder", j.dir, "segments", len(affected), "removes_tombstones", bounds.RemovedBelow > 0)
		err = j.announceDrops(bounds)
		for _, group := range j.planGroups(func(s *segment.Segment) bool { return affected[s.Base()] }, passedBelow) {
			if err == nil {
				err = j.rewriteGroup(group, rule)
			}
		}
	}
	if err != nil {
		return err
	}
	j.mu.Lock()
	j.rewrites.noTombstonesBelow = max(j.rewrites.noTombstonesBelow, min(rule.tombstonesBelow, j.firstDamagedSegment()))
	j.mu.Unlock()
	if replaced == nil {
		return nil
	}
	// An earlier process may have crashed after it replaced a segment, and before it synced the folder.
	if err := j.disk.SyncDir(j.dir); err != nil {
		return err
	}
	now := j.now().UnixMilli()
	return j.updateCompaction(func(c *Compaction) {
		j.rewrites.passedBelow = passedBelow
		if offset := min(passedBelow, j.firstDamagedSegment()); offset > c.Offset {
			c.Offset = offset
			j.rewrites.history.Add(checkpoint.Step{Offset: offset, Time: now}, j.settings.TombstoneRetention.Milliseconds())
		}
	})
}

// firstDamagedSegment returns the base offset of the first damaged segment, or the largest offset. Such a
// segment cannot be rewritten, so it may keep values that later records have replaced or deleted. The
// caller must hold mu.
func (l *Log) firstDamagedSegment() int64 {
	if len(l.damage) == 0 {
		return math.MaxInt64
	}
	return l.segments[logSnapshot{segments: l.segments}.segmentIndexOf(l.damage[0].From)].Base()
}
