// Package render writes produce replies as JSON, without reflection and without allocating for
// each record. The output has the same form as the JSON of the types in package openapi, and never
// contains a line break.
package render

import (
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/openapi"
)

// ProduceReply appends the JSON of reply to dst.
func ProduceReply(dst []byte, reply *openapi.ProduceReply) []byte {
	dst = appendNumber(dst, `{"count":`, reply.Count)
	if reply.Duplicates > 0 {
		dst = appendNumber(dst, `,"duplicates":`, reply.Duplicates)
	}
	dst = append(dst, `,"partitions":[`...)
	for _, p := range reply.Partitions {
		dst = appendNumber(dst, `{"partition":`, p.Partition)
		dst = appendNumber(dst, `,"first_offset":`, p.FirstOffset)
		dst = append(appendNumber(dst, `,"count":`, p.Count), "},"...)
	}
	dst = closeArray(dst)
	if reply.Records != nil {
		dst = append(dst, `,"records":[`...)
		for _, r := range reply.Records {
			dst = appendNumber(dst, `{"partition":`, r.Partition)
			dst = appendNumber(dst, `,"offset":`, r.Offset)
			if r.Duplicate {
				dst = append(dst, `,"duplicate":true`...)
			}
			dst = append(dst, "},"...)
		}
		dst = closeArray(dst)
	}
	if reply.Skipped != nil {
		dst = append(dst, `,"skipped":[`...)
		for _, s := range reply.Skipped {
			dst = append(appendNumber(dst, `{"line":`, s.Line), `,"code":"`...)
			dst = append(append(dst, s.Code...), '"')
			if s.Message != "" {
				dst, _ = jsontext.AppendQuote(append(dst, `,"message":`...), s.Message) // Invalid UTF-8 becomes U+FFFD.
			}
			dst = append(dst, "},"...)
		}
		dst = closeArray(dst)
	}
	if reply.MissingKeyField > 0 {
		dst = appendNumber(dst, `,"missing_key_field":`, reply.MissingKeyField)
	}
	if reply.MissingTimestampField > 0 {
		dst = appendNumber(dst, `,"missing_timestamp_field":`, reply.MissingTimestampField)
	}
	return append(dst, '}')
}

// appendNumber appends prefix and then n in decimal.
func appendNumber[N int | int64](dst []byte, prefix string, n N) []byte {
	return strconv.AppendInt(append(dst, prefix...), int64(n), 10)
}

// closeArray removes the comma after an array's last element, if there is one, and appends
// "]".
func closeArray(dst []byte) []byte {
	if dst[len(dst)-1] == ',' {
		dst = dst[:len(dst)-1]
	}
	return append(dst, ']')
}
