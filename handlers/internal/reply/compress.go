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

// encoders are by Content-Encoding, and set for speed and little memory.
// Their constructors fail only on options that are out of range.
var encoders = map[string]*sync.Pool{
	"gzip": {New: func() any {
		e, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
		return e
	}},
	"zstd": {New: func() any {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(pieceBytes), zstd.WithLowerEncoderMem(true))
		return e
	}},
}

// compressorTurns bounds the encoders in use, which take a megabyte or so each
// for as long as their clients take to read.
var compressorTurns = make(chan struct{}, 64)

// takeCompressorTurn does not wait. The turn lasts until the request's ctx ends.
func takeCompressorTurn(ctx context.Context) bool {
	select {
	case compressorTurns <- struct{}{}:
		context.AfterFunc(ctx, func() { <-compressorTurns })
		return true
	default:
		return false
	}
}

type compressor struct {
	encoder
	home *sync.Pool
}

func newCompressor(encoding string, dst io.Writer) *compressor {
	home := encoders[encoding]
	c := &compressor{home.Get().(encoder), home}
	c.Reset(dst)
	return c
}

// finish ends the compressed data and recycles the encoder.
func (c *compressor) finish() error {
	err := c.Close()
	c.Reset(nil)
	c.home.Put(c.encoder)
	return err
}
