package history

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"strconv"
	"strings"
)

// These are the byte positions and sizes in version 1 of the batch format, taken
// from docs/internals/storage.md.
const (
	lengthAt, bodyChecksumAt, baseOffsetAt, countAt, lastDeltaAt = 8, 12, 16, 24, 28
	headerBytes, trailerBytes                                    = 84, 4
)

var le, castagnoli = binary.LittleEndian, crc32.MakeTable(crc32.Castagnoli)

// These are the bits of a record's attributes that the workload and the queue use.
const (
	textKeyBit      = 1 << 0
	binaryValueBit  = 1 << 2
	deliveryTimeBit = 1 << 5
	delayBit        = 1 << 6
)

// ReadSegmentFiles returns the records in a log's folder, the first of which has the offset start. If it
// meets corruption, a gap or a read error, it returns the records before that point together with the
// error. Each value must be a JSON string or binary, and no record may have a binary key, headers or a
// timestamp.
func ReadSegmentFiles(folder fs.FS, start int64) (records []StoredRecord, flaw error) {
	_, flaw = walkBatches(folder, start, func(batch []byte) (err error) {
		body := batch[headerBytes : len(batch)-trailerBytes]
		for delta := range le.Uint32(batch[countAt:]) {
			record := StoredRecord{Checksum: le.Uint32(batch)}
			if record.Value, body, err = readRecord(body, delta); err != nil {
				return err
			}
			records = append(records, record)
		}
		return nil
	})
	return records, flaw
}

// FindEnd is like ReadSegmentFiles, but returns only the offset at which the intact batches end. It
// works on any log, even one that is compacted or compressed.
func FindEnd(folder fs.FS, start int64) (end int64, flaw error) {
	return walkBatches(folder, start, func([]byte) error { return nil })
}

// FirstOffset returns the offset that the first segment in a log's folder is named after, or 0 if there
// is none.
func FirstOffset(folder fs.FS) (int64, error) {
	names, err := fs.Glob(folder, "*.log")
	if err != nil || len(names) == 0 {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSuffix(names[0], ".log"), 10, 64)
}

// walkBatches calls visit with each batch of a log from the offset start on, up to the first flaw. It
// returns the offset after the last batch that it visited.
func walkBatches(folder fs.FS, start int64, visit func(batch []byte) error) (end int64, flaw error) {
	names, err := fs.Glob(folder, "*.log")
	if end = start; err != nil {
		return end, err
	}
	for _, name := range names {
		data, err := fs.ReadFile(folder, name)
		if err != nil {
			return end, err
		}
		if name != fmt.Sprintf("%020d.log", end) {
			return end, fmt.Errorf("%s comes where offset %d is due", name, end)
		}
		for position := 0; position < len(data); {
			batch, err := checkBatch(data[position:], end)
			if err == nil {
				err = visit(batch)
			}
			if err != nil {
				return end, fmt.Errorf("%s, byte %d: %w", name, position, err)
			}
			end, position = end+int64(le.Uint32(batch[lastDeltaAt:]))+1, position+len(batch)
		}
	}
	return end, nil
}

// checkBatch returns the batch at the start of data, if it is intact and has the wanted base offset.
func checkBatch(data []byte, wantBaseOffset int64) (batch []byte, _ error) {
	if len(data) < headerBytes || le.Uint32(data) != crc32.Checksum(data[4:headerBytes], castagnoli) {
		return nil, errors.New("no intact header")
	}
	length := int(le.Uint32(data[lengthAt:]))
	if length < headerBytes+trailerBytes || length > len(data) {
		return nil, errors.New("the batch is cut short")
	}
	if le.Uint32(data[bodyChecksumAt:]) != crc32.Checksum(data[headerBytes:length], castagnoli) {
		return nil, errors.New("the records fail their checksum")
	}
	if base := le.Uint64(data[baseOffsetAt:]); base != uint64(wantBaseOffset) {
		return nil, fmt.Errorf("offset %d comes where %d is due", base, wantBaseOffset)
	}
	return data[:length], nil
}

func readRecord(body []byte, wantOffsetDelta uint32) (value string, rest []byte, err error) {
	r := &fieldReader{rest: body}
	attributes := r.readUvarint() // one byte whose top bit is clear, so it reads as a uvarint
	if attributes&^(textKeyBit|binaryValueBit|deliveryTimeBit|delayBit) != 0 || r.readUvarint() != uint64(wantOffsetDelta) {
		return "", nil, fmt.Errorf("record %d has unexpected attributes or another offset", wantOffsetDelta)
	}
	if attributes&(deliveryTimeBit|delayBit) != 0 {
		r.readUvarint()
	}
	var key []byte
	if attributes&textKeyBit != 0 {
		key = r.readBytes()
	}
	switch content := r.readBytes(); {
	case r.failed:
		return "", nil, fmt.Errorf("record %d runs past its batch", wantOffsetDelta)
	case attributes&binaryValueBit != 0:
		return string(key), r.rest, nil
	default:
		err = json.Unmarshal(content, &value)
		return value, r.rest, err
	}
}

// fieldReader reads the fields of a record. It sets failed if the data ends in the middle of a
// field.
type fieldReader struct {
	rest   []byte
	failed bool
}

func (r *fieldReader) readUvarint() uint64 {
	value, n := binary.Uvarint(r.rest)
	r.rest, r.failed = r.rest[max(n, 0):], r.failed || n <= 0
	return value
}

func (r *fieldReader) readBytes() (field []byte) {
	size := r.readUvarint()
	if r.failed = r.failed || size > uint64(len(r.rest)); !r.failed {
		field, r.rest = r.rest[:size], r.rest[size:]
	}
	return field
}
