package openapi

import (
	"encoding/json"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Record is a stored record. It has either a value or a binary value.
type Record struct {
	Partition int   `json:"partition"`
	Offset    int64 `json:"offset" format:"int64"`
	// Epoch milliseconds.
	Timestamp int64 `json:"timestamp" format:"int64"`
	// Null for a record without a key; left out beside key_base64.
	Key       *string `json:"key" binding:"optional" extensions:"x-nullable"`
	KeyBase64 []byte  `json:"key_base64,omitzero" binding:"optional" swaggertype:"string" format:"byte"`
	// Any JSON, as it was sent but for white space between tokens.
	Value       json.RawMessage   `json:"value,omitempty" swaggertype:"object" extensions:"x-any"`
	ValueBase64 []byte            `json:"value_base64,omitzero" binding:"optional" swaggertype:"string" format:"byte"`
	Headers     map[string]string `json:"headers,omitempty"`
}

// NewRecord is a record to append. It needs either a value or a binary value.
type NewRecord struct {
	// Without one, the key picks the partition.
	Partition *int `json:"partition,omitempty"`
	// Epoch milliseconds; an RFC 3339 string is taken too. Default: the time of append.
	Timestamp *int64 `json:"timestamp,omitempty" format:"int64"`
	// A number is taken too, as its digits.
	Key       *string `json:"key,omitempty"`
	KeyBase64 []byte  `json:"key_base64,omitzero" binding:"optional" swaggertype:"string" format:"byte"`
	// Any JSON, null included.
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
	// One entry for each partition written to, by number.
	Partitions []AppendedRange `json:"partitions"`
	// With detail=true: each record's place, in request order.
	Records []RecordPosition `json:"records,omitempty"`
	// With on_invalid=skip: what was left out.
	Skipped []SkippedLine `json:"skipped,omitempty"`
}

// AppendedRange is one partition's share of a produce request.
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

// SkippedLine is an unreadable or oversized part of a body.
type SkippedLine struct {
	// The line on which it starts, counted from 1.
	Line int         `json:"line"`
	Code apierr.Code `json:"code"`
}

// PartitionRecords is the reply to a fetch from one partition.
type PartitionRecords struct {
	Records []Record `json:"records"`
	// Pass it as "offset" to go on.
	NextOffset int64 `json:"next_offset" format:"int64"`
	// Offset of the oldest record held.
	StartOffset int64 `json:"start_offset" format:"int64"`
	// Offset after the last committed record; null just after a leader change.
	EndOffset *int64 `json:"end_offset" format:"int64" extensions:"x-nullable"`
	// With a filter: how many records were left out because it failed on them.
	FilterErrors *int `json:"filter_errors,omitempty"`
}

// TopicRecords is the reply to a fetch from all of a topic's partitions.
type TopicRecords struct {
	Records []Record `json:"records"`
	// Pass it as "cursor" to go on.
	NextCursor string `json:"next_cursor"`
	// Records that retention removed before they were read.
	Skipped []SkippedRange `json:"skipped,omitempty"`
	// Partitions that could not be read; the cursor keeps its place in them.
	Errors []PartitionError `json:"errors,omitempty"`
	// With a filter: how many records were left out because it failed on them.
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
