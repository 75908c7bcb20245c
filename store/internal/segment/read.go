package segment

import (
	"errors"
	"math"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
)

// ErrGap means that a read has arrived at known damage.
var ErrGap = errors.New("the offset is in a gap")

// maxSkippedBytes bounds the index entries and batches that one read may look at in vain.
const maxSkippedBytes = 8 << 20

// Cursor is a read in progress, which may pass through several segments.
type Cursor struct {
	Offset, To     int64 // the offsets still to go
	Since, Until   int64 // the timestamps wanted
	Bytes, Records int64 // how much more is wanted; both start above 0
	Room           int64 // how much more the buffer may take
	Need           int64 // the room that the next step lacked; 0 if it did not
	skippedBytes   int64
}

// Done reports whether the read is over.
func (c *Cursor) Done() bool {
	return c.Offset >= c.To || c.Bytes <= 0 || c.Records <= 0 || c.Need > 0 || c.skippedBytes >= maxSkippedBytes
}

func (c *Cursor) advance(offset int64) { c.Offset = max(c.Offset, min(offset, c.To)) }

func (c *Cursor) wants(e index.Entry) bool {
	return e.Flags&index.Gap == 0 && e.Times.Overlaps(c.Since, c.Until)
}

// Read appends verified batches to dst and advances c past them, until c is done or the segment
// ends. With an error too, the result and c stand for what was read before it.
func (s *Segment) Read(dst []byte, c *Cursor) ([]byte, error) {
	if last := s.index.Last(); len(s.gaps) == 0 && !last.SoFar.Times.Overlaps(c.Since, c.Until) {
		c.advance(last.Next)
		return dst, nil
	}
	r := s.index.Reader()
	defer r.Close()
	i, err := s.seek(r, c)
	for err == nil && i < r.Len() && !c.Done() {
		dst, i, err = s.step(dst, r, i, c)
	}
	return dst, err
}

// seek returns the first entry that c may want.
func (s *Segment) seek(r *index.Reader, c *Cursor) (int, error) {
	i, _, err := find(r, c.Offset)
	if err != nil || c.Since == math.MinInt64 || len(s.gaps) > 0 {
		return i, err
	}
	return r.Search(i, r.Len(), func(e index.Entry) bool { return e.SoFar.Times.Max >= c.Since })
}

// step deals with entry i, and with as many after it as one read should cover.
func (s *Segment) step(dst []byte, r *index.Reader, i int, c *Cursor) (_ []byte, next int, err error) {
	first, err := r.At(i)
	if err != nil {
		return dst, i, err
	}
	if c.advance(first.Base); c.Done() {
		return dst, i, nil
	}
	if first.Flags&index.Gap != 0 && first.Next > first.Base {
		return dst, i, ErrGap
	}
	if !c.wants(first) {
		c.advance(first.Next)
		c.skippedBytes += index.EntryBytes
		return dst, i + 1, nil
	}
	run := first
	for i++; i < r.Len() && !c.coveredBy(run); i++ {
		e, err := r.At(i)
		if err != nil || !c.wants(e) || e.Position != run.End {
			break // The next step deals with it.
		}
		run.Next, run.End = e.Next, e.End
	}
	dst, err = s.readRun(dst, run, c)
	return dst, i, err
}

// coveredBy reports whether run is enough to finish the read, if all its batches are wanted.
func (c *Cursor) coveredBy(run index.Entry) bool {
	size := run.End - run.Position
	if c.Offset > run.Base && run.Flags&index.Several != 0 {
		size -= index.StretchBytes // At most this much precedes the first batch wanted.
	}
	return run.Next >= c.To || run.Next-c.Offset >= c.Records || size >= c.Bytes
}

// readRun reads the bytes of run straight into dst, and closes up over batches that c does not want.
func (s *Segment) readRun(dst []byte, run index.Entry, c *Cursor) ([]byte, error) {
	size := int(run.End - run.Position)
	if int64(size) > c.Room {
		c.Need = int64(size)
		return dst, nil
	}
	dst = slices.Grow(dst, size)
	data := dst[len(dst) : len(dst)+size]
	if err := s.folder.disk.ReadAt(s.path, data, run.Position); err != nil {
		return dst, index.AsMismatch(err)
	}
	offset := run.Base
	for len(data) > 0 && !c.Done() {
		f, err := frame.Parse(data)
		if err != nil || f.Base() != offset || f.Next() > run.Next {
			return dst, index.ErrMismatch
		}
		data, offset = data[len(f):], f.Next()
		if c.take(f) {
			dst = append(dst, f...) // Moves nothing unless a batch was left out.
		}
	}
	if len(data) == 0 && offset != run.Next {
		return dst, index.ErrMismatch
	}
	return dst, nil
}

// take advances c past the batch and reports whether it belongs in the result.
func (c *Cursor) take(f frame.Frame) bool {
	lo, hi := f.Times()
	wanted := f.Next() > c.Offset && index.Times{Min: lo, Max: hi}.Overlaps(c.Since, c.Until)
	if wanted {
		c.Bytes -= int64(len(f))
		c.Room -= int64(len(f))
		c.Records -= f.Next() - c.Offset
	} else {
		c.skippedBytes += int64(len(f))
	}
	c.advance(f.Next())
	return wanted
}

// find returns the entry that holds offset and its number, which is r.Len() if there is none.
func find(r *index.Reader, offset int64) (i int, e index.Entry, err error) {
	if i, err = r.Find(offset); err != nil || i == r.Len() {
		return i, e, err
	}
	if e, err = r.At(i); err == nil && (offset < e.Base || offset >= e.Next) {
		err = index.ErrMismatch
	}
	return i, e, err
}
