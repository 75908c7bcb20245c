package store

import (
	"errors"
	"fmt"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// errSuperseded ends the repair of a segment that has left the log meanwhile.
var errSuperseded = errors.New("the segment was replaced")

// Repair fills all damage that overlaps s with another replica's batches. fetch returns whole
// batches from an offset on, at least one; they may run past the damage. Each damaged segment is
// copied and then replaced in one step, so a crash leaves it as it was or repaired, and the disk
// needs room for the copy. Reads and writes go on meanwhile, and no lock of theirs is held
// during fetch.
func (l *Log) Repair(s Span, fetch func(from int64) ([]byte, error)) error {
	l.repairMu.Lock()
	defer l.repairMu.Unlock()
	for {
		v := l.view()
		if v.closed {
			return ErrClosed
		}
		damaged, gap, found := v.firstGapIn(s)
		if !found {
			return nil
		}
		err := l.repairGap(damaged, gap, fetch)
		switch {
		case err == nil:
			s.First = gap.Next
		case errors.Is(err, index.ErrMismatch):
			return errors.Join(err, l.rescan(damaged))
		case !errors.Is(err, errSuperseded):
			return fmt.Errorf("repair offsets %d to %d: %w", gap.Base, gap.Next-1, markFull(err))
		}
	}
}

func (v view) firstGapIn(span Span) (*segment.Segment, segment.Gap, bool) {
	for _, s := range v.segments {
		for _, g := range s.Gaps() {
			if max(g.Base, span.First) < min(g.Next, span.Next) {
				return s, g, true
			}
		}
	}
	return nil, segment.Gap{}, false
}

func (l *Log) repairGap(s *segment.Segment, gap segment.Gap, fetch func(int64) ([]byte, error)) error {
	l.writeMu.Lock()
	err := l.seal(s)
	l.writeMu.Unlock()
	if err != nil {
		return err
	}
	minEpoch, maxEpoch, err := l.epochsAround(s, gap)
	if err != nil {
		return err
	}
	patch := s.Patch(gap, minEpoch, maxEpoch)
	defer l.discard(patch)
	for !patch.Done() {
		var batches []byte
		if from, needed := patch.Needs(); needed {
			if batches, err = fetch(from); err != nil {
				return err
			}
			if err := l.raiseFormatFor(validHeaders(batches)...); err != nil {
				return err
			}
		}
		if err := l.whileHolding(s, func() error { return l.step(patch, batches) }); err != nil {
			return err
		}
	}
	return l.whileHolding(s, func() error { return l.install(s, patch) })
}

// validHeaders returns the batch headers in data, up to the first that fails its checks.
func validHeaders(data []byte) (headers []frame.Frame) {
	for b := range Batches(data) {
		header, err := frame.ParseHeader(b)
		if err != nil {
			break
		}
		headers = append(headers, header)
	}
	return headers
}

// epochsAround returns the epochs of the intact batches on either side of a gap of s.
func (l *Log) epochsAround(s *segment.Segment, gap segment.Gap) (before, after int32, err error) {
	v := l.view()
	damage, found := v.damageAt(gap.Base)
	if !found || !v.holds(s) {
		return 0, 0, errSuperseded
	}
	before = max(gap.SoFar.Epoch, lastEpoch(v.segments[:v.locate(s.Base())]))
	next, _, err := l.Read(nil, Query{From: damage.To, To: v.end.offset, Window: AllTime})
	if len(next) > 0 {
		return before, Batch(next).LeaderEpoch(), nil
	}
	if !l.view().holds(s) {
		return 0, 0, errSuperseded
	}
	if _, damaged := errors.AsType[*CorruptError](err); damaged {
		err = nil
	}
	return before, v.end.epoch, err
}

// whileHolding calls do under adminMu, provided that s is still part of the log.
func (l *Log) whileHolding(s *segment.Segment, do func() error) error {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	if !l.view().holds(s) {
		return errSuperseded
	}
	return do()
}

func (l *Log) step(patch *segment.Patch, batches []byte) error {
	size := max(int64(len(batches)), segment.CopyBytes)
	if !l.reserve.Claim(size) {
		return ErrFull
	}
	defer l.reserve.Release(size)
	return patch.Step(batches)
}

// install puts a complete patch in the place of s. It needs adminMu.
func (l *Log) install(s *segment.Segment, patch *segment.Patch) error {
	repaired, err := patch.Result()
	if err != nil {
		return err
	}
	l.readMu.Lock()
	if err = patch.Install(repaired); err == nil {
		l.replace(s, repaired)
	}
	l.readMu.Unlock()
	if err != nil {
		return err
	}
	l.rereadKeys()
	l.logger.Info("repaired a segment from another replica", "file", s.Path())
	return l.failOn(l.disk.SyncDir(l.dir))
}

func (l *Log) discard(patch *segment.Patch) {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	if !l.view().closed { // Otherwise the folder may be another log's by now.
		_ = patch.Discard() // The next Open removes it at the latest.
	}
}
