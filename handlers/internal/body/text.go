package body

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// lowestBOMByte is the lowest first byte of any byte order mark. A body that starts with a
// lower byte has no mark.
const lowestBOMByte = 0xEF

// DecodeByteOrderMark removes the byte order mark from data, and converts data to UTF-8 if the mark
// says UTF-16. It does not check that the text is valid. It copies data only if the first byte
// could start a mark.
func DecodeByteOrderMark(data []byte) ([]byte, error) {
	if len(data) == 0 || data[0] < lowestBOMByte {
		return data, nil
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}
