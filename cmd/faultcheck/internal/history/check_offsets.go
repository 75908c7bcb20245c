package history

import (
	"cmp"
	"slices"
	"time"
)

// mark records that an offset had been reached by a certain time. source is the
// call that is the evidence for it.
type mark struct {
	at     time.Duration
	offset int64
	source Call
}

// offsetTimeline answers what the highest offset reached was at any given time.
type offsetTimeline struct {
	marks []mark // increasing in both time and offset; the first has offset 0
}

func newOffsetTimeline(marks []mark) *offsetTimeline {
	slices.SortFunc(marks, func(a, b mark) int { return cmp.Compare(a.at, b.at) })
	t := &offsetTimeline{marks: []mark{{}}}
	for _, m := range marks {
		if m.offset > t.highest().offset {
			t.marks = append(t.marks, m)
		}
	}
	return t
}

func (t *offsetTimeline) highest() mark { return t.marks[len(t.marks)-1] }

// before returns the mark with the highest offset among those earlier than at.
func (t *offsetTimeline) before(at time.Duration) mark {
	i, _ := slices.BinarySearchFunc(t.marks, at, func(m mark, at time.Duration) int { return cmp.Compare(m.at, at) })
	return t.marks[max(i-1, 0)]
}

// impliedEnds builds the timeline of the committed end offset from all replies
// that imply one: acknowledged writes, fetched records and reported end offsets.
func (p *partition) impliedEnds() *offsetTimeline {
	var marks []mark
	for _, w := range p.written {
		marks = append(marks, mark{w.Done, w.Offset + int64(len(w.Values)), w.Call})
	}
	for _, read := range slices.Concat(p.reads, p.deliveries) {
		if n := len(read.Records); n > 0 {
			marks = append(marks, mark{read.Done, read.Records[n-1].Offset + 1, read.Call})
		}
	}
	for _, end := range p.ends {
		marks = append(marks, mark{end.Done, end.Offset, end.Call})
	}
	return newOffsetTimeline(marks)
}

// checkEnds checks that every end offset that a broker reported is at least as
// high as the offsets that clients knew to be committed when the request was sent.
func (p *partition) checkEnds() {
	for _, end := range p.ends {
		if known := p.committed.before(end.Sent); end.Offset < known.offset {
			p.report(EndWentBack, "the end is %d for %s, after %d for %s", end.Offset, end.Call, known.offset, known.source)
		}
	}
}

func (p *partition) checkReaders() {
	for _, read := range p.reads {
		p.checkConsecutive(ReaderSkip, read, read.From)
	}
}

func (p *partition) checkConsecutive(kind Kind, read Read, from int64) {
	for i, record := range read.Records {
		if due := from + int64(i); record.Offset != due {
			p.report(kind, "%s got offset %d where %d was due", read.Call, record.Offset, due)
			return
		}
	}
}

// checkGroup checks the first offset of each delivery to the group. That offset
// must not be above the highest commit that any member had attempted, which would
// skip records. It must not be below a commit that had been confirmed, which would
// repeat records.
func (p *partition) checkGroup() {
	var tried, confirmed []mark
	for _, c := range p.commits {
		tried = append(tried, mark{c.Sent, c.Next, c.Call})
		if c.Confirmed {
			confirmed = append(confirmed, mark{c.Done, c.Next, c.Call})
		}
	}
	ceiling, floor := newOffsetTimeline(tried), newOffsetTimeline(confirmed)
	for _, d := range p.deliveries {
		first := d.Records[0].Offset
		if most := ceiling.before(d.Done); first > most.offset {
			p.report(GroupSkip, "%s began at offset %d, with only %d acknowledged", d.Call, first, most.offset)
		}
		if least := floor.before(d.Sent); first < least.offset {
			p.report(GroupRewind, "%s began at offset %d, after %s had committed %d", d.Call, first, least.source, least.offset)
		}
		p.checkConsecutive(GroupSkip, d, first)
	}
}
