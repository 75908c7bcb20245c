package render

import (
	"encoding/base64"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/store"
)

// Records renders one record after another. The zero value is ready.
//
// Neighbours in a log mostly differ in nothing but the offset's last digit, so
// it keeps the text of the numbers and counts up in it.
type Records struct {
	// head is the text up to the key of the record that is expected next.
	head              []byte
	offsetEnd         int // in head
	partition         int
	offset, timestamp int64
}

// Append appends r as an openapi.Record.
func (e *Records) Append(dst []byte, partition int, r *store.Record) []byte {
	if len(e.head) == 0 || r.Offset != e.offset || r.Timestamp != e.timestamp || partition != e.partition {
		e.expect(partition, r.Offset, r.Timestamp)
	}
	dst = append(dst, e.head...)
	e.countUp()

	switch r.KeyKind {
	case store.NoKey:
		dst = append(dst, `,"key":null`...)
	case store.TextKey:
		if isPlain(r.Key) {
			dst = append(append(append(dst, `,"key":"`...), r.Key...), '"')
		} else {
			dst, _ = jsontext.AppendQuote(append(dst, `,"key":`...), r.Key) // a text key is valid UTF-8
		}
	case store.BinaryKey:
		dst = binary(append(dst, `,"key_base64":`...), r.Key)
	}
	if r.Binary {
		dst = binary(append(dst, `,"value_base64":`...), r.Value)
	} else {
		dst = append(append(dst, `,"value":`...), r.Value...)
	}
	if len(r.Headers) > 0 {
		dst = append(append(dst, `,"headers":`...), r.Headers...)
	}
	return append(dst, '}')
}

func (e *Records) expect(partition int, offset, timestamp int64) {
	e.partition, e.offset, e.timestamp = partition, offset, timestamp
	e.head = number(number(e.head[:0], `{"partition":`, partition), `,"offset":`, offset)
	e.offsetEnd = len(e.head)
	e.head = number(e.head, `,"timestamp":`, timestamp)
}

// countUp adds one to the offset, or empties head if that takes another digit.
func (e *Records) countUp() {
	e.offset++
	i := e.offsetEnd - 1
	for ; e.head[i] == '9'; i-- {
		e.head[i] = '0'
	}
	if e.head[i] == ':' {
		e.head = e.head[:0]
	} else {
		e.head[i]++
	}
}

var needsEscape = func() (table [256]byte) {
	for c := range ' ' {
		table[c] = 1
	}
	table['"'], table['\\'] = 1, 1
	return table
}()

// isPlain reports whether text can stand in a JSON string as it is.
func isPlain(text []byte) bool {
	var escapes byte
	for _, c := range text {
		escapes |= needsEscape[c]
	}
	return escapes == 0
}

func binary(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}
