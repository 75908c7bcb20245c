package scan

import (
	"bytes"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// run is a maximal series of intact batches with consecutive offsets, in the bytes [start, end).
type run struct{ start, end int64 }

// resume finds the first intact batch after the damage at position, where offset was due.
//
// A record's value may itself be a valid batch, so the first thing that parses will not do.
// Damaged batches whose extent is certain are stepped over; failing that, the runs decide.
func (s *scanner) resume(position, offset int64) (at, base int64, ok bool) {
	for at = position; at < s.file.Size; {
		f, err := s.batchAt(at)
		if err == nil && f.Base() > offset && f.Next() <= s.limit() {
			return at, f.Base(), true
		}
		if size := s.extent(at); size > 0 {
			at += size
		} else {
			at = s.nextRun(at)
		}
	}
	return 0, 0, false
}

// extent is the length of the batch at position, if its header is valid or its trailer agrees
// with the header; otherwise 0.
func (s *scanner) extent(position int64) int64 {
	header := s.peek(position, frame.HeaderBytes)
	if len(header) < frame.HeaderBytes {
		return 0
	}
	size := int64(frame.Frame(header).Size())
	if _, err := frame.ParseHeader(header); err == nil || s.sizeBefore(position+size) == size {
		return size
	}
	return 0
}

// sizeBefore is the length that a trailer ending at position states, or 0 if that is no length.
func (s *scanner) sizeBefore(position int64) int64 {
	if position < frame.MinBytes || position > s.file.Size {
		return 0
	}
	trailer := s.peek(position-frame.TrailerBytes, frame.TrailerBytes)
	if len(trailer) < frame.TrailerBytes || frame.TrailerSize(trailer) < frame.MinBytes {
		return 0
	}
	return int64(frame.TrailerSize(trailer))
}

// nextRun is the start of the first run after position, or the file's size.
func (s *scanner) nextRun(position int64) int64 {
	if s.runs == nil {
		s.runs = s.findRuns(position)
	}
	for s.runs[0].start <= position {
		s.runs = s.runs[1:]
	}
	return s.runs[0].start
}

// findRuns lists the runs from position on, and an empty one at the file's end. It leaves out
// those inside a damaged batch, which that batch's trailer gives away by pointing back past them.
func (s *scanner) findRuns(position int64) []run {
	var runs []run
	for at := position; ; {
		r := s.runFrom(at)
		outer := r.start - s.sizeBefore(r.start)
		i, inRun := slices.BinarySearchFunc(runs, outer, compareRun)
		if outer >= position && !inRun {
			runs = runs[:i]
		}
		runs = append(runs, r)
		if r.start == s.file.Size {
			return runs
		}
		at = r.end
	}
}

func compareRun(r run, position int64) int {
	switch {
	case r.end <= position:
		return -1
	case r.start > position:
		return 1
	}
	return 0
}

// runFrom returns the first run at or after position, or an empty one at the file's end.
func (s *scanner) runFrom(position int64) run {
	for at := s.nextMagic(position); at < s.file.Size; at = s.nextMagic(at + 1) {
		r := run{at, at}
		f, err := s.batchAt(at)
		for err == nil {
			r.end += int64(len(f))
			next := f.Next()
			if f, err = s.batchAt(r.end); err == nil && f.Base() != next {
				break
			}
		}
		if r.end > r.start {
			return r
		}
	}
	return run{s.file.Size, s.file.Size}
}

// nextMagic is the first place at or after position where a header could start, or the file's size.
func (s *scanner) nextMagic(position int64) int64 {
	const stepBytes = 4096
	for ; position < s.file.Size && s.err == nil; position += stepBytes {
		chunk := s.peek(position+frame.MagicAt, stepBytes+len(frame.Magic)-1)
		if i := bytes.Index(chunk, []byte(frame.Magic)); i >= 0 {
			return position + int64(i)
		}
	}
	return s.file.Size
}
