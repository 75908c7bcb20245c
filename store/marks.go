package store

import (
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/sources"
)

// A log's marks are derived from two things: its base snapshot, which holds the marks as of the log's
// start, and its batches that have sources. Later snapshots only save time, and may be lost.

// MaxSources is the most sources for which a log keeps a mark.
const MaxSources = 10_000

// Mark is the highest sequence that a log has stored for a source. It expires 30 days after the log
// last stored a record from that source.
type Mark = sources.Mark

// marksState is what a log keeps in memory about its marks. It is the zero value in a log that has
// never held a batch with sources.
type marksState struct {
	used bool // used is true once the log has held a batch with sources or a base snapshot.
	base baseSnapshot
	// table holds the marks after all queued batches. It is nil until it is needed, and again after a
	// truncation or a failed write.
	table *sources.Table
	// replayCost estimates the work of applying the batches since the newest snapshot. See replayCostOf.
	replayCost int64
}

// baseSnapshot describes the file with the marks as of the log's start.
type baseSnapshot struct {
	required bool   // required is true if the log must have the file. Otherwise it has no marks at its start.
	lost     bool   // lost is true if the file is missing or damaged, or was derived from a damaged log.
	digest   uint64 // digest is the MarksDigest of the marks, unless they are lost.
}

func (m *marksState) checkpointed() checkpoint.Marks {
	return checkpoint.Marks{Used: m.used, HasBase: m.base.required}
}

// add takes note of a batch with sources that has just been queued.
func (m *marksState) add(f frame.Frame) {
	m.used = true
	m.replayCost += replayCostOf(f)
	if m.table != nil {
		m.table.Apply(f)
	}
}

// unloadIfIncomplete must be called whenever damage may have gone, so that the marks are derived again.
func (m *marksState) unloadIfIncomplete() {
	if m.table != nil && m.table.Incomplete {
		m.table = nil
	}
}

// Marks returns the marks of the log's sources, sorted by name. They include batches that are not
// committed yet, and are final once the offsets below dependsOn are. It returns ErrMarksLost if damage
// hides some of them, unless allowLost is set.
func (l *Log) Marks(allowLost bool) (marks []Mark, dependsOn int64, err error) {
	if !l.usesSources() {
		return nil, 0, nil
	}
	if err := l.lockWithTablesLoaded(nil, true); err != nil {
		return nil, 0, err
	}
	table := l.marks.table
	marks, dependsOn, lost := table.Marks(max(l.now().UnixMilli(), l.lastAppend)), table.Offset, table.Incomplete
	pending := l.pendingWriteFor(dependsOn)
	l.mu.Unlock()
	if lost && !allowLost {
		return nil, 0, ErrMarksLost
	}
	sources.SortByName(marks)
	return marks, dependsOn, l.flushOrAwaitSync(pending, dependsOn)
}

func (l *Log) usesSources() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.marks.used
}

// ExportMarks returns a snapshot of the marks that the batches below offset have left, for another
// replica's ResetWithMarks or RepairMarks. The snapshot is nil if there are none. complete is false if
// damage hides some of the marks, and the snapshot then holds the others. The error is ErrOutOfRange if
// offset is below Start or past End.
func (l *Log) ExportMarks(offset int64) (snapshot []byte, complete bool, err error) {
	if !l.usesSources() {
		return nil, true, l.snapshot().checkReadable(offset)
	}
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	table, _, err := l.marksAt(offset)
	if err != nil {
		return nil, false, err
	}
	return exportedForm(table), !table.Incomplete, nil
}

// exportedForm returns a table as ExportMarks does.
func exportedForm(table *sources.Table) []byte {
	s := table.Snapshot()
	if s.Incomplete = false; len(s.Marks) == 0 {
		return nil
	}
	return s.Encode()
}

// importMarks is the reverse of exportedForm. It returns the marks as a table at the given offset.
func importMarks(snapshot []byte, offset int64) (*sources.Table, error) {
	table := new(sources.Table)
	if len(snapshot) > 0 {
		var err error
		if table, err = sources.Decode(snapshot); err != nil {
			return nil, err
		}
	}
	table.Offset = offset
	return table, nil
}

// MarksDigest returns a hash of a result of ExportMarks. It is 0 if there are no marks.
func MarksDigest(snapshot []byte) uint64 {
	if len(snapshot) == 0 {
		return 0
	}
	return xxhash.Sum64(snapshot)
}

// BaseMarks describes the marks as of the log's start, without any I/O. If lost is true, the log counts
// as damaged until RepairMarks or a reset replaces them. Otherwise digest is their MarksDigest.
func (l *Log) BaseMarks() (digest uint64, lost bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.marks.base.digest, l.marks.base.lost
}

// RepairMarks durably replaces the marks as of the log's start with the result of ExportMarks(offset)
// on a log with the same records. offset may be past Start, because the other log may begin later than
// this one, but the records below it must be committed. The error is ErrOutOfRange if it is outside
// this log.
func (l *Log) RepairMarks(offset int64, snapshot []byte) error {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	v := l.snapshot()
	if err := v.checkReadable(offset); err != nil {
		return err
	}
	// The batches between the start and offset are applied to these marks a second time, which does no
	// harm. See sources.Table.Apply.
	table, err := importMarks(snapshot, v.start())
	if err != nil {
		return fmt.Errorf("repair the marks: %w", err)
	}
	base, err := l.writeBaseSnapshot(table)
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.marks.used, l.marks.base, l.marks.table = true, base, nil
	l.mu.Unlock()
	return l.saveCheckpoint(ifChanged)
}
