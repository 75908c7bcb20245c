package history

import (
	"cmp"
	"slices"
	"time"
)

// offsetAtTime records that an offset had been reached by a certain time. source is the
// call that is the evidence for it.
type offsetAtTime struct {
	at     time.Duration
	offset int64
	source Call
}

// highestOffsetTimeline answers what the highest offset reached was at any given time.
type highestOffsetTimeline struct {
	marks []offsetAtTime // increasing in both time and offset; the first has offset 0
}

func newHighestOffsetTimeline(marks []offsetAtTime) *highestOffsetTimeline {
	slices.SortFunc(marks, func(a, b offsetAtTime) int { return cmp.Compare(a.at, b.at) })
	t := &highestOffsetTimeline{marks: []offsetAtTime{{}}}
	for _, m := range marks {
		if m.offset > t.highest().offset {
			t.marks = append(t.marks, m)
		}
	}
	return t
}

func (t *highestOffsetTimeline) highest() offsetAtTime { return t.marks[len(t.marks)-1] }

// highestBefore returns the mark with the highest offset among those earlier than at.
func (t *highestOffsetTimeline) highestBefore(at time.Duration) offsetAtTime {
	i, _ := slices.BinarySearchFunc(t.marks, at, func(m offsetAtTime, at time.Duration) int { return cmp.Compare(m.at, at) })
	return t.marks[max(i-1, 0)]
}

// committedEndTimeline builds the timeline of the committed end offset from all replies
// that imply one: acknowledged writes, fetched records and reported end offsets.
func (p *partitionChecker) committedEndTimeline() *highestOffsetTimeline {
	var marks []offsetAtTime
	for _, w := range p.written {
		marks = append(marks, offsetAtTime{w.Done, w.Offset + int64(len(w.Values)), w.Call})
	}
	for _, read := range slices.Concat(p.reads, p.deliveries) {
		if n := len(read.Records); n > 0 {
			marks = append(marks, offsetAtTime{read.Done, read.Records[n-1].Offset + 1, read.Call})
		}
	}
	for _, end := range p.ends {
		marks = append(marks, offsetAtTime{end.Done, end.Offset, end.Call})
	}
	return newHighestOffsetTimeline(marks)
}

// checkEndOffsetsNeverGoBack checks that every end offset that a broker reported is at least as
// high as the offsets that clients knew to be committed when the request was sent.
func (p *partitionChecker) checkEndOffsetsNeverGoBack() {
	for _, end := range p.ends {
		if known := p.committed.highestBefore(end.Sent); end.Offset < known.offset {
			p.addAnomaly(EndWentBack, "the end is %d for %s, after %d for %s", end.Offset, end.Call, known.offset, known.source)
		}
	}
}

func (p *partitionChecker) checkFetchOffsets() {
	for _, read := range p.reads {
		p.checkConsecutiveOffsets(ReaderSkip, read, read.From)
	}
}

func (p *partitionChecker) checkConsecutiveOffsets(kind AnomalyKind, read Read, from int64) {
	for i, record := range read.Records {
		if due := from + int64(i); record.Offset != due {
			p.addAnomaly(kind, "%s got offset %d where %d was due", read.Call, record.Offset, due)
			return
		}
	}
}

// checkGroupNeverSkipsOrRewinds checks the first offset of each delivery to the group. That offset
// must not be above the highest commit that any member had attempted, which would
// skip records. It must not be below a commit that had been confirmed, which would
// repeat records.
func (p *partitionChecker) checkGroupNeverSkipsOrRewinds() {
	var tried, confirmed []offsetAtTime
	for _, c := range p.commits {
		tried = append(tried, offsetAtTime{c.Sent, c.Next, c.Call})
		if c.Confirmed {
			confirmed = append(confirmed, offsetAtTime{c.Done, c.Next, c.Call})
		}
	}
	ceiling, floor := newHighestOffsetTimeline(tried), newHighestOffsetTimeline(confirmed)
	for _, d := range p.deliveries {
		first := d.Records[0].Offset
		if most := ceiling.highestBefore(d.Done); first > most.offset {
			p.addAnomaly(GroupSkip, "%s began at offset %d, with only %d acknowledged", d.Call, first, most.offset)
		}
		if least := floor.highestBefore(d.Sent); first < least.offset {
			p.addAnomaly(GroupRewind, "%s began at offset %d, after %s had committed %d", d.Call, first, least.source, least.offset)
		}
		p.checkConsecutiveOffsets(GroupSkip, d, first)
	}
}
