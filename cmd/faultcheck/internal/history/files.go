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
// from docs/storage.md.
const (
	lengthAt, bodyChecksumAt, baseOffsetAt, countAt = 8, 12, 16, 24
	headerBytes, trailerBytes                       = 84, 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// These are the bits of a record's attributes that the workload and the queue use.
const (
	textKeyBit      = 1 << 0
	binaryValueBit  = 1 << 2
	deliveryTimeBit = 1 << 5
	delayBit        = 1 << 6
)

// ReadSegmentFiles returns the records in a partition's folder, starting at offset 0. If it
// meets corruption, a gap or a read error, it returns the records before that
// point together with the error. Each value must be a JSON string or binary, and no
// record may have a binary key, headers or a timestamp.
func ReadSegmentFiles(folder fs.FS) (records []StoredRecord, flaw error) {
	names, err := fs.Glob(folder, "*.log")
	if err != nil {
		return nil, err
	}
	return readSegments(folder, names, 0)
}

// ReadTrimmedSegmentFiles is like ReadSegmentFiles, for a log whose oldest segments may have been
// dropped. start is the offset of the first record.
func ReadTrimmedSegmentFiles(folder fs.FS) (start int64, records []StoredRecord, flaw error) {
	names, err := fs.Glob(folder, "*.log")
	if err != nil || len(names) == 0 {
		return 0, nil, err
	}
	if start, err = strconv.ParseInt(strings.TrimSuffix(names[0], ".log"), 10, 64); err != nil {
		return 0, nil, err
	}
	records, flaw = readSegments(folder, names, int(start))
	return start, records, flaw
}

func readSegments(folder fs.FS, names []string, startOffset int) (records []StoredRecord, flaw error) {
	for _, name := range names {
		data, err := fs.ReadFile(folder, name)
		if err != nil {
			return records, err
		}
		if end := startOffset + len(records); name != fmt.Sprintf("%020d.log", end) {
			return records, fmt.Errorf("%s comes where offset %d is due", name, end)
		}
		for position := 0; position < len(data); {
			batch, length, err := readBatch(data[position:], startOffset+len(records))
			if err != nil {
				return records, fmt.Errorf("%s, byte %d: %w", name, position, err)
			}
			records, position = append(records, batch...), position+length
		}
	}
	return records, nil
}

// readBatch decodes the batch at the start of data, and returns its records and
// its length in bytes. The batch's base offset must equal wantBaseOffset.
func readBatch(data []byte, wantBaseOffset int) (records []StoredRecord, length int, err error) {
	le := binary.LittleEndian
	if len(data) < headerBytes || le.Uint32(data) != crc32.Checksum(data[4:headerBytes], castagnoli) {
		return nil, 0, errors.New("no intact header")
	}
	length = int(le.Uint32(data[lengthAt:]))
	if length < headerBytes+trailerBytes || length > len(data) {
		return nil, 0, errors.New("the batch is cut short")
	}
	if le.Uint32(data[bodyChecksumAt:]) != crc32.Checksum(data[headerBytes:length], castagnoli) {
		return nil, 0, errors.New("the records fail their checksum")
	}
	if base := le.Uint64(data[baseOffsetAt:]); base != uint64(wantBaseOffset) {
		return nil, 0, fmt.Errorf("offset %d comes where %d is due", base, wantBaseOffset)
	}
	body := data[headerBytes : length-trailerBytes]
	for delta := range le.Uint32(data[countAt:]) {
		record := StoredRecord{Checksum: le.Uint32(data)}
		if record.Value, body, err = readRecord(body, delta); err != nil {
			return nil, 0, err
		}
		records = append(records, record)
	}
	return records, length, nil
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
