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

// decode fills r from the record at body[at], and returns where the next begins.
func (r *Record) decode(body []byte, at int, base, appendTime int64) (next int, ok bool) {
	attr := body[at]
	delta, at := uvarintAt(body, at+1)
	r.Offset, r.Timestamp = base+int64(delta), appendTime
	r.KeyKind, r.Binary = KeyKind(attr&attrKeyKind), attr&attrBinary != 0
	r.Key, r.Headers = nil, nil
	if r.HasTimestamp = attr&attrTimestamp != 0; r.HasTimestamp {
		var zigzag uint64
		zigzag, at = uvarintAt(body, at)
		r.Timestamp = int64(zigzag>>1) ^ -int64(zigzag&1)
	}
	if r.KeyKind != NoKey {
		r.Key, at = fieldAt(body, at)
	}
	if attr&attrHeaders != 0 {
		r.Headers, at = fieldAt(body, at)
	}
	r.Value, at = fieldAt(body, at)
	return at, at <= len(body)
}

// uvarintAt and fieldAt return the position after what they read. That lies
// beyond data once any has failed, so a record needs only one check.

func uvarintAt(data []byte, at int) (n uint64, next int) {
	for shift := uint(0); at < len(data); shift += 7 {
		c := data[at]
		at++
		if n |= uint64(c&0x7f) << (shift & 63); c < 0x80 {
			return n, at
		}
	}
	return 0, len(data) + 1
}

func fieldAt(data []byte, at int) (field []byte, next int) {
	size, at := uvarintAt(data, at)
	if at > len(data) || size > uint64(len(data)-at) {
		return nil, len(data) + 1
	}
	next = at + int(size)
	return data[at:next:next], next
}
