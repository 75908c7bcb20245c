package segment

import (
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
)

// ErrGap means that a read has reached offsets that are known to be damaged.
var ErrGap = errors.New("the offset is in a gap")

// maxSkippedBytes limits the bytes of index entries and batches that one read may scan without a match.
const maxSkippedBytes = 8 << 20

// Cursor holds the progress and the remaining limits of one read, which may span several segments.
type Cursor struct {
	Offset, To     int64 // The offsets [Offset, To) remain to be read.
	Since, Until   int64 // Only batches that overlap the timestamps [Since, Until) are returned.
	Bytes, Records int64 // The read ends when either drops to 0 or below. Both start above 0.
	RoomBytes      int64 // RoomBytes is the hard limit on the bytes still to be added to the buffer.
	NeedBytes      int64 // NeedBytes is the size of the next file read or decompressed batch if it exceeded RoomBytes, or 0.
	skippedBytes   int64
}

// Done reports whether the read is over.
func (c *Cursor) Done() bool {
	return c.Offset >= c.To || c.Bytes <= 0 || c.Records <= 0 || c.NeedBytes > 0 || c.skippedBytes >= maxSkippedBytes
}

func (c *Cursor) advance(offset int64) { c.Offset = max(c.Offset, min(offset, c.To)) }

func (c *Cursor) wantsChunk(e index.Entry) bool {
	return e.Flags&index.Gap == 0 && e.Times.Overlaps(c.Since, c.Until)
}

// Read appends verified batches to dst and advances c past them, until c is done or the segment ends.
// If it returns an error, the result and c still reflect the batches that were read before the error.
func (s *Segment) Read(dst []byte, c *Cursor) ([]byte, error) {
	if last := s.index.Last(); len(s.gaps) == 0 && !last.Cumulative.Times.Overlaps(c.Since, c.Until) {
		c.advance(last.Next)
		return dst, nil
	}
	r := s.index.Reader()
	defer r.Close()
	i, err := s.seek(r, c)
	for err == nil && i < r.Len() && !c.Done() {
		dst, i, err = s.readChunks(dst, r, i, c)
	}
	return dst, err
}

// seek returns the number of the first index entry that may match c's offsets and timestamps.
func (s *Segment) seek(r *index.Reader, c *Cursor) (int, error) {
	i, _, err := findIndexEntry(r, c.Offset)
	if err != nil || c.Since == math.MinInt64 || len(s.gaps) > 0 {
		return i, err
	}
	return r.Search(i, r.Len(), func(e index.Entry) bool { return e.Cumulative.Times.Max >= c.Since })
}

// readChunks skips the chunk of index entry i if c does not want it. Otherwise it reads that chunk,
// together with as many following ones as c needs, in one file read. It returns the number of the next
// entry.
func (s *Segment) readChunks(dst []byte, r *index.Reader, i int, c *Cursor) (_ []byte, next int, err error) {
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
	if !c.wantsChunk(first) {
		c.advance(first.Next)
		c.skippedBytes += index.EntryBytes
		return dst, i + 1, nil
	}
	run := first
	// The size of a compressed chunk does not tell how much it adds to the result, so it is read alone.
	for i++; i < r.Len() && first.Flags&index.Compressed == 0 && !c.limitReachedBy(run); i++ {
		e, err := r.At(i)
		if err != nil || !c.wantsChunk(e) || e.Position != run.End || e.Flags&index.Compressed != 0 {
			break // The next call handles this entry, and reports the error if there was one.
		}
		run.Next, run.End = e.Next, e.End
	}
	dst, err = s.readAndVerifyChunks(dst, run, c)
	return dst, i, err
}

// limitReachedBy reports whether the consecutive batches that run describes are enough to reach the
// read's limit on bytes, records or offsets, assuming that all of them match.
func (c *Cursor) limitReachedBy(run index.Entry) bool {
	size := run.End - run.Position
	if c.Offset > run.Base && run.Flags&index.MultipleBatches != 0 {
		size -= index.ChunkBytes // Up to this many bytes may come before the batch that holds c.Offset.
	}
	return run.Next >= c.To || run.Next-c.Offset >= c.Records || size >= c.Bytes
}

// compressedChunks holds the buffers into which compressed chunks are read.
var compressedChunks = sync.Pool{New: func() any { return new([]byte) }}

// readAndVerifyChunks reads the bytes of run, verifies the batches, and appends those that c wants to dst,
// without compression. Unless run is compressed, it reads directly into dst.
func (s *Segment) readAndVerifyChunks(dst []byte, run index.Entry, c *Cursor) ([]byte, error) {
	size := int(run.End - run.Position)
	var data []byte
	switch {
	case run.Flags&index.Compressed != 0:
		buffer := compressedChunks.Get().(*[]byte)
		if size <= CopyBytes {
			defer compressedChunks.Put(buffer)
		}
		*buffer = slices.Grow((*buffer)[:0], size)
		data = (*buffer)[:size]
	case int64(size) > c.RoomBytes:
		c.NeedBytes = int64(size)
		return dst, nil
	default:
		dst = slices.Grow(dst, size)
		data = dst[len(dst) : len(dst)+size]
	}
	if err := s.readAt(data, run.Position); err != nil {
		return dst, index.AsMismatch(err)
	}
	offset := run.Base
	for len(data) > 0 && !c.Done() {
		f, err := frame.Parse(data)
		if err != nil || f.BaseOffset() != offset || f.NextOffset() > run.Next || f.IsCompressed() && run.Flags&index.Compressed == 0 {
			return dst, index.ErrMismatch
		}
		data, offset = data[len(f):], f.NextOffset()
		switch {
		case !c.wantsBatch(f):
			c.skippedBytes += int64(len(f))
			c.advance(offset)
		case int64(f.PlainSize()) > c.RoomBytes:
			c.NeedBytes = int64(f.PlainSize())
			return dst, nil
		case f.IsCompressed():
			if dst, err = s.folder.codec.Decompress(dst, f); err != nil {
				return dst, index.ErrMismatch
			}
			c.take(f)
		default:
			c.take(f)
			dst = append(dst, f...) // If it was read into dst, f is in place unless an earlier batch was skipped.
		}
	}
	if len(data) == 0 && offset != run.Next {
		return dst, index.ErrMismatch
	}
	return dst, nil
}

func (c *Cursor) wantsBatch(f frame.Frame) bool {
	lo, hi := f.TimestampRange()
	return f.NextOffset() > c.Offset && index.TimeRange{Min: lo, Max: hi}.Overlaps(c.Since, c.Until)
}

// take advances c past a batch that belongs in the result.
func (c *Cursor) take(f frame.Frame) {
	c.Bytes -= int64(f.PlainSize())
	c.RoomBytes -= int64(f.PlainSize())
	c.Records -= min(f.NextOffset()-c.Offset, int64(f.Count()))
	c.advance(f.NextOffset())
}

// findIndexEntry returns the entry that holds offset and its number, which is r.Len() if there is
// none.
func findIndexEntry(r *index.Reader, offset int64) (i int, e index.Entry, err error) {
	if i, err = r.Find(offset); err != nil || i == r.Len() {
		return i, e, err
	}
	if e, err = r.At(i); err == nil && (offset < e.Base || offset >= e.Next) {
		err = index.ErrMismatch
	}
	return i, e, err
}
