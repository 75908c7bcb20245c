package history

import (
	"cmp"
	"slices"
	"time"
)

// mark is an offset that had been reached at a time, and the call that shows it.
type mark struct {
	at      time.Duration
	offset  int64
	witness Call
}

// tide tells the highest offset reached by any time.
type tide struct {
	records []mark // rising in time and in offset, from offset 0
}

func newTide(marks []mark) *tide {
	slices.SortFunc(marks, func(a, b mark) int { return cmp.Compare(a.at, b.at) })
	t := &tide{records: []mark{{}}}
	for _, m := range marks {
		if m.offset > t.highest().offset {
			t.records = append(t.records, m)
		}
	}
	return t
}

func (t *tide) highest() mark { return t.records[len(t.records)-1] }

func (t *tide) before(at time.Duration) mark {
	i, _ := slices.BinarySearchFunc(t.records, at, func(m mark, at time.Duration) int { return cmp.Compare(m.at, at) })
	return t.records[max(i-1, 0)]
}

// impliedEnds gathers every reply that shows offsets to be committed.
func (p *partition) impliedEnds() *tide {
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
	return newTide(marks)
}

// checkEnds wants an end offset to cover all that any client had been told
// before it was asked for.
func (p *partition) checkEnds() {
	for _, end := range p.ends {
		if known := p.committed.before(end.Sent); end.Offset < known.offset {
			p.report(EndWentBack, "the end is %d for %s, after %d for %s", end.Offset, end.Call, known.offset, known.witness)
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

// checkGroup wants a delivery to begin no later than any member had tried to
// commit, and no earlier than a commit that had been confirmed.
func (p *partition) checkGroup() {
	var tried, confirmed []mark
	for _, c := range p.commits {
		tried = append(tried, mark{c.Sent, c.Next, c.Call})
		if c.Confirmed {
			confirmed = append(confirmed, mark{c.Done, c.Next, c.Call})
		}
	}
	ceiling, floor := newTide(tried), newTide(confirmed)
	for _, d := range p.deliveries {
		first := d.Records[0].Offset
		if most := ceiling.before(d.Done); first > most.offset {
			p.report(GroupSkip, "%s began at offset %d, with only %d acknowledged", d.Call, first, most.offset)
		}
		if least := floor.before(d.Sent); first < least.offset {
			p.report(GroupRewind, "%s began at offset %d, after %s had committed %d", d.Call, first, least.witness, least.offset)
		}
		p.checkConsecutive(GroupSkip, d, first)
	}
}
