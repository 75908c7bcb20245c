package frame

import (
	"encoding/binary"
	"sync"
)

// A record of a rewritten batch begins with the time since the previous record, and has its value's length
// before its value. Both numbers vary from record to record, and so interrupt the repeats in the text
// around them. A body in columns has them apart from that text, which makes a log about a fifth smaller.
const (
	timesColumn = iota
	headLengthsColumn
	valueLengthsColumn
	textColumn // It has each record's head and value, and then the rest of the body.
	columnCount
)

const (
	// columnsHeaderBytes is the size of the lengths of all columns but the last.
	columnsHeaderBytes = 4 * textColumn
	// Fewer records than minColumnRecords save less than the columns cost.
	minColumnRecords = 64
	// maxColumnsBatchBytes limits the memory that the columns need in addition to their batch.
	maxColumnsBatchBytes = 1 << 20
)

// RecordSize gives the length of an encoded record of a rewritten batch, and of the value that ends it.
// The bytes between its time and its value's length are its head.
type RecordSize struct{ Bytes, ValueBytes int }

var columnBuffers = sync.Pool{New: func() any { return new([]byte) }}

// splitIntoColumns returns the columns of a body that begins with records of the given sizes. The first
// column is preceded by the header.
func splitIntoColumns(body []byte, records []RecordSize) (columns [columnCount][]byte) {
	times := make([]byte, columnsHeaderBytes, columnsHeaderBytes+len(records))
	heads, values, text := make([]byte, 0, len(records)), make([]byte, 0, 2*len(records)), make([]byte, 0, len(body))
	for _, r := range records {
		_, headAt := binary.Uvarint(body)
		valueAt, before := r.Bytes-r.ValueBytes, len(values)
		values = binary.AppendUvarint(values, uint64(r.ValueBytes))
		head := body[headAt : valueAt-(len(values)-before)]
		times, heads = append(times, body[:headAt]...), binary.AppendUvarint(heads, uint64(len(head)))
		text, body = append(append(text, head...), body[valueAt:r.Bytes]...), body[r.Bytes:]
	}
	for i, size := range [...]int{len(times) - columnsHeaderBytes, len(heads), len(values)} {
		le.PutUint32(times[4*i:], uint32(size))
	}
	return [...][]byte{timesColumn: times, headLengthsColumn: heads, valueLengthsColumn: values, textColumn: append(text, body...)}
}

// joinColumns appends to dst the body whose header and columns are in data. It returns false if they are
// malformed. The body is never longer than data.
func joinColumns(dst, data []byte) (_ []byte, ok bool) {
	if len(data) < columnsHeaderBytes {
		return dst, false
	}
	var columns [textColumn][]byte
	text := data[columnsHeaderBytes:]
	for i := range columns {
		size := le.Uint32(data[4*i:])
		if uint64(size) > uint64(len(text)) {
			return dst, false
		}
		columns[i], text = text[:size], text[size:]
	}
	times, heads, values := columns[timesColumn], columns[headLengthsColumn], columns[valueLengthsColumn]
	for len(times) > 0 {
		_, timeBytes := binary.Uvarint(times)
		head, headBytes := binary.Uvarint(heads)
		value, valueBytes := binary.Uvarint(values)
		if min(timeBytes, headBytes, valueBytes) <= 0 || head > uint64(len(text)) || value > uint64(len(text))-head {
			return dst, false
		}
		dst = append(appendShort(dst, times[:timeBytes]), text[:head]...)
		dst = append(appendShort(dst, values[:valueBytes]), text[head:head+value]...)
		times, heads, values, text = times[timeBytes:], heads[headBytes:], values[valueBytes:], text[head+value:]
	}
	return append(dst, text...), len(heads) == 0 && len(values) == 0
}

// appendShort is faster than append for one or two bytes.
func appendShort(dst, data []byte) []byte {
	for _, b := range data { //nolint:staticcheck // append would call memmove
		dst = append(dst, b)
	}
	return dst
}
