package store

import (
	"errors"

	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/keyindex"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// dropRule says which records a rewrite leaves out. The zero value keeps all.
type dropRule struct {
	replaced        *keyindex.Replaced
	tombstonesBelow int64
}

func (d dropRule) drops(r *Record) bool {
	return r.Deleted && r.Offset < d.tombstonesBelow || d.replaced != nil && r.KeyKind != NoKey && d.replaced.Has(r.Offset)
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
