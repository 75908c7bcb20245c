package peer

import "sync"

// maxPooledBytes keeps an odd large batch from staying in memory.
const maxPooledBytes = 8 << 20

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// Buffer is reusable room for batch bytes.
type Buffer struct{ Bytes []byte }

// NewBuffer returns an empty Buffer.
func NewBuffer() *Buffer { return buffers.Get().(*Buffer) }

// Release gives the buffer up; nothing may refer to its bytes afterwards.
func (b *Buffer) Release() {
	if cap(b.Bytes) <= maxPooledBytes {
		b.Bytes = b.Bytes[:0]
		buffers.Put(b)
	}
}
