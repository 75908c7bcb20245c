package memory

import (
	"math/bits"
	"sync"
)

// MaxPooledBytes is the capacity of the largest buffer that is kept for reuse.
const MaxPooledBytes = 1 << maxClass

// The capacity of a pooled buffer from GetSized is a power of two, from 1<<minClass to
// 1<<maxClass.
const minClass, maxClass = 10, 22

// Buffer is a reusable byte slice. The caller may assign another slice to B, for example the
// result of append.
type Buffer struct {
	B    []byte
	pool *sync.Pool
}

// Free returns the buffer to its pool. Its bytes must not be used afterwards.
func (b *Buffer) Free() {
	if b.pool != nil && cap(b.B) <= MaxPooledBytes {
		b.B = b.B[:0]
		b.pool.Put(b)
	}
}

// Pool reuses buffers of any size. A buffer keeps the capacity to which its last user grew it.
// The zero value is ready to use.
type Pool struct{ buffers sync.Pool }

// Get returns an empty buffer.
func (p *Pool) Get() *Buffer {
	if b, ok := p.buffers.Get().(*Buffer); ok {
		return b
	}
	return &Buffer{pool: &p.buffers}
}

// classes has one pool for each capacity, indexed by the result of sizeClass.
var classes [maxClass + 1]Pool

// GetSized returns an empty buffer with a capacity of Capacity(n). The caller must not append
// beyond that capacity.
func GetSized(n int) *Buffer {
	if n > MaxPooledBytes {
		return &Buffer{B: make([]byte, 0, n)}
	}
	b := classes[sizeClass(n)].Get()
	if b.B == nil {
		b.B = make([]byte, 0, Capacity(n))
	}
	return b
}

// Capacity returns the capacity of the buffer that GetSized(n) returns.
func Capacity(n int) int {
	if n > MaxPooledBytes {
		return n
	}
	return 1 << sizeClass(n)
}

// sizeClass returns the exponent of the smallest pooled capacity that holds n bytes.
func sizeClass(n int) int { return bits.Len(uint(max(n, 1<<minClass) - 1)) }
