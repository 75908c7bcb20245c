package store

import (
	"errors"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// maxRescans bounds the rescans for one call, which on a failing disk might find news each time.
const maxRescans = 16

// Damage returns the offsets known to be unreadable, in order. Damage is found when the log is
// opened or read. It survives a restart, and ends with Repair, Truncate, Reset or retention.
func (l *Log) Damage() []Span {
	var spans []Span
	for _, d := range l.view().damage {
		spans = append(spans, Span{d.From, d.To})
	}
	return spans
}

// damageIn lists the segments' gaps, joining those that touch.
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

func (v view) damageAt(offset int64) (CorruptError, bool) {
	for _, d := range v.damage {
		if d.From <= offset && offset < d.To {
			return d, true
		}
	}
	return CorruptError{}, false
}

// intactEnd moves end back over any damage that comes just before it.
func (v view) intactEnd(end int64) int64 {
	if d, found := v.damageAt(end - 1); found {
		return d.From
	}
	return end
}

// withRescans calls try, and again after a rescan whenever it names a segment that is at odds
// with its index. The rescan either puts the index right or makes the damage known.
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

// rescanLocked replaces s, if it is still in the log, by what its file really holds. Writes wait
// only if s is the last segment. It needs adminMu.
func (l *Log) rescanLocked(s *segment.Segment) error {
	if l.view().active() == s {
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
	}
	v := l.view()
	if !v.holds(s) {
		return nil
	}
	fresh, err := s.Rescan()
	if err != nil {
		return err
	}
	l.readMu.Lock()
	l.replace(s, fresh)
	l.readMu.Unlock()

	l.logger.Warn("rebuilt an index that disagreed with its segment", "file", s.Path())
	l.reportDamage(fresh)
	// The read goes on regardless. Maintenance tries these again, and the next write the roll.
	_ = errors.Join(l.saveCheckpoint(ifChanged), fresh.FlushIndex())
	if v.active() == s && fresh.EndsInGap() {
		_ = l.seal(fresh)
	}
	return nil
}

// replace puts fresh in the place of old. It needs adminMu and readMu.
func (l *Log) replace(old, fresh *segment.Segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	segments := slices.Clone(l.segments)
	segments[slices.Index(segments, old)] = fresh
	l.setSegments(segments)
}

func (l *Log) reportDamage(s *segment.Segment) {
	for _, g := range s.Gaps() {
		l.logger.Error("a log is damaged", "file", s.Path(), "position", g.Position,
			"first_offset", g.Base, "next_offset", g.Next, "cause", g.Cause)
	}
}
