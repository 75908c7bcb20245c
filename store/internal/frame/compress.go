package frame

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// plainSizeBytes is the size of the number that begins a compressed body, and gives the length of the
// batch without compression.
const plainSizeBytes = 4

// inColumns is added to that number if the body was split into columns before compression.
const inColumns = 1 << 31

var errDecompress = errors.New("the batch cannot be decompressed")

// Codec compresses and decompresses batches. The zero value is ready to use. It is safe for concurrent
// use, and starts no goroutine.
//
// Encoders and decoders contain channels, which must not pass from one bubble of package testing/synctest
// to another. The pools are therefore not package variables.
type Codec struct{ encoders, decoders sync.Pool }

// IsCompressed reports whether the body is compressed. Only Decompress can read such a body.
func (f Frame) IsCompressed() bool { return f[flagsAt]&flagCompressed != 0 }

// PlainSize is the length of the batch without compression.
func (f Frame) PlainSize() int {
	if f.IsCompressed() && len(f) >= MinBytes+plainSizeBytes {
		return min(int(le.Uint32(f[HeaderBytes:])&^inColumns), MaxBytes)
	}
	return len(f)
}

// Compress appends the compressed form of the rewritten batch f to dst. records has the sizes of its
// records, or is nil, which compresses less well.
func (c *Codec) Compress(dst []byte, f Frame, records []RecordSize) []byte {
	encoder, ok := c.encoders.Get().(*zstd.Encoder)
	if !ok { // NewWriter fails only for invalid options.
		encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
			zstd.WithEncoderLevel(zstd.SpeedBetterCompression), zstd.WithWindowSize(1<<20))
	}
	defer c.encoders.Put(encoder)
	start := len(dst)
	dst = append(dst, f[:HeaderBytes]...)
	if len(records) < minColumnRecords || len(f) > maxColumnsBatchBytes {
		return finishRecoded(encoder.EncodeAll(f.Body(), le.AppendUint32(dst, uint32(len(f)))), start)
	}
	dst = le.AppendUint32(dst, uint32(len(f))|inColumns)
	for _, column := range splitIntoColumns(f.Body(), records) {
		dst = encoder.EncodeAll(column, dst) // A zstd frame for each gives it entropy codes of its own.
	}
	return finishRecoded(dst, start)
}

// Decompress appends the plain form of a verified, compressed batch to dst. Whatever the body holds, it
// uses no more memory than PlainSize and a few times maxColumnsBatchBytes.
func (c *Codec) Decompress(dst []byte, f Frame) ([]byte, error) {
	size := f.PlainSize()
	if len(f) < MinBytes+plainSizeBytes || size < MinBytes {
		return dst, errDecompress
	}
	decoder, ok := c.decoders.Get().(*zstd.Decoder)
	if !ok { // NewReader fails only for invalid options.
		decoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(MaxBytes))
	}
	defer c.decoders.Put(decoder)
	start := len(dst)
	plain := append(slices.Grow(dst, size), f[:HeaderBytes]...)
	body, err := decodeBody(decoder, f, plain[len(plain):len(plain):start+size])
	if err != nil {
		return dst, fmt.Errorf("%w: %w", errDecompress, err)
	}
	if len(body) != size-MinBytes {
		return dst, fmt.Errorf("%w: it has %d bytes instead of %d", errDecompress, len(body)+MinBytes, size)
	}
	if plain = finishRecoded(append(plain, body...), start); !Frame(plain[start:]).sectionFits() {
		return dst, errFields
	}
	return plain, nil
}

// decodeBody appends the plain body of the compressed batch f to room.
func decodeBody(decoder *zstd.Decoder, f Frame, room []byte) ([]byte, error) {
	compressed := f.Body()[plainSizeBytes:]
	if le.Uint32(f.Body())&inColumns == 0 {
		return decoder.DecodeAll(compressed, room)
	}
	// The columns hold the body, and the length of each head, which is shorter than its record.
	limit := 2 * min(f.PlainSize(), maxColumnsBatchBytes)
	buffer := columnBuffers.Get().(*[]byte)
	defer columnBuffers.Put(buffer)
	*buffer = slices.Grow((*buffer)[:0], limit)
	columns, err := decoder.DecodeAll(compressed, (*buffer)[:0:limit])
	if err != nil {
		return nil, err
	}
	body, ok := joinColumns(room, columns)
	if !ok {
		return nil, errors.New("its columns do not match")
	}
	return body, nil
}

// finishRecoded completes the batch at buf[start:], which consists of another batch's header and of that
// batch's body after compression or decompression.
func finishRecoded(buf []byte, start int) []byte {
	buf = le.AppendUint32(buf, uint32(len(buf)-start+TrailerBytes)^trailerMask)
	f := Frame(buf[start:])
	f[flagsAt] ^= flagCompressed
	le.PutUint32(f[sizeAt:], uint32(len(f)))
	le.PutUint32(f[bodyChecksumAt:], Checksum(f[HeaderBytes:]))
	f.updateChecksum()
	return buf
}
