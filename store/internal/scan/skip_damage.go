package scan

import (
	"bytes"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// batchRun is a longest possible sequence of intact batches with consecutive offsets. It occupies
// the bytes [start, end).
type batchRun struct{ start, end int64 }

// findNextIntact returns the position and base offset of the first intact batch after the damage at
// position. offset is the offset that was expected at position.
//
// A record's value may itself contain a valid batch, so the first bytes that parse as a batch cannot be
// trusted. A damaged batch whose length is known is skipped as a whole. Otherwise the search continues
// at the next run that findRuns accepts.
func (s *scanner) findNextIntact(position, offset int64) (at, base int64, ok bool) {
	for at = position; at < s.file.Size; {
		f, err := s.batchAt(at)
		if err == nil && f.BaseOffset() > offset && f.NextOffset() <= s.offsetLimit() {
			return at, f.BaseOffset(), true
		}
		if size := s.batchLength(at); size > 0 {
			at += size
		} else {
			at = s.nextRunStart(at)
		}
	}
	return 0, 0, false
}

// batchLength returns the length of the possibly damaged batch at position, if its header is valid or
// its trailer states the same length as the header. Otherwise it returns 0.
func (s *scanner) batchLength(position int64) int64 {
	header := s.peek(position, frame.HeaderBytes)
	if len(header) < frame.HeaderBytes {
		return 0
	}
	size := int64(frame.Frame(header).Size())
	if _, err := frame.ParseHeader(header); err == nil || s.trailerLengthAt(position+size) == size {
		return size
	}
	return 0
}

// trailerLengthAt returns the batch length in the trailer that ends at position, or 0 if those bytes
// cannot be a trailer.
func (s *scanner) trailerLengthAt(position int64) int64 {
	if position < frame.MinBytes || position > s.file.Size {
		return 0
	}
	trailer := s.peek(position-frame.TrailerBytes, frame.TrailerBytes)
	if len(trailer) < frame.TrailerBytes || frame.BatchSizeInTrailer(trailer) < frame.MinBytes {
		return 0
	}
	return int64(frame.BatchSizeInTrailer(trailer))
}

// nextRunStart returns the byte position at which the first run of intact batches after position
// starts, or the file's size if there is none.
func (s *scanner) nextRunStart(position int64) int64 {
	if s.runs == nil {
		s.runs = s.findRuns(position)
	}
	for s.runs[0].start <= position {
		s.runs = s.runs[1:]
	}
	return s.runs[0].start
}

// findRuns lists the runs of intact batches from position on, followed by an empty run at the end
// of the file. It omits runs that lie inside a damaged batch. It recognises them because that
// batch's trailer gives a length that reaches back to before them.
func (s *scanner) findRuns(position int64) []batchRun {
	var runs []batchRun
	for at := position; ; {
		r := s.runFrom(at)
		outer := r.start - s.trailerLengthAt(r.start)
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

func compareRun(r batchRun, position int64) int {
	switch {
	case r.end <= position:
		return -1
	case r.start > position:
		return 1
	}
	return 0
}

// runFrom returns the first run of intact batches at or after position, or an empty one at the
// file's end.
func (s *scanner) runFrom(position int64) batchRun {
	for at := s.nextPossibleHeader(position); at < s.file.Size; at = s.nextPossibleHeader(at + 1) {
		r := batchRun{at, at}
		f, err := s.batchAt(at)
		for err == nil {
			r.end += int64(len(f))
			next := f.NextOffset()
			if f, err = s.batchAt(r.end); err == nil && f.BaseOffset() != next {
				break
			}
		}
		if r.end > r.start {
			return r
		}
	}
	return batchRun{s.file.Size, s.file.Size}
}

// nextPossibleHeader returns the first position, at or after the given one, where the magic bytes
// indicate a possible header. It returns the file's size if there is none.
func (s *scanner) nextPossibleHeader(position int64) int64 {
	const stepBytes = 4096
	for ; position < s.file.Size && s.err == nil; position += stepBytes {
		chunk := s.peek(position+frame.MagicAt, stepBytes+len(frame.Magic)-1)
		if i := bytes.Index(chunk, []byte(frame.Magic)); i >= 0 {
			return position + int64(i)
		}
	}
	return s.file.Size
}
