package store

import (
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/sources"
)

var modelSources = []string{"a", "b", "c"}

// modelMarks works the marks out from every batch that the log has ever held, apart from those that
// were truncated.
func (m *machine) modelMarks() map[string]Mark {
	marks := map[string]Mark{}
	for _, b := range slices.Concat(m.dropped, m.batches) {
		set, forgotten := b.MarkChanges()
		for _, mark := range set {
			marks[mark.Source] = mark
		}
		for _, name := range forgotten {
			delete(marks, name)
		}
	}
	maps.DeleteFunc(marks, func(_ string, mark Mark) bool { return m.clock.Load()-mark.Updated >= sources.Lifetime.Milliseconds() })
	return marks
}

// checkMarks is an action of its own, so that the other actions also meet marks that are not loaded.
func (m *machine) checkMarks(t *rapid.T) {
	got, _, err := m.log.Marks(false)
	must(t, err)
	want := slices.Collect(maps.Values(m.modelMarks()))
	sources.SortByName(want)
	equal(t, "difference in marks", cmp.Diff(want, got, cmpopts.EquateEmpty()), "")
}

// addWithSource adds r to the builder, usually with a source and with a sequence near that source's mark.
// latest holds the sequences that the batch has so far.
func (m *machine) addWithSource(t *rapid.T, builder *Builder, r *Record, latest map[string]int64) {
	if rapid.IntRange(0, 3).Draw(t, "has source") == 0 {
		builder.Add(r)
		return
	}
	name := rapid.SampledFrom(modelSources).Draw(t, "source")
	if _, begun := latest[name]; !begun {
		latest[name] = max(0, m.modelMarks()[name].Sequence-1)
	}
	latest[name] += rapid.Int64Range(0, 2).Draw(t, "sequence step")
	must(t, builder.AddFromSource(r, []byte(name), latest[name]))
}

// expectedDuplicates returns the records of b that the marks must drop, and the values of the others.
func (m *machine) expectedDuplicates(t *rapid.T, b Batch) (duplicates RecordSet, kept [][]byte) {
	section, err := sourceSectionOf(frame.Frame(b))
	must(t, err)
	origins, err := section.Origins(b.Count())
	must(t, err)
	marks, values := m.modelMarks(), valuesOf(b)
	duplicates = recordsWhere(b.Count(), func(i int) bool {
		mark, known := marks[string(origins[i].Name)]
		return known && origins[i].Sequence <= mark.Sequence
	})
	for i, value := range values {
		if !duplicates.Has(i) {
			kept = append(kept, value)
		}
	}
	return duplicates, kept
}

func valuesOf(b Batch) (values [][]byte) {
	for r := range b.Records() {
		values = append(values, r.Value)
	}
	return values
}

// expectStored checks the result of appending a batch whose key is new, and adds what the log has stored
// to the model.
func (m *machine) expectStored(t *rapid.T, b Batch, got Appended) {
	duplicates, kept := m.expectedDuplicates(t, b)
	equal(t, "duplicates", got.Duplicates, duplicates)
	if len(kept) == 0 {
		equal(t, "span", got.Span, Span{})
		return
	}
	equal(t, "span", got.Span, Span{m.end(), m.end() + int64(len(kept))})
	if duplicates.Len() > 0 {
		rebuilt, _, err := m.log.Read(nil, Query{From: got.First, To: got.Next, Window: AllTime})
		must(t, err)
		equal(t, "difference in values", cmp.Diff(kept, valuesOf(rebuilt), cmpopts.EquateEmpty()), "")
		b = rebuilt
	}
	m.batches = append(m.batches, b)
}

func (m *machine) forget(t *rapid.T) {
	if !m.sources {
		t.Skip("this run has no sources")
	}
	name := rapid.SampledFrom(modelSources).Draw(t, "source")
	b, want := forgetBatch(t, name), Span{}
	if _, known := m.modelMarks()[name]; known {
		want = Span{m.end(), m.end() + 1}
	}
	span, err := m.log.Append(b, m.epoch, m.end())
	equal(t, "outcome", appendResult{span, err}, appendResult{span: want})
	if want != (Span{}) {
		m.batches = append(m.batches, b)
	}
}

// resetWithMarks empties the log, and gives it the marks that it had at its end.
func (m *machine) resetWithMarks(t *rapid.T, offset int64) {
	snapshot, complete, err := m.log.ExportMarks(m.end())
	must(t, err)
	equal(t, "complete", complete, true)
	must(t, m.log.ResetWithMarks(offset, snapshot))
	m.start, m.dropped, m.batches = offset, append(m.dropped, m.batches...), nil
}

func TestRecordSetSurvivesItsTextForm(t *testing.T) {
	set := recordsWhere(100, func(i int) bool { return i == 0 || i == 9 })
	text, err := set.MarshalText()
	must(t, err)
	var decoded RecordSet
	must(t, decoded.UnmarshalText(text))
	equal(t, "set", decoded, set)
	equal(t, "members", [4]bool{set.Has(0), set.Has(1), set.Has(9), set.Has(99)}, [4]bool{true, false, true, false})
	equal(t, "length", set.Len(), 2)
}
