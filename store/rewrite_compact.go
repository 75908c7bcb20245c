package store

import (
	"errors"
	"math"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/keyindex"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// maxPassKeys limits the keys whose new records one pass of compaction handles, and thereby its memory.
const maxPassKeys = 4 << 20

// dropRule says which records a rewrite leaves out. The zero value keeps all.
type dropRule struct {
	replaced        *keyindex.Replaced
	tombstonesBelow int64
}

func (d dropRule) drops(r *Record) bool {
	return r.Deleted && r.Offset < d.tombstonesBelow || d.replaced != nil && r.KeyKind != NoKey && d.replaced.Has(r.Offset)
}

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
		err = j.announceDrops(bounds)
		if err == nil {
			err = j.rewriteGroups(j.planGroups(func(s *segment.Segment) bool { return affected[s.Base()] }, passedBelow), rule)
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

func (j *rewriteJob) removableTombstonesBelow() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	expired := j.rewrites.history.CompactedBy(j.startedAt - j.settings.TombstoneRetention.Milliseconds())
	return min(j.rewrites.tombstoneBound, expired, j.compaction.Offset, j.firstDamagedSegment(), j.end)
}

// errFound ends a visit that has found what it was looking for.
var errFound = errors.New("found")

// findAffectedSegments returns the base offsets of the intact segments from which the rule drops a record,
// and what the log's Compaction must say before that happens.
func (j *rewriteJob) findAffectedSegments(rule dropRule) (affected map[int64]bool, bounds Compaction, err error) {
	j.mu.Lock()
	noTombstonesBelow := j.rewrites.noTombstonesBelow
	j.mu.Unlock()
	if rule.replaced == nil && rule.tombstonesBelow <= noTombstonesBelow {
		return nil, bounds, nil
	}
	affected = map[int64]bool{}
	for _, s := range j.closedSegments() {
		if len(s.Gaps()) > 0 {
			continue
		}
		if s.Summary().Flags&index.Tombstones != 0 {
			next, err := j.endOfTombstones(max(s.Base(), noTombstonesBelow), min(s.Next(), rule.tombstonesBelow))
			if err != nil {
				return nil, bounds, err
			}
			if next > 0 {
				affected[s.Base()], bounds.RemovedBelow = true, next
			}
		}
		if rule.replaced == nil {
			continue
		}
		switch err := j.findReplacedRecord(rule.replaced, s); {
		case errors.Is(err, errFound):
			affected[s.Base()], bounds.ReplacedBelow = true, rule.replaced.Newer.Next
		case err != nil:
			return nil, bounds, err
		}
	}
	return affected, bounds, nil
}

// endOfTombstones returns the offset after the last tombstone in [from, to), or 0 if there is none.
func (j *rewriteJob) endOfTombstones(from, to int64) (next int64, err error) {
	err = j.visitPaced(from, to, func(b Batch) error {
		for r := range b.Records() {
			if r.Deleted && r.Offset < to {
				next = r.Offset + 1
			}
		}
		return nil
	})
	return next, err
}

// findReplacedRecord returns errFound if s has a replaced record.
func (j *rewriteJob) findReplacedRecord(replaced *keyindex.Replaced, s *segment.Segment) error {
	return j.visitPaced(replaced.FirstCandidate(s.Base(), s.Next()), s.Next(), func(b Batch) error {
		for r := range b.Records() {
			if (dropRule{replaced: replaced}).drops(r) {
				return errFound
			}
		}
		return nil
	})
}

// announceDrops durably raises RemovedBelow and ReplacedBelow, which must come before the records go.
func (j *rewriteJob) announceDrops(bounds Compaction) error {
	var damaged bool
	err := j.updateCompaction(func(c *Compaction) {
		// A repair may already have accepted a source on the strength of the present RemovedBelow.
		if damaged = j.firstDamagedSegment() < bounds.RemovedBelow; !damaged {
			c.RemovedBelow = max(c.RemovedBelow, bounds.RemovedBelow)
			c.ReplacedBelow = max(c.ReplacedBelow, bounds.ReplacedBelow, bounds.RemovedBelow)
		}
	})
	if err == nil && damaged {
		return errStartOver
	}
	return err
}
