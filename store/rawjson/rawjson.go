// Package rawjson checks and walks JSON text in place, without decoding it and without
// allocating. It serves the code that runs for every record, in produce requests and in
// filters. Other code should use the jsontext library.
//
// This package is not a stable API and may change in any release. It is outside an internal
// folder only because handlers, cluster and cmd all import it.
//
// Scan accepts any input. The other functions require JSON that Scan has accepted, and may
// panic on anything else. Members and Elements also require compact JSON, which has no white
// space between tokens. Record values and headers are stored in that form.
package rawjson

import (
	"bytes"
	"iter"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// Members yields the name and value of each member of a compact object, in
// order. The name is still in its quotes. Both are slices of object.
func Members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for i := 1; i < len(object)-1; {
			colon := skipString(object, i)
			end := skipValue(object, colon+1)
			if !yield(object[i:colon], object[colon+1:end]) {
				return
			}
			i = end + 1
		}
	}
}

// Elements yields each element of a compact array, as a slice of array.
func Elements(array []byte) iter.Seq[[]byte] {
	return func(yield func(element []byte) bool) {
		for i := 1; i < len(array)-1; {
			end := skipValue(array, i)
			if !yield(array[i:end]) {
				return
			}
			i = end + 1
		}
	}
}

// AppendCompact appends value to dst without the white space between its tokens.
func AppendCompact(dst, value []byte) []byte {
	copied := 0
	for i := 0; i < len(value); i++ {
		switch value[i] {
		case '"':
			i = skipString(value, i) - 1
		case ' ', '\t', '\r', '\n':
			dst = append(dst, value[copied:i]...)
			copied = i + 1
		}
	}
	return append(dst, value[copied:]...)
}

// Unquote returns the text of a JSON string. If the string has no escapes, the
// text is a slice of quoted. Otherwise the text is written to *scratch, and an
// escape that is half a surrogate pair becomes U+FFFD.
func Unquote(quoted []byte, scratch *[]byte) []byte {
	if bytes.IndexByte(quoted, '\\') >= 0 {
		*scratch, _ = jsontext.AppendUnquote((*scratch)[:0], quoted)
		return *scratch
	}
	return quoted[1 : len(quoted)-1]
}

// UnquoteStrict is like Unquote, and also reports whether the string is valid
// Unicode.
func UnquoteStrict(quoted []byte, scratch *[]byte) (text []byte, ok bool) {
	if text = quoted[1 : len(quoted)-1]; bytes.IndexByte(text, '\\') < 0 {
		return text, utf8.Valid(text)
	}
	var err error
	*scratch, err = jsontext.AppendUnquote((*scratch)[:0], quoted)
	return *scratch, err == nil
}

// skipValue returns the index of the comma or closing bracket that follows the
// value at container[i]. It is faster than Scan because it checks nothing.
func skipValue(container []byte, i int) int {
	for depth := 0; ; i++ {
		switch container[i] {
		case '"':
			i = skipString(container, i) - 1
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return i
			}
		case ',':
			if depth == 0 {
				return i
			}
		}
	}
}

// skipString returns the index after the string whose opening quote is text[i].
func skipString(text []byte, i int) int {
	// Most strings are short, and a plain loop reads those faster than IndexByte.
	const shortBytes = 12
	for limit := i + shortBytes; i < limit; {
		i++
		switch text[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
	}
	for {
		i += 1 + bytes.IndexByte(text[i+1:], '"')
		escaped := false
		for j := i - 1; text[j] == '\\'; j-- {
			escaped = !escaped
		}
		if !escaped {
			return i + 1
		}
	}
}
