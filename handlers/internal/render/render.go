// Package render writes records and produce replies as JSON, by appending
// straight from batch bytes: no reflection, and no allocation per record. Its
// output is that of the types in package openapi, and never has a line break.
package render

import (
	"encoding/base64"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/store"
)

// Record appends r as an openapi.Record.
func Record(dst []byte, partition int, r *store.Record) []byte {
	dst = number(dst, `{"partition":`, partition)
	dst = number(dst, `,"offset":`, r.Offset)
	dst = number(dst, `,"timestamp":`, r.Timestamp)
	switch r.KeyKind {
	case store.NoKey:
		dst = append(dst, `,"key":null`...)
	case store.TextKey:
		dst, _ = jsontext.AppendQuote(append(dst, `,"key":`...), r.Key) // a text key is valid UTF-8
	case store.BinaryKey:
		dst = binary(dst, `,"key_base64":`, r.Key)
	}
	if r.Binary {
		dst = binary(dst, `,"value_base64":`, r.Value)
	} else {
		dst = append(append(dst, `,"value":`...), r.Value...)
	}
	if len(r.Headers) > 0 {
		dst = append(append(dst, `,"headers":`...), r.Headers...)
	}
	return append(dst, '}')
}

// ProduceReply appends the reply.
func ProduceReply(dst []byte, reply *openapi.ProduceReply) []byte {
	dst = append(number(dst, `{"count":`, reply.Count), `,"partitions":[`...)
	for _, p := range reply.Partitions {
		dst = number(dst, `{"partition":`, p.Partition)
		dst = number(dst, `,"first_offset":`, p.FirstOffset)
		dst = append(number(dst, `,"count":`, p.Count), "},"...)
	}
	dst = closeArray(dst)
	if reply.Records != nil {
		dst = append(dst, `,"records":[`...)
		for _, r := range reply.Records {
			dst = number(dst, `{"partition":`, r.Partition)
			dst = append(number(dst, `,"offset":`, r.Offset), "},"...)
		}
		dst = closeArray(dst)
	}
	if reply.Skipped != nil {
		dst = append(dst, `,"skipped":[`...)
		for _, s := range reply.Skipped {
			dst = append(number(dst, `{"line":`, s.Line), `,"code":"`...)
			dst = append(append(dst, s.Code...), `"},`...)
		}
		dst = closeArray(dst)
	}
	return append(dst, '}')
}

func number[N int | int64](dst []byte, prefix string, n N) []byte {
	return strconv.AppendInt(append(dst, prefix...), int64(n), 10)
}

func binary(dst []byte, prefix string, data []byte) []byte {
	dst = append(append(dst, prefix...), '"')
	return append(base64.StdEncoding.AppendEncode(dst, data), '"')
}

// closeArray ends an array whose elements were each followed by a comma.
func closeArray(dst []byte) []byte {
	if dst[len(dst)-1] == ',' {
		dst = dst[:len(dst)-1]
	}
	return append(dst, ']')
}
