package body

import (
	"bytes"
	"errors"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// inflater expands a body that has arrived whole, so that a slow sender never
// ties up a decompressor.
type inflater func(f filler, sent []byte) (*memory.Buffer, error)

// inflaterFor returns nil for a body that is sent as it is.
func inflaterFor(contentEncoding string) (inflater, error) {
	switch strings.ToLower(contentEncoding) {
	case "", "identity":
		return nil, nil
	case "gzip", "x-gzip":
		return inflateGzip, nil
	case "zstd":
		return inflateZstd, nil
	default:
		return nil, apierr.New(apierr.UnsupportedMediaType,
			"Content-Encoding %.40q is not supported; use gzip, zstd or none", contentEncoding)
	}
}

var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

func inflateGzip(f filler, sent []byte) (*memory.Buffer, error) {
	src := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(src)
	if err := src.Reset(bytes.NewReader(sent)); err != nil {
		return nil, notInflatable("gzip", err)
	}
	buf, err := f.fill(src, -1)
	if _, known := errors.AsType[*apierr.Error](err); err != nil && !known {
		return nil, notInflatable("gzip", err)
	}
	return buf, err
}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderConcurrency(0))
})

// inflateZstd decodes into ever larger buffers. Decoding as a stream would
// allocate a window of the sender's choosing, outside the budget.
func inflateZstd(f filler, sent []byte) (*memory.Buffer, error) {
	decoder, err := zstdDecoder()
	if err != nil {
		return nil, err
	}
	for size := max(firstBufferBytes, growthFactor*len(sent)); ; size *= growthFactor {
		size = min(size, f.maxBytes)
		buf, err := f.buffer(size)
		if err != nil {
			return nil, err
		}
		inflated, err := decoder.DecodeAll(sent, buf.B[:0:size])
		if err == nil && len(inflated) <= size {
			buf.B = append(buf.B, inflated...)
			return buf, nil
		}
		buf.Free()
		if err != nil && !errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			return nil, notInflatable("zstd", err)
		}
		if size == f.maxBytes {
			return nil, f.tooLarge()
		}
	}
}

func notInflatable(encoding string, cause error) error {
	return apierr.New(apierr.InvalidRequest, "the body is not valid %s, as its Content-Encoding says: %v", encoding, cause)
}
