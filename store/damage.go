package store

import (
	"errors"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// maxRescans limits the rescans in one call, because on a failing disk each might find new damage.
const maxRescans = 16

// Damage returns the ranges of offsets that are known to be unreadable, in order. Damage is detected
// when the log is opened or read, and is still reported after a restart. A range stays until Repair
// restores it, or until Truncate, Reset or retention removes its offsets.
func (l *Log) Damage() []Span {
	var spans []Span
	for _, d := range l.snapshot().damage {
		spans = append(spans, Span{d.From, d.To})
	}
	return spans
}

// damageIn returns the damaged offset ranges of the segments, and merges ranges that are adjacent.
func damageIn(segments []*segment.Segment) []CorruptError {
	var damage []CorruptError
	for _, s := range segments {
		for _, g := range s.Gaps() {
			if n := len(damage); n > 0 && damage[n-1].To == g.Base {
				damage[n-1].To = g.Next
			} else {
				damage = append(damage, CorruptError{From: g.Base, To: g.Next, File: s.Path(), Position: g.Position})
			}
		}
	}
	return damage
}

func (v logSnapshot) damageAt(offset int64) (CorruptError, bool) {
	for _, d := range v.damage {
		if d.From <= offset && offset < d.To {
			return d, true
		}
	}
	return CorruptError{}, false
}

// endBeforeDamage returns end if the record before that offset is readable. Otherwise it returns
// the first offset of the damaged range that contains that record.
func (v logSnapshot) endBeforeDamage(end int64) int64 {
	if d, found := v.damageAt(end - 1); found {
		return d.From
	}
	return end
}

// withRescans calls try. Whenever try returns a segment with index.ErrMismatch, withRescans rescans
// that segment and calls try again. A rescan either corrects the index or records which offsets are
// damaged.
func withRescans(rescan func(*segment.Segment) error, try func() (*segment.Segment, error)) error {
	for rescans := 0; ; rescans++ {
		s, err := try()
		if !errors.Is(err, index.ErrMismatch) || rescans == maxRescans {
			return err
		}
		if err := rescan(s); err != nil {
			return err
		}
	}
}

func (l *Log) rescan(s *segment.Segment) error {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	return l.rescanLocked(s)
}

// rescanLocked rebuilds the index of s from its .log file and puts the result in the place of s. It
// does nothing if s is no longer in the log. It blocks writes only if s is the active segment. The
// caller must hold adminMu.
func (l *Log) rescanLocked(s *segment.Segment) error {
	if l.snapshot().active() == s {
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
	}
	v := l.snapshot()
	if !v.contains(s) {
		return nil
	}
	if v.active() == s {
		if err := l.writeTail(); err != nil {
			return err
		}
	}
	rebuilt, err := s.Rescan()
	if err != nil {
		return err
	}
	l.readMu.Lock()
	l.replaceSegment(s, rebuilt)
	l.readMu.Unlock()

	l.logger.Warn("rebuilt an index that disagreed with its segment", "file", s.Path())
	l.logDamage(rebuilt)
	// These errors must not fail the read that caused the rescan. Maintenance saves the checkpoint and
	// the index again later, and the next write starts the new segment.
	_ = errors.Join(l.saveCheckpoint(ifChanged), rebuilt.FlushIndex())
	if v.active() == s && rebuilt.EndsInGap() {
		_ = l.rollIfActive(rebuilt)
	}
	return nil
}

// replaceSegment swaps the segment old for rebuilt in the log's segment list. The caller must hold
// adminMu and readMu.
func (l *Log) replaceSegment(old, rebuilt *segment.Segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	segments := slices.Clone(l.segments)
	segments[slices.Index(segments, old)] = rebuilt
	l.setSegments(segments)
}

func (l *Log) logDamage(s *segment.Segment) {
	for _, g := range s.Gaps() {
		l.logger.Error("a log is damaged", "file", s.Path(), "position", g.Position,
			"first_offset", g.Base, "next_offset", g.Next, "cause", g.Cause)
	}
}
