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

// decompressFunc decompresses a body that has already been read completely. Reading first
// means that a slow sender never occupies a decompressor.
type decompressFunc func(l bufferLoader, sent []byte) (*memory.Buffer, error)

// decompressFuncFor returns the function for a Content-Encoding, or nil if the body is not
// compressed.
func decompressFuncFor(contentEncoding string) (decompressFunc, error) {
	switch strings.ToLower(contentEncoding) {
	case "", "identity":
		return nil, nil
	case "gzip", "x-gzip":
		return decompressGzip, nil
	case "zstd":
		return decompressZstd, nil
	default:
		return nil, apierr.New(apierr.UnsupportedMediaType,
			"Content-Encoding %.40q is not supported; use gzip, zstd or none", contentEncoding)
	}
}

var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

func decompressGzip(l bufferLoader, sent []byte) (*memory.Buffer, error) {
	return decompressWith(l, sent, "gzip", &gzipReaders)
}

// A zstd decoder allocates a window whose size the sender chooses, and the memory budget does
// not count that window. These constants limit the size and the number of windows instead.
const maxZstdWindowBytes, maxZstdDecoders = 16 << 20, 4

var (
	zstdSlots   = make(chan struct{}, maxZstdDecoders)
	zstdReaders = sync.Pool{New: func() any {
		// This fails only on options that are out of range.
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
		return d
	}}
)

func decompressZstd(l bufferLoader, sent []byte) (*memory.Buffer, error) {
	select {
	case zstdSlots <- struct{}{}:
		defer func() { <-zstdSlots }()
		return decompressWith(l, sent, "zstd", &zstdReaders)
	case <-time.After(memory.MaxWait):
		return nil, apierr.New(apierr.Overloaded,
			"the broker is at its limit of %d zstd bodies being inflated; try again shortly", maxZstdDecoders)
	}
}

type decompressor interface {
	io.Reader
	Reset(src io.Reader) error
}

func decompressWith(l bufferLoader, sent []byte, encoding string, decompressors *sync.Pool) (buf *memory.Buffer, err error) {
	src := decompressors.Get().(decompressor)
	defer decompressors.Put(src)
	if err = src.Reset(bytes.NewReader(sent)); err == nil {
		buf, err = l.readAll(src, -1)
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
