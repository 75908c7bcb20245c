package frame

import (
	"bytes"
	"sync"
)

// maxCachedBytes is the plain size of the largest batch that a CachingCodec keeps.
const maxCachedBytes = 256 << 10

// CachingCodec is a Codec that keeps the last few batches that it has decompressed. A reader usually stops
// inside a batch, and begins its next read with that batch. The zero value is ready to use.
type CachingCodec struct {
	Codec
	slots [32]struct {
		sync.Mutex
		compressed, plain []byte
	}
}

// Decompress is like Codec.Decompress.
func (c *CachingCodec) Decompress(dst []byte, f Frame) ([]byte, error) {
	slot := &c.slots[le.Uint32(f)%uint32(len(c.slots))]
	slot.Lock()
	if bytes.Equal(slot.compressed, f) {
		defer slot.Unlock()
		return append(dst, slot.plain...), nil
	}
	slot.Unlock()
	result, err := c.Codec.Decompress(dst, f)
	if err == nil && f.PlainSize() <= maxCachedBytes {
		slot.Lock()
		defer slot.Unlock()
		slot.compressed, slot.plain = append(slot.compressed[:0], f...), append(slot.plain[:0], result[len(dst):]...)
	}
	return result, err
}
