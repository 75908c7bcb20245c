package body

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// lowestMarkByte is the lowest byte that a byte order mark can begin with.
const lowestMarkByte = 0xEF

// Text returns the body without its byte order mark, as UTF-8 if the mark
// says UTF-16. It validates nothing, and copies only a body that may be marked.
func Text(data []byte) ([]byte, error) {
	if len(data) == 0 || data[0] < lowestMarkByte {
		return data, nil
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}
