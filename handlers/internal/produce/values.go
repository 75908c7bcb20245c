package produce

import (
	"cmp"
	"math"
	"net/http"
	"unicode/utf8"

	"github.com/millrace-mq/millrace/handlers/internal/body"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/ingest"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/store"
)

// These are the formats of a body that holds only values, without the fields of a record
// around them.
const formatJSON, formatLines, formatText, formatBinary = "json", "lines", "text", "binary"

var formatOfType = map[string]string{endpoint.TypeJSON: formatJSON, endpoint.TypeNDJSON: formatJSON, endpoint.TypeText: formatLines, endpoint.TypeBinary: formatBinary}

// Values appends a record for each value in the body.
//
// @ID				produceValues
// @Tags			produce
// @Summary		Append bare values
// @Description	For webhooks, log shippers and files. JSON gives a record for each top-level value, or for each element of a single array;
// @Description	lines gives one for each non-empty line; text and binary give one for the whole body, byte for byte.
// @Description	Except under binary, a body is first converted to UTF-8 from the charset that Content-Type names.
// @Accept			json,application/x-ndjson,plain,octet-stream
// @Param			topic			path		string					true	"Topic name"
// @Param			values			body		object					true	"The values"
// @Param			timeout			query		string					false	"How long the broker holds and retries the request; default 10s"
// @Param			detail			query		bool					false	"List each record's partition and offset"
// @Param			delay			query		string					false	"Queues hold the records for this long after the append, for example 30s. It applies to records without their own delay or deliver_at"
// @Param			deliver_at		query		string					false	"Queues hold the records until this time, in epoch milliseconds or RFC 3339. Give either this or delay"
// @Param			partition		query		int						false	"Partition for all of the records"
// @Param			expected_offset	query		int						false	"With partition: append only if the first record gets this offset"	format(int64)
// @Param			format			query		string					false	"Overrides what Content-Type implies"								Enums(json, lines, text, binary)
// @Param			key				query		string					false	"Key for records that get none from key_field"
// @Param			key_field		query		string					false	"Dotted path to the key in each value, such as user.id"
// @Param			timestamp_field	query		string					false	"Dotted path to the timestamp in each value: a date with a zone, or an epoch number whose unit follows from its size"
// @Param			split			query		bool					false	"False keeps a body that is a single array as one record"
// @Param			on_invalid		query		string					false	"skip stores the good values and lists the others. Broken JSON is skipped only in a body with one value a line"	Enums(fail, skip)
// @Param			headers			query		string					false	"Request headers to copy into each record with lower-case names, such as X-Event,X-Signature. Not Authorization or Cookie"
// @Param			idempotency_header	query	string					false	"The request header to use as the Idempotency-Key. A remembered key gets the first offsets, whatever the records hold"
// @Param			Idempotency-Key	header		string					false	"Makes a retry write only what is missing"
// @Success		200				{object}	openapi.ProduceReply	"Every record is fsynced on every in-sync replica"
// @Failure		409				{object}	openapi.ErrorReply		"For example upgrade_needed, if a record has a delivery time and some broker has not been upgraded"
// @Failure		422				{object}	openapi.ErrorReply		"record_invalid if a record does not satisfy the topic's require, or idempotency_mismatch"
// @Router			/v1/topics/{topic}/values [post]
func (a *API) Values(w http.ResponseWriter, r *http.Request) error {
	q, mediaType := endpoint.QueryOf(r), endpoint.ContentType(r)
	p := a.parseRequest(q)
	p.partition, p.expectedOffset = int(q.Int("partition", ingest.AnyPartition, 0, math.MaxInt64)), expectedOffsetOption(q)
	if p.expectedOffset != store.AnyOffset && p.partition == ingest.AnyPartition {
		q.Failf("expected_offset needs partition too")
	}
	format := cmp.Or(q.OneOf("format", formatJSON, formatLines, formatText, formatBinary), formatOfType[mediaType])
	options := valueOptions(r, q)
	options.Split = options.Split && mediaType != endpoint.TypeNDJSON
	p.idempotencyKey = idempotencyHeaderOption(r, q)
	if p.matchKeyOnly, p.keysFromBody = p.idempotencyKey != "", options.KeyField != ""; !p.matchKeyOnly {
		p.idempotencyKey = endpoint.IdempotencyKey(r, q)
	}
	if format != formatJSON && format != "" && options.KeyField+options.TimestampField != "" {
		q.Failf("key_field and timestamp_field need format=json, and this body's format is %s", format)
	}
	if err := q.Err(); err != nil {
		return err
	}
	switch format {
	case formatJSON:
		p.decode = withByteOrderMarkHandling(func(records *ingest.Request, body []byte) error { return records.DecodeJSONValues(body, options) })
	case formatLines:
		p.decode = withByteOrderMarkHandling(func(records *ingest.Request, body []byte) error { return records.DecodeTextLines(body, options) })
	case formatText:
		p.decode = func(records *ingest.Request, text []byte) error {
			if err := body.CheckText(text); err != nil {
				return err
			}
			return records.DecodeText(text, options)
		}
	case formatBinary:
		p.binary = true
		p.decode = func(records *ingest.Request, body []byte) error { return records.DecodeBinary(body, options) }
	default:
		return endpoint.UnsupportedType(mediaType, "implies no format; add format=json, format=lines, format=text or format=binary")
	}
	return a.produce(w, r, &p)
}

func valueOptions(r *http.Request, q *query.Query) *ingest.ValueOptions {
	options := &ingest.ValueOptions{Headers: headersOption(r, q)}
	if key, given := q.Lookup("key"); given {
		options.Key = append([]byte{}, key...)
		if !utf8.ValidString(key) {
			q.Failf("key is not valid UTF-8 text")
		}
	}
	options.KeyField, options.TimestampField = q.String("key_field"), q.String("timestamp_field")
	options.Split = q.Bool("split", true)
	options.SkipInvalid = q.OneOf("on_invalid", "fail", "skip") == "skip"
	return options
}
