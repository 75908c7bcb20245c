package segment

import (
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
)

// batchHeadersIn returns the verified headers of the batches in the chunk e. It does not read the
// bodies of large batches.
func (s *Segment) batchHeadersIn(e index.Entry) ([]frame.Frame, error) {
	if e.Flags&index.Gap != 0 {
		return nil, nil
	}
	size := int64(frame.HeaderBytes)
	if e.Flags&index.MultipleBatches != 0 {
		size = min(size+index.ChunkBytes, e.End-e.Position)
	}
	data := make([]byte, size)
	if err := s.readAt(data, e.Position); err != nil {
		return nil, index.AsMismatch(err)
	}
	var headers []frame.Frame
	offset, position := e.Base, e.Position
	for offset < e.Next {
		f, err := frame.ParseHeader(data)
		if err != nil || f.BaseOffset() != offset {
			return nil, index.ErrMismatch
		}
		headers = append(headers, f)
		data, offset, position = data[min(f.Size(), len(data)):], f.NextOffset(), position+int64(f.Size())
	}
	if offset != e.Next || position != e.End || headers[len(headers)-1].Epoch() != e.Cumulative.Epoch {
		return nil, index.ErrMismatch
	}
	return headers, nil
}

// HeaderAt returns the verified header of the batch that covers offset, or nil if no intact batch does.
func (s *Segment) HeaderAt(offset int64) (frame.Frame, error) {
	r := s.index.Reader()
	defer r.Close()
	i, e, err := findIndexEntry(r, offset)
	if err != nil || i == r.Len() {
		return nil, err
	}
	headers, err := s.batchHeadersIn(e)
	if i := slices.IndexFunc(headers, func(f frame.Frame) bool { return f.NextOffset() > offset }); i >= 0 {
		return headers[i], nil
	}
	return nil, err
}

// Prefix returns a segment that has only the batches and gaps that end at or before offset. The files
// are unchanged until Trim is called on the result.
func (s *Segment) Prefix(offset int64) (*Segment, error) {
	r := s.index.Reader()
	defer r.Close()
	i, e, err := findIndexEntry(r, offset)
	if err != nil || i == r.Len() {
		return s, err
	}
	headers, err := s.batchHeadersIn(e)
	if err != nil {
		return nil, err
	}
	x, err := s.index.Prefix(i)
	if err != nil {
		return nil, err
	}
	x.Add(slices.DeleteFunc(headers, func(f frame.Frame) bool { return f.NextOffset() > offset })...)
	p := s.withIndex(x)
	p.gaps = slices.DeleteFunc(slices.Clone(s.gaps), func(g Gap) bool { return g.Next > offset })
	return p, nil
}

// EpochEnd returns the segment's largest leader epoch that is not above epoch, and the base offset of
// the first batch with a higher epoch. The segment must contain a batch with a higher epoch.
func (s *Segment) EpochEnd(epoch int32) (found int32, end int64, err error) {
	r := s.index.Reader()
	defer r.Close()
	i, err := r.Search(0, r.Len(), func(e index.Entry) bool { return e.Cumulative.Epoch > epoch })
	if err != nil {
		return 0, 0, err
	}
	found = index.NoEpoch
	if i > 0 {
		before, err := r.At(i - 1)
		if err != nil {
			return 0, 0, err
		}
		found = before.Cumulative.Epoch
	}
	e, err := r.At(i)
	if err != nil {
		return 0, 0, err
	}
	headers, err := s.batchHeadersIn(e)
	if err != nil {
		return 0, 0, err
	}
	for _, f := range headers {
		if f.Epoch() > epoch {
			return found, f.BaseOffset(), nil
		}
		found = f.Epoch()
	}
	return 0, 0, index.ErrMismatch
}

// VisitKeyedBatches calls visit, newest first, with the header of each batch that has the given
// kind of key, until visit returns false. It stops at the first chunk that was appended entirely
// before since, and does not read chunks that have no such key.
func (s *Segment) VisitKeyedBatches(kind index.ChunkFlags, since int64, visit func(frame.Frame) bool) error {
	r := s.index.Reader()
	defer r.Close()
	for i := r.Len() - 1; i >= 0; i-- {
		e, err := r.At(i)
		if err != nil || e.Cumulative.Flags&kind == 0 || e.Cumulative.LastAppend < since {
			return err
		}
		if e.Flags&kind == 0 {
			continue
		}
		headers, err := s.batchHeadersIn(e)
		if err != nil {
			return err
		}
		for _, f := range slices.Backward(headers) {
			if index.KeyFlag(f) == kind && !visit(f) {
				return nil
			}
		}
	}
	return nil
}
