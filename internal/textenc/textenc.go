// Package textenc has what the broker and the command line both need to know about the encoding
// of text: the names of charsets, and the signatures of data that is not plain UTF-8.
package textenc

import (
	"bytes"
	"fmt"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
)

// Charset returns the charset that has the given name in the WHATWG Encoding Standard. It returns
// nil if text in that charset needs no conversion to UTF-8, and for an empty name.
func Charset(name string) (encoding.Encoding, error) {
	// The standard reads US-ASCII as windows-1252, which would garble UTF-8 that has this label.
	if name == "" || strings.EqualFold(name, "utf-8") || strings.EqualFold(name, "us-ascii") {
		return nil, nil
	}
	switch charset, err := htmlindex.Get(name); {
	case err != nil || charset == encoding.Replacement: // Replacement turns any text into one U+FFFD.
		return nil, fmt.Errorf("%.40q is not a known charset, such as utf-8, utf-16le, iso-8859-1 or shift_jis", name)
	case charset == unicode.UTF8:
		return nil, nil
	default:
		return charset, nil
	}
}

// ByteOrderMark is U+FEFF in UTF-8.
const ByteOrderMark = "\uFEFF"

// TrimByteOrderMarks removes the byte order marks from the start of UTF-8 text. A line starts with
// one where files were joined.
func TrimByteOrderMarks(text []byte) []byte {
	for len(text) >= len(ByteOrderMark) && string(text[:len(ByteOrderMark)]) == ByteOrderMark {
		text = text[len(ByteOrderMark):]
	}
	return text
}

// SignatureBytes is how much of the start of the data the functions below may look at.
const SignatureBytes = 10

// These are the kinds of compression that Millrace can undo.
const (
	Gzip = "gzip"
	Zstd = "zstd"
)

// Compression returns the name of the compressed format whose signature data starts with, or "".
func Compression(data []byte) string {
	has := func(offset int, signature string) bool {
		return len(data) >= offset+len(signature) && string(data[offset:offset+len(signature)]) == signature
	}
	switch {
	case has(0, "\x1f\x8b"):
		return Gzip
	case has(0, "\x28\xb5\x2f\xfd"), has(0, "\x50\x2a\x4d\x18"): // pzstd starts with a skippable frame.
		return Zstd
	case has(0, "BZh") && has(4, "1AY&SY"):
		return "bzip2"
	case has(0, "\xfd7zXZ\x00"):
		return "xz"
	case has(0, "\x04\x22\x4d\x18"):
		return "lz4"
	case has(0, "PK\x03\x04"):
		return "zip"
	}
	return ""
}

// IsUnmarkedUTF16 reports whether every second one of the first four bytes is zero, as in UTF-16 that
// has no byte order mark. Such data can be valid UTF-8, and would be stored with those zeros. The result
// is only a reason to refuse data, never to decode it.
func IsUnmarkedUTF16(data []byte) bool {
	return len(data) >= 4 && (data[0] == 0) != (data[1] == 0) && (data[0] == 0) == (data[2] == 0) && (data[1] == 0) == (data[3] == 0)
}

// IsUTF32 reports whether data starts with a byte order mark of UTF-32. One of those begins like a
// mark of UTF-16, and would be decoded as such.
func IsUTF32(data []byte) bool {
	return bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")) || bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff"))
}
