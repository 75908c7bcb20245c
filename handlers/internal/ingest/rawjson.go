package ingest

import (
	"bytes"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// The functions in this file work on JSON whose grammar has been checked.

const whiteSpace = " \t\r\n"

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

func trimSpace(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	return text
}

func isBlank(text []byte) bool { return len(trimSpace(text)) == 0 }

func isNull(v []byte) bool { return v[0] == 'n' }

func isContainer(v []byte) bool { return v[0] == '{' || v[0] == '[' }

func isDelimited(v []byte) bool { return v[0] == '"' || isContainer(v) }

// appendCompact appends v without the white space between its tokens.
func appendCompact(dst, v []byte) []byte {
	copied := 0
	for i := 0; i < len(v); i++ {
		switch v[i] {
		case '"':
			i = closingQuote(v, i)
		case ' ', '\t', '\r', '\n':
			dst = append(dst, v[copied:i]...)
			copied = i + 1
		}
	}
	return append(dst, v[copied:]...)
}

// closingQuote returns the index of the quote that ends the string opened at v[i].
func closingQuote(v []byte, i int) int {
	for i++; v[i] != '"'; i++ {
		if v[i] == '\\' {
			i++
		}
	}
	return i
}

// memberEnd returns the index of the comma or brace that follows the member
// value which begins at v[i].
func memberEnd(v []byte, i int) int {
	for depth := 0; ; i++ {
		switch c := v[i]; {
		case c == '"':
			i = closingQuote(v, i)
		case depth == 0 && (c == ',' || c == '}'):
			return i
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
}

// unquote returns a JSON string's text, and whether that is valid Unicode.
// The text is a slice of v or, if it has escapes, of *scratch.
func unquote(v []byte, scratch *[]byte) (text []byte, ok bool) {
	if text = v[1 : len(v)-1]; bytes.IndexByte(text, '\\') < 0 {
		return text, utf8.Valid(text)
	}
	var err error
	*scratch, err = jsontext.AppendUnquote((*scratch)[:0], v)
	return *scratch, err == nil
}

// lookup returns what a dotted path leads to in a compact value, or nil if
// that is missing or null. A name may itself hold dots, as in {"log.level":1}.
// Of several matches the last counts, as it does for most JSON parsers.
func lookup(v []byte, path string, scratch *[]byte) (found []byte) {
	if v[0] != '{' {
		return nil
	}
	for i := 1; i < len(v) && v[i] == '"'; {
		colon := closingQuote(v, i) + 1
		end := memberEnd(v, colon+1)
		name, _ := unquote(v[i:colon], scratch)
		member := v[colon+1 : end]
		if n := len(name); path == string(name) {
			found = member
		} else if n < len(path) && path[n] == '.' && path[:n] == string(name) {
			if inner := lookup(member, path[n+1:], scratch); inner != nil {
				found = inner
			}
		}
		i = end + 1
	}
	if found != nil && isNull(found) {
		return nil
	}
	return found
}
