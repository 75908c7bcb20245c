package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/openapi"
)

const ndjson = "application/x-ndjson"

// ProduceOptions apply to every produce method. The zero value is valid.
type ProduceOptions struct {
	// Partition is the partition for all the records. If it is nil, each record's key decides.
	Partition *int
	// ExpectedOffset makes the call fail unless the first record would get this offset. It
	// requires Partition.
	ExpectedOffset *int64
	// IdempotencyKey lets the caller repeat the call without storing records twice. If it is
	// empty, the Client uses a random key, which protects only its own retries.
	IdempotencyKey string
	// Timeout is how long the broker may work on each attempt. The default is 10 s.
	Timeout time.Duration
	// Detail adds each record's partition and offset to the reply.
	Detail bool
	// Delay makes queues hold the records for this long after they are appended, and
	// DeliverAt makes queues hold them until that time. Set at most one of the two. They
	// apply to the records that have no Delay or DeliverAt of their own.
	Delay     time.Duration
	DeliverAt time.Time
}

// Format says how a body of bare values is split into records.
type Format string

// Except for FormatText, each format's value is the Content-Type that the request is sent with.
const (
	// FormatJSON makes one record for each top-level value or, if the body is a single
	// array, for each element.
	FormatJSON Format = "application/json"
	// FormatNDJSON makes one record for each top-level value, arrays included.
	FormatNDJSON Format = ndjson
	// FormatLines makes a record with a string value for each line that is not empty.
	FormatLines Format = "text/plain"
	// FormatText stores the whole body, which must be UTF-8, as one record with a string value.
	// The string has the body's exact bytes.
	FormatText Format = "text"
	// FormatBinary stores the whole body as one record, byte for byte.
	FormatBinary Format = "application/octet-stream"
)

// ValuesOptions say how bare values become records. The zero value is valid.
type ValuesOptions struct {
	ProduceOptions
	// Format says how the body is split into records. The default is FormatJSON.
	Format Format
	// Key, if it is set, becomes the key of every record.
	Key *string
	// KeyField and TimestampField name the fields of each value that supply the record's key and
	// timestamp. Each is a path such as "user.id". The reply counts the values that lack them.
	KeyField, TimestampField string
	// SkipInvalid stores the valid values and lists the invalid ones in the reply, the first 100
	// with their reasons.
	SkipInvalid bool
	// MatchKeyOnly makes a call with a remembered IdempotencyKey return the first call's offsets,
	// even if its body differs. It suits a webhook's delivery id, and is the route's option
	// idempotency_header.
	MatchKeyOnly bool
	// Headers, if it is set, holds HTTP headers that are sent with the body and copied into every
	// record, under lower-case names. A program that relays a webhook passes the signature this way.
	Headers *http.Header
}

// Produce appends records, and returns once they are fsynced on every in-sync
// replica. See ErrUncertain for what an error means.
func (c *Client) Produce(ctx context.Context, topic string, records []openapi.NewRecord, o ProduceOptions) (openapi.ProduceReply, error) {
	if records == nil {
		records = []openapi.NewRecord{}
	}
	body, err := encodeJSON(openapi.ProduceRequest{Records: records})
	if err != nil {
		return openapi.ProduceReply{}, err
	}
	return c.produce(ctx, request{path: recordsPath(topic, o.Partition), query: queryParams{}, contentType: string(FormatJSON), body: body}, o)
}

// ProduceNDJSON is like Produce for records that are already encoded as NDJSON, such as an
// export.
func (c *Client) ProduceNDJSON(ctx context.Context, topic string, body []byte, o ProduceOptions) (openapi.ProduceReply, error) {
	return c.produce(ctx, request{path: recordsPath(topic, o.Partition), query: queryParams{}, contentType: ndjson, body: body}, o)
}

// ProduceValues is like Produce for a body that holds only values, without the other fields of
// a record.
func (c *Client) ProduceValues(ctx context.Context, topic string, body []byte, o ValuesOptions) (openapi.ProduceReply, error) {
	query := queryParams{}
	setOptional(query, "partition", o.Partition)
	setOptional(query, "key", o.Key)
	setNonZero(query, "key_field", o.KeyField)
	setNonZero(query, "timestamp_field", o.TimestampField)
	if o.SkipInvalid {
		setNonZero(query, "on_invalid", "skip")
	}
	if o.MatchKeyOnly {
		setNonZero(query, "idempotency_header", "Idempotency-Key")
	}
	r := request{path: topicPath(topic) + "/values", query: query, contentType: string(cmp.Or(o.Format, FormatJSON)), body: body}
	if o.Headers != nil {
		r.header = *o.Headers
		setNonZero(query, "headers", strings.Join(slices.Sorted(maps.Keys(r.header)), ","))
	}
	if o.Format == FormatText {
		r.contentType = "text/plain"
		setNonZero(query, "format", "text")
	}
	return c.produce(ctx, r, o.ProduceOptions)
}

func (c *Client) produce(ctx context.Context, r request, o ProduceOptions) (openapi.ProduceReply, error) {
	if o.ExpectedOffset != nil && o.Partition == nil {
		return openapi.ProduceReply{}, errors.New("an expected offset needs a partition")
	}
	setOptional(r.query, "expected_offset", o.ExpectedOffset)
	setNonZero(r.query, "timeout", o.Timeout)
	setNonZero(r.query, "detail", o.Detail)
	setNonZero(r.query, "delay", o.Delay)
	if !o.DeliverAt.IsZero() {
		setOptional(r.query, "deliver_at", new(o.DeliverAt.UnixMilli()))
	}
	r.method, r.brokerWait, r.idempotencyKey = http.MethodPost, o.Timeout, cmp.Or(o.IdempotencyKey, rand.Text())
	return call[openapi.ProduceReply](ctx, c, r)
}

// recordsPath returns the path of a partition's records, or of the whole topic's if partition
// is nil.
func recordsPath(topic string, partition *int) string {
	if partition == nil {
		return topicPath(topic) + "/records"
	}
	return partitionPath(topic, *partition) + "/records"
}
