package segment

import (
	"math"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
)

// VisitBatchesWithSources calls visit, in order, with each intact batch that has sources and overlaps
// the offsets [from, to). It does not read chunks that have no such batch. The batch is valid only during
// the call.
func (s *Segment) VisitBatchesWithSources(from, to int64, visit func(frame.Frame)) error {
	if s.Summary().Flags&index.Sources == 0 {
		return nil
	}
	r := s.index.Reader()
	defer r.Close()
	i, _, err := findIndexEntry(r, max(from, s.base))
	if err != nil {
		return err
	}
	var data []byte
	for ; i < r.Len(); i++ {
		e, err := r.At(i)
		if err != nil || e.Base >= to {
			return err
		}
		if e.Flags&index.Sources == 0 {
			continue
		}
		c := Cursor{
			Offset: from, To: to, Since: math.MinInt64, Until: math.MaxInt64,
			Bytes: math.MaxInt64, Records: math.MaxInt64, RoomBytes: math.MaxInt64,
		}
		if data, err = s.readAndVerifyChunks(data[:0], e, &c); err != nil {
			return err
		}
		for rest := frame.Frame(data); len(rest) > 0; rest = rest[rest.Size():] {
			if f := rest[:rest.Size()]; f.HasSources() {
				visit(f)
			}
		}
	}
	return nil
}
