package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/openapi"
)

const ndjson = "application/x-ndjson"

// ProduceOptions apply to every way of producing. The zero value is ready.
type ProduceOptions struct {
	// Partition takes all the records; without it, their keys decide.
	Partition *int
	// ExpectedOffset appends only if the first record gets that offset. It
	// needs Partition.
	ExpectedOffset *int64
	// IdempotencyKey makes a repeat of the call store nothing twice. Without
	// one, a random key covers the Client's own retries.
	IdempotencyKey string
	// Timeout is how long a broker holds each attempt. Default 10 s.
	Timeout time.Duration
	// Detail asks for each record's place in the reply.
	Detail bool
}

// Format says how a body of bare values is cut into records.
type Format string

// The formats, named by the media types that they travel as.
const (
	// FormatJSON is one record for each top-level value or, if the body is a single
	// array, for each element.
	FormatJSON Format = "application/json"
	// FormatNDJSON is one record for each top-level value, arrays included.
	FormatNDJSON Format = ndjson
	// FormatLines is one string for each line that is not empty.
	FormatLines Format = "text/plain"
	// FormatBinary is one record, byte for byte.
	FormatBinary Format = "application/octet-stream"
)

// ValuesOptions say how bare values become records. The zero value is ready.
type ValuesOptions struct {
	ProduceOptions
	// Format defaults to FormatJSON.
	Format Format
	// Key is every record's key.
	Key *string
	// KeyField and TimestampField are paths into each value, such as "user.id".
	KeyField, TimestampField string
	// SkipInvalid stores the good lines, and lists the others in the reply.
	SkipInvalid bool
}

// Produce appends records, and returns once they are fsynced on every in-sync
// replica. See ErrUncertain for what an error means.
func (c *Client) Produce(ctx context.Context, topic string, records []openapi.NewRecord, o ProduceOptions) (openapi.ProduceReply, error) {
	if records == nil {
		records = []openapi.NewRecord{}
	}
	body, err := encode(openapi.ProduceRequest{Records: records})
	if err != nil {
		return openapi.ProduceReply{}, err
	}
	return c.produce(ctx, request{path: recordsPath(topic, o.Partition), query: params{}, contentType: string(FormatJSON), body: body}, o)
}

// ProduceNDJSON is Produce for records that are already encoded, one a line,
// as a stream exports them.
func (c *Client) ProduceNDJSON(ctx context.Context, topic string, body []byte, o ProduceOptions) (openapi.ProduceReply, error) {
	return c.produce(ctx, request{path: recordsPath(topic, o.Partition), query: params{}, contentType: ndjson, body: body}, o)
}

// ProduceValues is Produce for a body of bare values.
func (c *Client) ProduceValues(ctx context.Context, topic string, body []byte, o ValuesOptions) (openapi.ProduceReply, error) {
	query := params{}
	setOptional(query, "partition", o.Partition)
	setOptional(query, "key", o.Key)
	setNonZero(query, "key_field", o.KeyField)
	setNonZero(query, "timestamp_field", o.TimestampField)
	if o.SkipInvalid {
		setNonZero(query, "on_invalid", "skip")
	}
	r := request{path: topicPath(topic) + "/values", query: query, contentType: string(cmp.Or(o.Format, FormatJSON)), body: body}
	return c.produce(ctx, r, o.ProduceOptions)
}

func (c *Client) produce(ctx context.Context, r request, o ProduceOptions) (openapi.ProduceReply, error) {
	if o.ExpectedOffset != nil && o.Partition == nil {
		return openapi.ProduceReply{}, errors.New("an expected offset needs a partition")
	}
	setOptional(r.query, "expected_offset", o.ExpectedOffset)
	setNonZero(r.query, "timeout", o.Timeout)
	setNonZero(r.query, "detail", o.Detail)
	r.method, r.hold, r.idempotencyKey = http.MethodPost, o.Timeout, cmp.Or(o.IdempotencyKey, rand.Text())
	return call[openapi.ProduceReply](ctx, c, r)
}

// recordsPath is the route of one partition's records or, with nil, the topic's.
func recordsPath(topic string, partition *int) string {
	if partition == nil {
		return topicPath(topic) + "/records"
	}
	return partitionPath(topic, *partition) + "/records"
}
