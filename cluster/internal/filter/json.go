package filter

import (
	"bytes"
	"iter"
	"strconv"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/go-json-experiment/json/jsontext"
)

// The functions in this file work on JSON as it is stored: valid and compact.

// decode returns a JSON value as CEL sees it. Objects stay text until they are used.
func decode(text []byte, m *meter) ref.Val {
	if text[0] == '{' {
		return &object{text: text, meter: m}
	}
	m.charge(len(text))
	switch text[0] {
	case '[':
		var elements []ref.Val
		for at := 1; at < len(text)-1; {
			m.charge(elementCost)
			end := valueEnd(text, at)
			elements, at = append(elements, decode(text[at:end], m)), end+1
		}
		return types.NewRefValList(types.DefaultTypeAdapter, elements)
	case '"':
		return types.String(unquote(text))
	case 't', 'f':
		return types.Bool(text[0] == 't')
	case 'n':
		return types.NullValue
	}
	return decodeNumber(text)
}

// decodeNumber keeps integers of 64 bits exact. Other numbers become the
// nearest double, which is an infinity for 1e400.
func decodeNumber(text []byte) ref.Val {
	if !bytes.ContainsAny(text, ".eE") {
		if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
			return types.Int(n)
		}
		if n, err := strconv.ParseUint(string(text), 10, 64); err == nil {
			return types.Uint(n)
		}
	}
	n, _ := strconv.ParseFloat(string(text), 64)
	return types.Double(n)
}

// unquote returns a string's text, with U+FFFD for half a surrogate pair.
func unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, quoted)
	return text
}

// members yields an object's names, unquoted, with their values.
func members(text []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for at := 1; at < len(text)-1; {
			colon := stringEnd(text, at)
			end := valueEnd(text, colon+1)
			if !yield(unquote(text[at:colon]), text[colon+1:end]) {
				return
			}
			at = end + 1
		}
	}
}

// valueEnd returns the index after the value that begins at an index of a container.
func valueEnd(container []byte, at int) int {
	depth := 0
	for {
		switch container[at] {
		case '"':
			at = stringEnd(container, at)
			continue
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return at
			}
		case ',':
			if depth == 0 {
				return at
			}
		}
		at++
	}
}

// stringEnd returns the index after the string that begins at an index.
func stringEnd(text []byte, at int) int {
	for {
		at += 1 + bytes.IndexByte(text[at+1:], '"')
		escaped := false
		for i := at - 1; text[i] == '\\'; i-- {
			escaped = !escaped
		}
		if !escaped {
			return at + 1
		}
	}
}
