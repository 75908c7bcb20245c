package reply

import (
	"context"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

type encoder interface {
	io.WriteCloser
	Flush() error
	Reset(dst io.Writer)
}

// encoders holds a pool of encoders for each Content-Encoding. They are configured for speed
// and low memory use. The constructors' errors are ignored because only invalid options cause
// them.
var encoders = map[string]*sync.Pool{
	"gzip": {New: func() any {
		e, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
		return e
	}},
	"zstd": {New: func() any {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(chunkBytes), zstd.WithLowerEncoderMem(true))
		return e
	}},
}

// compressorSlots limits how many replies are compressed at once. Each encoder uses about a
// megabyte until its client has read the whole reply.
var compressorSlots = make(chan struct{}, 64)

// tryAcquireCompressorSlot takes a slot if one is free, and reports whether it did. The slot
// is released when ctx ends.
func tryAcquireCompressorSlot(ctx context.Context) bool {
	select {
	case compressorSlots <- struct{}{}:
		context.AfterFunc(ctx, func() { <-compressorSlots })
		return true
	default:
		return false
	}
}

type compressor struct {
	encoder
	pool *sync.Pool
}

func newCompressor(encoding string, dst io.Writer) *compressor {
	pool := encoders[encoding]
	c := &compressor{pool.Get().(encoder), pool}
	c.Reset(dst)
	return c
}

// finish writes the end of the compressed data and returns the encoder to its pool.
func (c *compressor) finish() error {
	err := c.Close()
	c.Reset(nil)
	c.pool.Put(c.encoder)
	return err
}
