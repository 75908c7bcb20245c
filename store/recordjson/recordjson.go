// Package recordjson writes records as JSON, without reflection and without allocating for each
// record. The output has the form of an openapi.Record, and never contains a line break.
//
// This package is not a stable API and may change in any release. It is outside an internal
// folder only because both handlers and cluster import it.
package recordjson

import (
	"encoding/base64"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/store"
)

// Renderer renders records as JSON. The zero value is ready to use.
//
// Consecutive records usually have the same partition and timestamp, and offsets that differ only
// in their last digit. A Renderer therefore caches the text of these three fields and changes digits
// in place, which is faster than formatting the numbers again.
type Renderer struct {
	// prefix is the cached JSON text up to the end of the timestamp. It is valid for a record with
	// the partition, offset and timestamp below. That offset is a multiple of 10.
	prefix            []byte
	offsetEnd         int // the index in prefix after the offset's last digit
	partition         int
	offset, timestamp int64
}

// Append appends r to dst as the JSON of an openapi.Record. r.Offset must not be negative.
func (e *Renderer) Append(dst []byte, partition int, r *store.Record) []byte {
	if len(e.prefix) == 0 || uint64(r.Offset-e.offset) > 9 || r.Timestamp != e.timestamp || partition != e.partition {
		e.updatePrefix(partition, r.Offset-r.Offset%10, r.Timestamp)
	}
	// The last digit is set in the copy, because a processor stalls when it copies a byte that has just been changed.
	lastDigit := len(dst) + e.offsetEnd - 1
	dst = append(dst, e.prefix...)
	dst[lastDigit] = '0' + byte(r.Offset-e.offset)
	if r.DeliverAt != 0 {
		dst = strconv.AppendInt(append(dst, `,"deliver_at":`...), r.DeliverAt, 10)
	}

	switch r.KeyKind {
	case store.NoKey:
		dst = append(dst, `,"key":null`...)
	case store.TextKey:
		if needsNoEscapes(r.Key) {
			dst = append(append(append(dst, `,"key":"`...), r.Key...), '"')
		} else {
			dst, _ = jsontext.AppendQuote(append(dst, `,"key":`...), r.Key) // a text key is valid UTF-8
		}
	case store.BinaryKey:
		dst = appendBase64(append(dst, `,"key_base64":`...), r.Key)
	}
	if r.Deleted {
		dst = append(dst, `,"deleted":true`...)
	}
	if r.Binary {
		dst = appendBase64(append(dst, `,"value_base64":`...), r.Value)
	} else {
		dst = append(append(dst, `,"value":`...), r.Value...)
	}
	if len(r.Headers) > 0 {
		dst = append(append(dst, `,"headers":`...), r.Headers...)
	}
	return append(dst, '}')
}

// updatePrefix makes the prefix valid for the given values, and formats only what it must.
func (e *Renderer) updatePrefix(partition int, offset, timestamp int64) {
	kept := len(e.prefix) > 0 && partition == e.partition && (offset == e.offset || offset == e.offset+10 && e.addTenToOffset())
	if !kept {
		e.prefix = strconv.AppendInt(append(e.prefix[:0], `{"partition":`...), int64(partition), 10)
		e.prefix = strconv.AppendInt(append(e.prefix, `,"offset":`...), offset, 10)
		e.offsetEnd = len(e.prefix)
	}
	if !kept || timestamp != e.timestamp {
		e.prefix = strconv.AppendInt(append(e.prefix[:e.offsetEnd], `,"timestamp":`...), timestamp, 10)
	}
	e.partition, e.offset, e.timestamp = partition, offset, timestamp
}

// addTenToOffset changes the offset's digits in the prefix. It returns false, and leaves the prefix
// invalid, if the sum needs another digit.
func (e *Renderer) addTenToOffset() bool {
	i := e.offsetEnd - 2
	for ; e.prefix[i] == '9'; i-- {
		e.prefix[i] = '0'
	}
	e.prefix[i]++
	return e.prefix[i] <= '9' // The character before the first digit is a colon, which sorts after '9'.
}

var needsEscape = func() (table [256]byte) {
	for c := range ' ' {
		table[c] = 1
	}
	table['"'], table['\\'] = 1, 1
	return table
}()

// needsNoEscapes reports whether text can be put in a JSON string unchanged.
func needsNoEscapes(text []byte) bool {
	var escapes byte
	for _, c := range text {
		escapes |= needsEscape[c]
	}
	return escapes == 0
}

func appendBase64(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}
