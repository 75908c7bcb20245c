package feed

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace-mq/millrace/internal/textenc"
)

// maxZstdWindowBytes bounds the memory for a zstd input. It is the default limit of the zstd command.
const maxZstdWindowBytes = 128 << 20

// asUTF8 returns a reader of the text in r. It undoes any compression, removes a byte order mark, and
// converts to UTF-8 from the encoding that the mark names, or else from charset, which may be nil.
func asUTF8(r io.Reader, charset encoding.Encoding) (io.Reader, error) {
	r, start, err := peekStart(r)
	if name := textenc.Compression(start); name != "" {
		if r, err = decompress(r, name); err == nil {
			r, start, err = peekStart(r)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case textenc.Compression(start) != "":
		return nil, errors.New("the input is compressed twice; unpack it first")
	case textenc.IsUTF32(start):
		return nil, errors.New("the input starts with a byte order mark of UTF-32; convert it to UTF-8")
	case charset != nil:
		return transform.NewReader(r, unicode.BOMOverride(charset.NewDecoder())), nil
	case textenc.IsUnmarkedUTF16(start):
		return nil, errors.New("every second byte at the start is zero, as in UTF-16; give --encoding utf-16le or --encoding utf-16be, or --format binary")
	case len(start) == 0 || start[0] < 0x80:
		// An input that starts with an ASCII byte has no byte order mark. Skip BOMOverride, which
		// waits for three bytes and so could delay a short first record from a pipe.
		return r, nil
	}
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop)), nil
}

// peekStart returns the first bytes of r, and a reader that still yields all of r. It does not wait
// for a whole signature once a record may have ended, so that a short first record from a pipe is not
// delayed. No signature holds such a byte, except for a quote in that of lz4.
func peekStart(r io.Reader) (whole io.Reader, start []byte, err error) {
	buffered := bufio.NewReaderSize(r, readBytes)
	for err == nil && len(start) < textenc.SignatureBytes && !bytes.ContainsAny(start, "\n}]\"") {
		_, err = buffered.Peek(len(start) + 1)
		start, _ = buffered.Peek(buffered.Buffered()) // cannot fail
	}
	if errors.Is(err, io.EOF) { // A terminal reports the end only once.
		return bytes.NewReader(start), start, nil
	}
	return buffered, start, err
}

func decompress(r io.Reader, compression string) (io.Reader, error) {
	var err error
	switch compression {
	case textenc.Gzip:
		r, err = gzip.NewReader(r)
	case textenc.Zstd:
		// With a concurrency of 1, the decoder reads on its caller's goroutine and needs no Close.
		r, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
	default:
		return nil, fmt.Errorf("the input is compressed with %s, and only gzip and zstd can be read; unpack it first, or give --format binary", compression)
	}
	d := &decompressingReader{reader: r, compression: compression}
	return d, d.describe(err)
}

// decompressingReader names the compression in the errors of a decompressor.
type decompressingReader struct {
	reader      io.Reader
	compression string
}

func (d *decompressingReader) Read(p []byte) (int, error) {
	n, err := d.reader.Read(p)
	return n, d.describe(err)
}

func (d *decompressingReader) describe(err error) error {
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF): // A JSON decoder would take this for an error in the text.
		return fmt.Errorf("the %s data is cut off", d.compression)
	}
	return fmt.Errorf("reading %s data: %w", d.compression, err)
}
