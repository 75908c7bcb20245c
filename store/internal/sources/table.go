package sources

import (
	"maps"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// Lifetime is how long a mark lasts after the append of the batch that set it.
const Lifetime = 30 * 24 * time.Hour

// Mark is the highest sequence that a log has stored for a source.
type Mark struct {
	Source   string
	Sequence int64
	Updated  int64 // Updated is the append time of the batch that set the mark, in epoch milliseconds.
}

func (m *Mark) expiredAt(now int64) bool { return now-m.Updated >= Lifetime.Milliseconds() }

// Table holds the marks that a log's batches below Offset have left. Its contents depend only on
// those batches and never on a clock, so all replicas have the same table at the same offset. A time
// that is passed to a method only hides the marks that have expired by then.
//
// The zero value is the table of an empty log. It is not safe for concurrent use.
type Table struct {
	Offset int64
	// Incomplete is true if damage has hidden some of the batches, so marks may be missing or outdated.
	Incomplete bool

	marks map[string]*Mark
	// oldest is at or before the Updated time of every mark.
	oldest int64
}

// Apply updates the table with the log's next batch that has sources.
//
// A batch overwrites the marks of its sources, whatever they were. Applying batches that the table
// already includes therefore does no harm, once the last of them has been applied again.
func (t *Table) Apply(f frame.Frame) {
	section, err := ParseSection(f.SourceSection())
	t.Offset, t.Incomplete = f.NextOffset(), t.Incomplete || err != nil
	var latest int64
	for c := range section.ChangesOf(f) {
		if latest = max(latest, c.AppendTime); c.Forget {
			delete(t.marks, string(c.Name))
		} else {
			t.set(c.Name, c.Last, c.AppendTime)
		}
	}
	t.removeExpired(latest)
}

func (t *Table) set(name []byte, sequence, updated int64) {
	m := t.marks[string(name)]
	if m == nil {
		if t.marks == nil {
			t.marks = map[string]*Mark{}
		}
		m = &Mark{Source: string(name)}
		t.marks[m.Source] = m
	}
	m.Sequence, m.Updated, t.oldest = sequence, updated, min(t.oldest, updated)
}

func (t *Table) removeExpired(appendTime int64) {
	if appendTime-t.oldest < Lifetime.Milliseconds() {
		return
	}
	maps.DeleteFunc(t.marks, func(_ string, m *Mark) bool { return m.expiredAt(appendTime) })
	t.oldest = appendTime
	for _, m := range t.marks {
		t.oldest = min(t.oldest, m.Updated)
	}
}

// Find returns a source's mark at the time now, or -1 if it has none.
func (t *Table) Find(name []byte, now int64) int64 {
	if m := t.marks[string(name)]; m != nil && !m.expiredAt(now) {
		return m.Sequence
	}
	return -1
}

// Fits reports whether the table would hold at most limit marks at the time now, if more were added.
func (t *Table) Fits(more, limit int, now int64) bool {
	if more == 0 || len(t.marks)+more <= limit {
		return true
	}
	for _, m := range t.marks {
		if !m.expiredAt(now) {
			more++
		}
	}
	return more <= limit
}

// Marks returns the marks at the time now, in no particular order.
func (t *Table) Marks(now int64) []Mark {
	marks := make([]Mark, 0, len(t.marks))
	for _, m := range t.marks {
		if !m.expiredAt(now) {
			marks = append(marks, *m)
		}
	}
	return marks
}
