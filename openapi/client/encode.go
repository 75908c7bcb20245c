package client

import (
	"bytes"
	"reflect"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/openapi"
)

// appendRecordLine appends a record as one line of NDJSON. It fails if the value is not JSON,
// which could otherwise change the meaning of the lines around it.
//
// The most common fields are written directly, because encodeJSON would be the largest cost of a
// Producer. Text that is not UTF-8 gets replacement characters either way.
func appendRecordLine(dst []byte, r openapi.NewRecord) ([]byte, error) {
	others := r
	others.Key, others.Value, others.Source, others.Sequence = nil, nil, "", nil
	if !reflect.ValueOf(&others).Elem().IsZero() || bytes.IndexByte(r.Value, '\n') >= 0 || !jsontext.Value(r.Value).IsValid(decodeOptions) {
		line, err := encodeJSON(r)
		return append(dst, line...), err
	}
	const roomForOtherText = 64
	dst = slices.Grow(dst, len(r.Value)+roomForOtherText)
	dst = append(append(dst, `{"value":`...), r.Value...)
	if r.Key != nil {
		dst, _ = jsontext.AppendQuote(append(dst, `,"key":`...), *r.Key)
	}
	if r.Source != "" {
		dst, _ = jsontext.AppendQuote(append(dst, `,"source":`...), r.Source)
	}
	if r.Sequence != nil {
		dst = strconv.AppendInt(append(dst, `,"sequence":`...), *r.Sequence, 10)
	}
	return append(dst, "}\n"...), nil
}
