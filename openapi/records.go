package openapi

import (
	"encoding/json"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Record is a stored record. It has either a value or a binary value.
type Record struct {
	Partition int   `json:"partition"`
	Offset    int64 `json:"offset" format:"int64"`
	// The record's timestamp, in epoch milliseconds.
	Timestamp int64 `json:"timestamp" format:"int64"`
	// The time, in epoch milliseconds, before which queues do not deliver the record. For a record produced with a delay, it is the time of append plus the delay. Omitted if the record has no delivery time.
	DeliverAt *int64 `json:"deliver_at,omitempty" format:"int64"`
	// Null for a record without a key. Omitted if the record has key_base64.
	Key       *string `json:"key" binding:"optional" extensions:"x-nullable"`
	KeyBase64 []byte  `json:"key_base64,omitzero" binding:"optional" swaggertype:"string" format:"byte"`
	// Any JSON value, exactly as it was sent except that white space between tokens is removed.
	Value       json.RawMessage   `json:"value,omitempty" swaggertype:"object" extensions:"x-any"`
	ValueBase64 []byte            `json:"value_base64,omitzero" binding:"optional" swaggertype:"string" format:"byte"`
	Headers     map[string]string `json:"headers,omitempty"`
}

// NewRecord is a record to append. It needs either a value or a binary value.
type NewRecord struct {
	// The partition to store the record in. If it is omitted, the key picks the partition.
	Partition *int `json:"partition,omitempty"`
	// The record's timestamp, as epoch milliseconds or an RFC 3339 string. Default: the time of append.
	Timestamp *int64 `json:"timestamp,omitempty" format:"int64"`
	// Queues hold the record for this long after it is appended, for example "30s". At most half of the topic's retention. Not allowed together with deliver_at.
	Delay string `json:"delay,omitempty"`
	// Queues hold the record until this time, given as epoch milliseconds or an RFC 3339 string. A time in the past means now. At most half of the topic's retention from now.
	DeliverAt *int64 `json:"deliver_at,omitempty" format:"int64"`
	// The record's key, as a string. A number is also accepted, and is stored as a string of its digits.
	Key       *string `json:"key,omitempty"`
	KeyBase64 []byte  `json:"key_base64,omitzero" binding:"optional" swaggertype:"string" format:"byte"`
	// The record's value, which may be any JSON value, including null.
	Value       json.RawMessage   `json:"value,omitempty" swaggertype:"object" extensions:"x-any"`
	ValueBase64 []byte            `json:"value_base64,omitzero" binding:"optional" swaggertype:"string" format:"byte"`
	Headers     map[string]string `json:"headers,omitempty"`
}

// ProduceRequest holds the records to append.
type ProduceRequest struct {
	Records []NewRecord `json:"records"`
}

// ProduceReply says where the records went. Each is fsynced on every in-sync
// replica.
type ProduceReply struct {
	Count int `json:"count"`
	// One entry for each partition that received records, sorted by partition.
	Partitions []AppendedRange `json:"partitions"`
	// With detail=true, each record's partition and offset, in request order.
	Records []RecordPosition `json:"records,omitempty"`
	// With on_invalid=skip, the values that were skipped.
	Skipped []SkippedLine `json:"skipped,omitempty"`
}

// AppendedRange is the range of offsets that a produce request wrote to one partition.
type AppendedRange struct {
	Partition   int   `json:"partition"`
	FirstOffset int64 `json:"first_offset" format:"int64"`
	Count       int   `json:"count"`
}

// RecordPosition is where one record is stored.
type RecordPosition struct {
	Partition int   `json:"partition"`
	Offset    int64 `json:"offset" format:"int64"`
}

// SkippedLine identifies a value that was skipped because it was invalid or too large.
type SkippedLine struct {
	// The line of the request body on which the value starts, counted from 1.
	Line int         `json:"line"`
	Code apierr.Code `json:"code"`
}

// PartitionRecords is the reply to a fetch from one partition.
type PartitionRecords struct {
	Records []Record `json:"records"`
	// Pass this as "offset" to continue reading.
	NextOffset int64 `json:"next_offset" format:"int64"`
	// The offset of the oldest retained record.
	StartOffset int64 `json:"start_offset" format:"int64"`
	// Offset after the last committed record; null just after a leader change.
	EndOffset *int64 `json:"end_offset" format:"int64" extensions:"x-nullable"`
	// With a filter, the number of records that were left out because the filter failed on them.
	FilterErrors *int `json:"filter_errors,omitempty"`
}

// TopicRecords is the reply to a fetch from all of a topic's partitions.
type TopicRecords struct {
	Records []Record `json:"records"`
	// Pass this as "cursor" to continue reading.
	NextCursor string `json:"next_cursor"`
	// Records that retention removed before they were read.
	Skipped []SkippedRange `json:"skipped,omitempty"`
	// Partitions that could not be read. The cursor's position in them is unchanged.
	Errors []PartitionError `json:"errors,omitempty"`
	// With a filter, the number of records that were left out because the filter failed on them.
	FilterErrors *int `json:"filter_errors,omitempty"`
}

// SkippedRange is the offsets from "from" up to, but not including, "to".
type SkippedRange struct {
	Partition int   `json:"partition"`
	From      int64 `json:"from" format:"int64"`
	To        int64 `json:"to" format:"int64"`
}

// PartitionError is the reason why one partition could not be read.
type PartitionError struct {
	Partition int         `json:"partition"`
	Code      apierr.Code `json:"code"`
	Message   string      `json:"message"`
}
