package history

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
)

// These are the byte positions and sizes in version 1 of the batch format, taken
// from docs/storage.md.
const (
	lengthAt, bodyChecksumAt, baseOffsetAt, countAt = 8, 12, 16, 24
	headerBytes, trailerBytes                       = 84, 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ReadLog returns the records in a partition's folder, starting at offset 0. If it
// meets corruption, a gap or a read error, it returns the records before that
// point together with the error. Each record must be a JSON string with no key,
// headers or timestamp.
func ReadLog(folder fs.FS) (records []Stored, flaw error) {
	names, err := fs.Glob(folder, "*.log")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		data, err := fs.ReadFile(folder, name)
		if err != nil {
			return records, err
		}
		if name != fmt.Sprintf("%020d.log", len(records)) {
			return records, fmt.Errorf("%s comes after %d records", name, len(records))
		}
		for position := 0; position < len(data); {
			batch, length, err := readBatch(data[position:], len(records))
			if err != nil {
				return records, fmt.Errorf("%s, byte %d: %w", name, position, err)
			}
			records, position = append(records, batch...), position+length
		}
	}
	return records, nil
}

// readBatch decodes the batch at the start of data, and returns its records and
// its length in bytes. The batch's base offset must equal offset.
func readBatch(data []byte, offset int) (records []Stored, length int, err error) {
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
	if base := le.Uint64(data[baseOffsetAt:]); base != uint64(offset) {
		return nil, 0, fmt.Errorf("offset %d comes where %d is due", base, offset)
	}
	body := data[headerBytes : length-trailerBytes]
	for delta := range le.Uint32(data[countAt:]) {
		record := Stored{Checksum: le.Uint32(data)}
		if record.Value, body, err = readRecord(body, delta); err != nil {
			return nil, 0, err
		}
		records = append(records, record)
	}
	return records, length, nil
}

func readRecord(body []byte, delta uint32) (value string, rest []byte, err error) {
	prefix := binary.AppendUvarint([]byte{0}, uint64(delta)) // no attributes
	if len(body) < len(prefix) || string(body[:len(prefix)]) != string(prefix) {
		return "", nil, fmt.Errorf("record %d is not a bare value", delta)
	}
	body = body[len(prefix):]
	size, n := binary.Uvarint(body)
	if n <= 0 || size > uint64(len(body)-n) {
		return "", nil, fmt.Errorf("record %d runs past its batch", delta)
	}
	body = body[n:]
	err = json.Unmarshal(body[:size], &value)
	return value, body[size:], err
}
