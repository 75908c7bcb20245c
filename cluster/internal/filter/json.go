package filter

import (
	"bytes"
	"strconv"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/millrace-mq/millrace/store/rawjson"
)

// The functions in this file require valid, compact JSON, which is how records store it.

// jsonToCEL converts JSON text to a CEL value. An object is not decoded until its members are
// used.
func jsonToCEL(text []byte, m *costMeter) ref.Val {
	if text[0] == '{' {
		return &jsonObject{text: text, meter: m}
	}
	m.chargeOrAbort(len(text))
	switch text[0] {
	case '[':
		var elements []ref.Val
		for element := range rawjson.Elements(text) {
			m.chargeOrAbort(elementCost)
			elements = append(elements, jsonToCEL(element, m))
		}
		return types.NewRefValList(types.DefaultTypeAdapter, elements)
	case '"':
		return types.String(rawjson.Unquote(text, new([]byte)))
	case 't', 'f':
		return types.Bool(text[0] == 't')
	case 'n':
		return types.NullValue
	}
	return decodeNumber(text)
}

// decodeNumber converts a JSON number. An integer that fits in 64 bits stays exact. Any other
// number becomes the nearest double, or infinity if it is too large, as 1e400 is.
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
