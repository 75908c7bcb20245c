package segment

import (
	"sort"
	"sync"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// Extent is some bytes of a segment, and their position in it.
type Extent struct {
	Position int64
	Data     []byte
}

// End is the position after the extent's last byte.
func (e Extent) End() int64 { return e.Position + int64(len(e.Data)) }

// CopyExtents fills the parts of buf that the extents cover. buf holds the bytes from position on, and the
// extents must be in order.
func CopyExtents(buf []byte, position int64, extents []Extent) {
	first := sort.Search(len(extents), func(i int) bool { return extents[i].End() > position })
	for _, e := range extents[first:] {
		if e.Position >= position+int64(len(buf)) {
			return
		}
		copy(buf[max(0, e.Position-position):], e.Data[max(0, position-e.Position):])
	}
}

// tail holds a segment's last batches while they are fsynced in the journal and not yet in the .log file.
type tail struct {
	// Readers hold mu while they copy, because the bytes are reused once they have left the tail.
	mu      sync.RWMutex
	extents []Extent // extents are consecutive.
}

// Tail returns the bytes that the .log file still lacks. Only the goroutine that appends may use them, and
// it must not change them.
func (s *Segment) Tail() []Extent {
	s.tail.mu.RLock()
	defer s.tail.mu.RUnlock()
	return s.tail.extents
}

func (t *tail) add(e Extent) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.extents = append(t.extents, e)
}

// empty removes the extents. It keeps the slice for reuse, unless less than a quarter of it was in use.
func (t *tail) empty() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.extents); cap(t.extents) > 4*n {
		t.extents = nil
	}
	clear(t.extents)
	t.extents = t.extents[:0]
}

// AppendJournaled adds batches that are fsynced in the journal, without any I/O. data holds the same bytes
// as batches, and must not change while it is in the tail. The segment serves them from memory until Append or WriteTail stores
// them, which must happen before Seal, Prefix or Rescan.
func (s *Segment) AppendJournaled(batches []frame.Frame, data []byte) {
	s.tail.add(Extent{s.Size(), data})
	s.index.Add(batches...)
}

// WriteTail writes the tail to the .log file and fsyncs it. After a failure the tail stays in memory.
func (s *Segment) WriteTail() error {
	if len(s.Tail()) == 0 {
		return nil
	}
	return s.Append(nil)
}

// fileSize is the number of the segment's bytes that are fsynced in the .log file.
func (s *Segment) fileSize() int64 {
	if tail := s.Tail(); len(tail) > 0 {
		return tail[0].Position
	}
	return s.Size()
}

// readAt fills buf with the segment's bytes from position on.
func (s *Segment) readAt(buf []byte, position int64) error {
	if buf = s.tail.copyTo(buf, position); len(buf) == 0 {
		return nil
	}
	return s.folder.disk.ReadAt(s.path, buf, position)
}

// copyTo fills the part of buf that the tail covers, and returns the part before it.
func (t *tail) copyTo(buf []byte, position int64) (unfilled []byte) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if len(t.extents) == 0 {
		return buf
	}
	CopyExtents(buf, position, t.extents)
	return buf[:min(int64(len(buf)), max(0, t.extents[0].Position-position))]
}
