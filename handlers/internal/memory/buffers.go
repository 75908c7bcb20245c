package memory

import (
	"math/bits"
	"sync"
)

// MaxPooledBytes is the largest buffer worth keeping for another request.
const MaxPooledBytes = 1 << maxClass

// Sized buffers come in powers of two between these exponents.
const minClass, maxClass = 10, 22

// Buffer is a recycled byte slice. B may be replaced, as append does.
type Buffer struct {
	B    []byte
	home *sync.Pool
}

// Free recycles the buffer, whose bytes must not be used afterwards.
func (b *Buffer) Free() {
	if b.home != nil && cap(b.B) <= MaxPooledBytes {
		b.B = b.B[:0]
		b.home.Put(b)
	}
}

// Pool recycles buffers that keep whatever size their last use gave them.
// The zero value is ready.
type Pool struct{ buffers sync.Pool }

// Get returns an empty buffer.
func (p *Pool) Get() *Buffer {
	if b, ok := p.buffers.Get().(*Buffer); ok {
		return b
	}
	return &Buffer{home: &p.buffers}
}

var classes [maxClass + 1]Pool

// Sized returns an empty buffer with a capacity of Capacity(n), which the
// caller must not outgrow.
func Sized(n int) *Buffer {
	if n > MaxPooledBytes {
		return &Buffer{B: make([]byte, 0, n)}
	}
	b := classes[class(n)].Get()
	if b.B == nil {
		b.B = make([]byte, 0, Capacity(n))
	}
	return b
}

// Capacity returns the bytes that Sized(n) takes.
func Capacity(n int) int {
	if n > MaxPooledBytes {
		return n
	}
	return 1 << class(n)
}

func class(n int) int { return bits.Len(uint(max(n, 1<<minClass) - 1)) }
