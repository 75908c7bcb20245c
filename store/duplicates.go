package store

import (
	"cmp"
	"fmt"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/keytable"
	"github.com/millrace-mq/millrace/store/internal/sources"
)

// withoutDuplicates compares a batch that has sources with the marks at the time now. It returns
// the batch to store and the records that it has dropped. The batch is f itself unless some record is
// a duplicate, and nil if nothing needs to be stored.
func withoutDuplicates(f frame.Frame, marks *sources.Table, now int64) (frame.Frame, RecordSet, error) {
	section, err := sources.ParseSection(f.SourceSection())
	if err != nil {
		return nil, RecordSet{}, err
	}
	known, unknown, overlaps := 0, 0, false
	for source := range section.Sources() {
		if mark := marks.Find(source.Name, now); mark < 0 {
			unknown++
		} else {
			known, overlaps = known+1, overlaps || source.First <= mark
		}
	}
	switch {
	case section.Forget && known == 0:
		return nil, RecordSet{}, nil
	case section.Forget:
		return f, RecordSet{}, nil
	case !marks.Fits(unknown, MaxSources, now):
		return nil, RecordSet{}, ErrTooManySources
	case !overlaps:
		return f, RecordSet{}, nil
	}
	origins, err := section.Origins(f.Count())
	if err != nil {
		return nil, RecordSet{}, err
	}
	duplicates := recordsWhere(len(origins), func(i int) bool { return origins[i].Sequence <= marks.Find(origins[i].Name, now) })
	if duplicates.Len() == len(origins) {
		return nil, duplicates, nil
	}
	rest, err := rebuildWithout(f, origins, duplicates)
	return rest, duplicates, err
}

// rebuildWithout returns a copy of f that lacks the dropped records. The copy keeps f's key and
// fingerprint, so that a repeat of f is recognised.
func rebuildWithout(f frame.Frame, origins []sources.Origin, dropped RecordSet) (frame.Frame, error) {
	var builder Builder
	i := -1
	for r := range Batch(f).Records() {
		if i++; i == len(origins) {
			break
		}
		switch o := origins[i]; {
		case dropped.Has(i):
		case o.Name == nil:
			builder.Add(r.asProduced())
		default:
			if err := builder.AddFromSource(r.asProduced(), o.Name, o.Sequence); err != nil {
				return nil, err
			}
		}
	}
	if builder.Count() != len(origins)-dropped.Len() {
		return nil, fmt.Errorf("the batch holds fewer than the %d records that its header states", len(origins))
	}
	rebuilt := frame.Frame(builder.Finish(""))
	rebuilt.CopyKeyFrom(f)
	return rebuilt, nil
}

// repeatsPartlyStoredBatch reports whether f has the same records as the earlier batch with its key,
// and only some of those records were stored.
func repeatsPartlyStoredBatch(f frame.Frame, first keytable.Entry) bool {
	return f.HasSources() && first.Fingerprint == f.Fingerprint() && first.Next()-first.First < int64(f.Count())
}

// droppedFromFirstCopy returns the records of f that were dropped when the fsynced batch at this
// offset was built from it. The marks cannot tell, because they have moved since. The caller must
// hold none of the log's locks.
func (l *Log) droppedFromFirstCopy(f frame.Frame, offset int64) (RecordSet, error) {
	stored, _, err := l.Read(nil, Query{From: offset, To: offset + 1, Window: AllTime})
	if err != nil || len(stored) == 0 {
		return RecordSet{}, fmt.Errorf("%w: cannot read the first copy of a repeated batch: %w", ErrUncertain, cmp.Or(err, ErrOutOfRange))
	}
	kept, err := sourceSectionOf(stored)
	if err != nil {
		return RecordSet{}, err
	}
	firstKept := map[string]int64{}
	for source := range kept.Sources() {
		firstKept[string(source.Name)] = source.First
	}
	sent, err := sourceSectionOf(f)
	if err != nil {
		return RecordSet{}, err
	}
	origins, err := sent.Origins(f.Count())
	return recordsWhere(len(origins), func(i int) bool {
		first, someKept := firstKept[string(origins[i].Name)]
		return origins[i].Name != nil && (!someKept || origins[i].Sequence < first)
	}), err
}

// sourceSectionOf returns the list of a batch's sources, which is empty if it has none.
func sourceSectionOf(f frame.Frame) (sources.Section, error) {
	if !f.HasSources() {
		return sources.Section{}, nil
	}
	return sources.ParseSection(f.SourceSection())
}
