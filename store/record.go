package store

import (
	"encoding/binary"
	"math"
)

// KeyKind says whether a record has a key, and whether the producer sent it as text or as binary data.
type KeyKind uint8

// A record has no key, a key that was sent as text, or a key that was sent as binary data.
const (
	NoKey KeyKind = iota
	TextKey
	BinaryKey
)

// Record is one entry of a log.
type Record struct {
	Offset       int64 // Offset is set when the record is read.
	Timestamp    int64 // Timestamp is in epoch milliseconds. It is always set when the record is read.
	HasTimestamp bool  // If HasTimestamp is false, Timestamp is the append time.
	KeyKind      KeyKind
	Key          []byte // Key holds the key's raw bytes, without JSON escapes.
	Binary       bool   // Binary is true if Value holds raw bytes, and false if it holds compact JSON.
	Value        []byte
	Headers      []byte // Headers is a compact JSON object, or is empty.
	// Deleted is true for a tombstone, which says that its key has no value any more. Builder.Add ignores
	// Value and Binary of a tombstone, and reading one sets Value to the JSON null.
	Deleted bool

	// DeliverAt is the time, in epoch milliseconds, before which queues do not deliver the record.
	// It is 0 if the record has no such time.
	DeliverAt int64
	// DelayMS states the delivery time as a number of milliseconds after the batch's append time.
	// It is stored as a delay, so a repeated request encodes to the same bytes. Builder.Add ignores
	// it unless it is positive and DeliverAt is 0. Reading a record that was stored with a delay
	// sets both fields: DeliverAt is then AppendTime plus DelayMS.
	DelayMS int64
	// AppendTime is when the leader appended the record, in epoch milliseconds. It is set when the record
	// is read.
	AppendTime int64
}

// hasDeliveryTime reports whether appendRecord stores a delivery time or a delay for r.
func (r *Record) hasDeliveryTime() bool { return r.DeliverAt != 0 || r.DelayMS > 0 }

// asProduced clears the delivery time of a record that was read with a delay, so that encoding it stores
// the delay again. It returns r.
func (r *Record) asProduced() *Record {
	if r.DelayMS > 0 {
		r.DeliverAt = 0
	}
	return r
}

// nullValue is the value of every tombstone that is read.
var nullValue = []byte("null")

// These are the bits of the attribute byte, which is the first byte of an encoded record.
const (
	attrKeyKind   = 0b11
	attrBinary    = 1 << 2
	attrTimestamp = 1 << 3
	attrHeaders   = 1 << 4
	attrDeliverAt = 1 << 5
	attrDelay     = 1 << 6
	attrDeleted   = 1 << 7
)

// appendRecord appends the encoding of r to buf. delta is the record's offset minus the base that
// decode will be given.
func appendRecord(buf []byte, r *Record, delta int) []byte {
	attrAt := len(buf)
	attr := byte(r.KeyKind) & attrKeyKind
	buf = binary.AppendUvarint(append(buf, 0), uint64(delta))
	if r.HasTimestamp {
		attr |= attrTimestamp
		buf = binary.AppendVarint(buf, r.Timestamp)
	}
	if r.DeliverAt != 0 {
		attr |= attrDeliverAt
		buf = binary.AppendVarint(buf, r.DeliverAt)
	} else if r.DelayMS > 0 {
		attr |= attrDelay
		buf = binary.AppendUvarint(buf, uint64(r.DelayMS))
	}
	if attr&attrKeyKind != 0 {
		buf = appendField(buf, r.Key)
	}
	if len(r.Headers) > 0 {
		attr |= attrHeaders
		buf = appendField(buf, r.Headers)
	}
	if r.Deleted {
		buf[attrAt] = attr | attrDeleted
		return appendField(buf, nil)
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

// decode fills r from the record that starts at body[at], and returns the position of the next record.
// r.AppendTime must already be set. ok is false if the record is malformed.
func (r *Record) decode(body []byte, at int, base int64) (next int, ok bool) {
	attr := body[at]
	delta, at := uvarintAt(body, at+1)
	r.Offset, r.Timestamp = base+int64(delta), r.AppendTime
	r.KeyKind, r.Binary = KeyKind(attr&attrKeyKind), attr&attrBinary != 0
	r.Key, r.Headers = nil, nil
	r.HasTimestamp, r.DeliverAt, r.DelayMS = false, 0, 0
	// Most records have no timestamp, delivery time or delay, so a single test skips them all.
	if attr&(attrTimestamp|attrDeliverAt|attrDelay) != 0 {
		var n uint64
		if attr&attrTimestamp != 0 {
			n, at = uvarintAt(body, at)
			r.Timestamp, r.HasTimestamp = decodeZigzag(n), true
		}
		if attr&(attrDeliverAt|attrDelay) != 0 {
			n, at = uvarintAt(body, at)
			r.setDeliveryTime(attr, n)
		}
	}
	if r.KeyKind != NoKey {
		size, start := uvarintAt(body, at)
		r.Key, at = fieldAt(body, start, size)
	}
	if attr&attrHeaders != 0 {
		size, start := uvarintAt(body, at)
		r.Headers, at = fieldAt(body, start, size)
	}
	size, start := uvarintAt(body, at)
	r.Value, at = fieldAt(body, start, size)
	if r.Deleted = attr&attrDeleted != 0; r.Deleted {
		r.Value = nullValue[:4:4]
	}
	return at, at <= len(body)
}

// decodeRewritten is decode for a record of a rewritten batch, whose append time and offset are stored
// relative to the previous record's. r must hold that append time, and *base the offset after that record.
func (r *Record) decodeRewritten(body []byte, at int, base *int64) (next int, ok bool) {
	elapsed, at := uvarintAt(body, at)
	if at >= len(body) {
		return at, false
	}
	r.AppendTime += int64(elapsed)
	next, ok = r.decode(body, at, *base)
	*base = r.Offset + 1
	return next, ok
}

// setDeliveryTime sets DeliverAt and DelayMS from the stored number n, whose meaning attr gives.
// If AppendTime plus the delay overflows, DeliverAt becomes the latest possible time.
func (r *Record) setDeliveryTime(attr byte, n uint64) {
	if attr&attrDeliverAt != 0 {
		r.DeliverAt = decodeZigzag(n)
		return
	}
	r.DelayMS = int64(min(n, math.MaxInt64))
	if r.DeliverAt = r.AppendTime + r.DelayMS; r.DeliverAt < r.AppendTime {
		r.DeliverAt = math.MaxInt64
	}
}

func decodeZigzag(n uint64) int64 { return int64(n>>1) ^ -int64(n&1) }

// uvarintAt and fieldAt return a value and the position after it. On malformed input that position is
// past the end of data, and it stays there in later calls. decode therefore checks for errors only
// once, at the end.

func uvarintAt(data []byte, at int) (n uint64, next int) {
	if at < len(data) && data[at] < 0x80 {
		return uint64(data[at]), at + 1
	}
	for shift := 0; at < len(data); shift += 7 {
		n |= uint64(data[at]&0x7f) << (shift & 63)
		if at++; data[at-1] < 0x80 {
			return n, at
		}
	}
	return 0, at + 1
}

func fieldAt(data []byte, at int, size uint64) (field []byte, next int) {
	if at > len(data) || size > uint64(len(data)-at) {
		return nil, len(data) + 1
	}
	next = at + int(size)
	return data[at:next:next], next
}
