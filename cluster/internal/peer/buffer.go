package peer

import "sync"

// maxPooledBytes is the largest buffer that is kept for reuse, so that one unusually large batch
// does not stay in memory.
const maxPooledBytes = 8 << 20

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// Buffer is a pooled byte slice for a frame's payload.
type Buffer struct{ Bytes []byte }

// NewBuffer returns an empty Buffer from the pool.
func NewBuffer() *Buffer { return buffers.Get().(*Buffer) }

// Release returns the buffer to the pool. Its bytes must not be used afterwards.
func (b *Buffer) Release() {
	if cap(b.Bytes) <= maxPooledBytes {
		b.Bytes = b.Bytes[:0]
		buffers.Put(b)
	}
}
