package body

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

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
	return inflateWith(f, sent, "gzip", &gzipReaders)
}

// A zstd decoder allocates a window of the sender's choosing, which the budget
// does not count. These bound the windows instead.
const maxZstdWindowBytes, maxZstdDecoders = 16 << 20, 4

var (
	zstdTurns   = make(chan struct{}, maxZstdDecoders)
	zstdReaders = sync.Pool{New: func() any {
		// This fails only on options that are out of range.
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
		return d
	}}
)

func inflateZstd(f filler, sent []byte) (*memory.Buffer, error) {
	select {
	case zstdTurns <- struct{}{}:
		defer func() { <-zstdTurns }()
		return inflateWith(f, sent, "zstd", &zstdReaders)
	case <-time.After(memory.MaxWait):
		return nil, apierr.New(apierr.Overloaded,
			"the broker is at its limit of %d zstd bodies being inflated; try again shortly", maxZstdDecoders)
	}
}

type decompressor interface {
	io.Reader
	Reset(src io.Reader) error
}

func inflateWith(f filler, sent []byte, encoding string, decompressors *sync.Pool) (buf *memory.Buffer, err error) {
	src := decompressors.Get().(decompressor)
	defer decompressors.Put(src)
	if err = src.Reset(bytes.NewReader(sent)); err == nil {
		buf, err = f.fill(src, -1)
	}
	switch _, known := errors.AsType[*apierr.Error](err); {
	case err == nil || known:
		return buf, err
	case errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return nil, apierr.New(apierr.RequestTooLarge,
			"the body's zstd window is over the limit of %d bytes; compress it without --long or --ultra", maxZstdWindowBytes)
	default:
		return nil, apierr.New(apierr.InvalidRequest, "the body is not valid %s, as its Content-Encoding says: %v", encoding, err)
	}
}
