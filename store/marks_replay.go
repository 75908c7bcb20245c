package store

import (
	"errors"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/sources"
)

// replayCostOf estimates, in bytes, the work of reading a batch again to apply it to the marks. A small
// batch costs more than its size, because it is read together with its neighbours.
func replayCostOf(f frame.Frame) int64 { return int64(len(f)) + 4<<10 }

// marksAt returns the marks that the batches below offset have left, and what it cost to replay the
// batches since the nearest snapshot. The caller must hold adminMu.
func (l *Log) marksAt(offset int64) (_ *sources.Table, cost int64, err error) {
	if err := l.snapshot().checkReadable(offset); err != nil {
		return nil, 0, err
	}
	table, err := l.readNearestSnapshot(offset)
	if err != nil {
		return nil, 0, err
	}
	err = withRescans(l.rescanLocked, func() (*segment.Segment, error) { return l.replayMarks(table, offset, &cost) })
	return table, cost, err
}

// readNearestSnapshot returns the newest usable snapshot that is not past offset. If the log has none
// and its base snapshot is lost, the result is an empty table that is incomplete. The caller must hold
// adminMu.
func (l *Log) readNearestSnapshot(offset int64) (*sources.Table, error) {
	damaged, _ := l.Faults()
	for _, at := range slices.Backward(l.markSnapshots) {
		if at > offset {
			continue
		}
		// An incomplete snapshot is of no use once the damage that caused it has been repaired.
		switch table, err := l.readSnapshot(at, snapshotSuffix); {
		case err == nil && (damaged || !table.Incomplete):
			return table, nil
		case err != nil && !errors.Is(err, sources.ErrSnapshot):
			return nil, err
		}
	}
	return l.readBaseSnapshot()
}

// replayMarks applies the batches from table.Offset up to the offset to, and adds their cost to *cost.
// On an error it returns the segment that caused it, and can be called again with the same table. The
// caller must hold adminMu.
func (l *Log) replayMarks(table *sources.Table, to int64, cost *int64) (*segment.Segment, error) {
	v := l.snapshot()
	if l.usesSources() && slices.ContainsFunc(v.damage, func(d CorruptError) bool { return max(d.From, table.Offset) < min(d.To, to) }) {
		table.Incomplete = true
	}
	for _, s := range v.segments[v.segmentIndexOf(table.Offset) : v.segmentIndexOf(to)+1] {
		err := s.VisitBatchesWithSources(table.Offset, to, func(f frame.Frame) {
			*cost += replayCostOf(f)
			if f.NextOffset() > to {
				f = CutBatches(f, 0, to)
			}
			if f.HasSources() {
				table.Apply(f)
			}
		})
		if err != nil {
			return s, err
		}
	}
	table.Offset = to
	return nil, nil
}

// loadMarks sets l.marks.table, unless that is set already. It blocks writes only while it reads what
// was written during its first pass. The caller must hold adminMu.
func (l *Log) loadMarks() error {
	l.mu.Lock()
	loaded, end := l.marks.table != nil, l.synced.offset
	l.mu.Unlock()
	if loaded {
		return nil
	}
	table, cost, err := l.marksAt(end)
	if err != nil {
		return err
	}
	return withRescans(l.rescanLocked, func() (*segment.Segment, error) {
		l.writeMu.Lock() // With writeMu held no flush is running, so every batch is either synced or in l.waiting.
		defer l.writeMu.Unlock()
		if s, err := l.replayMarks(table, l.snapshot().end.offset, &cost); err != nil {
			return s, err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.marks.table, l.marks.replayCost = table, cost
		for _, f := range l.waiting.batchesOrNone() {
			if f.HasSources() {
				l.marks.add(f)
			}
		}
		return nil, nil
	})
}
