package store

import "encoding/binary"

// KeyKind says whether a record has a key, and how the producer spelled it.
type KeyKind uint8

// The kinds of key.
const (
	NoKey KeyKind = iota
	TextKey
	BinaryKey
)

// Record is one entry of a log.
type Record struct {
	Offset       int64 // set when read
	Timestamp    int64 // epoch milliseconds; always set when read
	HasTimestamp bool  // false: the record takes its batch's append time
	KeyKind      KeyKind
	Key          []byte // raw bytes, unescaped
	Binary       bool   // Value is raw bytes, not compact JSON text
	Value        []byte
	Headers      []byte // a compact JSON object, or empty
}

// Bits of the attribute byte that opens an encoded record.
const (
	attrKeyKind   = 0b11
	attrBinary    = 1 << 2
	attrTimestamp = 1 << 3
	attrHeaders   = 1 << 4
)

// appendRecord encodes r as the record that is delta offsets into its batch.
func appendRecord(buf []byte, r *Record, delta int) []byte {
	attrAt := len(buf)
	attr := byte(r.KeyKind) & attrKeyKind
	buf = binary.AppendUvarint(append(buf, 0), uint64(delta))
	if r.HasTimestamp {
		attr |= attrTimestamp
		buf = binary.AppendVarint(buf, r.Timestamp)
	}
	if attr&attrKeyKind != 0 {
		buf = appendField(buf, r.Key)
	}
	if len(r.Headers) > 0 {
		attr |= attrHeaders
		buf = appendField(buf, r.Headers)
	}
	if r.Binary {
		attr |= attrBinary
	}
	buf[attrAt] = attr
	return appendField(buf, r.Value)
}

func appendField(buf, field []byte) []byte {
	return append(binary.AppendUvarint(buf, uint64(len(field))), field...)
}

// decode fills r from the start of body, which is not empty, and returns what follows the record.
func (r *Record) decode(body []byte, base, appendTime int64) (rest []byte, ok bool) {
	attr := body[0]
	delta, n := binary.Uvarint(body[1:])
	if n <= 0 {
		return nil, false
	}
	body = body[1+n:]
	r.Offset, r.Timestamp = base+int64(delta), appendTime
	r.KeyKind, r.Binary = KeyKind(attr&attrKeyKind), attr&attrBinary != 0
	r.Key, r.Headers = nil, nil
	if r.HasTimestamp = attr&attrTimestamp != 0; r.HasTimestamp {
		if r.Timestamp, n = binary.Varint(body); n <= 0 {
			return nil, false
		}
		body = body[n:]
	}
	// A failed cut leaves body empty, which fails the value's cut in turn.
	if r.KeyKind != NoKey {
		r.Key, body, _ = cutField(body)
	}
	if attr&attrHeaders != 0 {
		r.Headers, body, _ = cutField(body)
	}
	r.Value, body, ok = cutField(body)
	return body, ok
}

func cutField(data []byte) (field, rest []byte, ok bool) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n) {
		return nil, nil, false
	}
	end := n + int(size)
	return data[n:end:end], data[end:], true
}
