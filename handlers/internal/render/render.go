// Package render writes records and produce replies as JSON, by appending
// straight from batch bytes: no reflection, and no allocation per record. Its
// output is that of the types in package openapi, and never has a line break.
package render

import (
	"strconv"

	"github.com/millrace-mq/millrace/openapi"
)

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

// closeArray ends an array whose elements were each followed by a comma.
func closeArray(dst []byte) []byte {
	if dst[len(dst)-1] == ',' {
		dst = dst[:len(dst)-1]
	}
	return append(dst, ']')
}
