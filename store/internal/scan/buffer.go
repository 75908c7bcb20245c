package scan

import (
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

const readAheadBytes = 256 << 10

// bufferedFile reads a file through a buffer. After the first read error it keeps that error in err and
// returns no more bytes, so callers must check err before they use a result.
type bufferedFile struct {
	file  File
	start int64
	buf   []byte
	err   error
	codec frame.Codec
	plain []byte // plain is the last compressed batch that batchAt returned, after decompression.
}

// peek returns size bytes from position, or fewer at the end of the file. They are valid until the next
// call.
func (w *bufferedFile) peek(position int64, size int) []byte {
	left := w.file.Size - position
	if left <= 0 || w.err != nil {
		return nil
	}
	size = int(min(int64(size), left))
	if position < w.start || position+int64(size) > w.start+int64(len(w.buf)) {
		fill := int(min(int64(max(size, readAheadBytes)), left))
		w.start, w.buf = position, slices.Grow(w.buf[:0], fill)[:fill]
		if w.err = w.file.ReadAt(w.buf, position); w.err != nil {
			return nil
		}
	}
	return w.buf[position-w.start:][:size]
}

// batchAt returns the verified batch at position, valid until the next call. A compressed batch is
// intact only if it can be decompressed.
func (w *bufferedFile) batchAt(position int64) (frame.Frame, error) {
	header, err := frame.ParseHeader(w.peek(position, frame.HeaderBytes))
	if err != nil {
		return nil, err
	}
	f, err := frame.Parse(w.peek(position, header.Size()))
	if err == nil && f.IsCompressed() {
		w.plain, err = w.codec.Decompress(w.plain[:0], f)
	}
	return f, err
}
