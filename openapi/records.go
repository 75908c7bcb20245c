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
	// True for a tombstone, which deletes its key. Its value is null. Omitted for any other record.
	Deleted bool `json:"deleted,omitzero" binding:"optional"`
	// Any JSON value, exactly as it was sent except that white space between tokens is removed.
	Value       json.RawMessage   `json:"value,omitempty" swaggertype:"object" extensions:"x-any"`
	ValueBase64 []byte            `json:"value_base64,omitzero" binding:"optional" swaggertype:"string" format:"byte"`
	Headers     map[string]string `json:"headers,omitempty"`
}

// NewRecord is a record to append. It needs either a value or a binary value, unless it is a tombstone.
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
	// True for a tombstone, which deletes its key from a compacted topic. It needs a key, and its value must be omitted or null.
	Deleted bool `json:"deleted,omitzero" binding:"optional"`
	// The record's value, which may be any JSON value, including null.
	Value       json.RawMessage   `json:"value,omitempty" swaggertype:"object" extensions:"x-any"`
	ValueBase64 []byte            `json:"value_base64,omitzero" binding:"optional" swaggertype:"string" format:"byte"`
	Headers     map[string]string `json:"headers,omitempty"`
	// Names where the record came from, by the rules for names. It needs sequence. Fetches return neither.
	Source string `json:"source,omitempty" example:"enrich.8f3a.0"`
	// The record's number within its source, from 0. A partition drops the record if it has already stored this sequence or a higher one for the source.
	Sequence *int64 `json:"sequence,omitempty" format:"int64" minimum:"0"`
}

// ProduceRequest holds the records to append.
type ProduceRequest struct {
	Records []NewRecord `json:"records"`
}

// ProduceReply says where the records went. Each is fsynced on every in-sync
// replica.
type ProduceReply struct {
	// The number of records that were stored.
	Count int `json:"count"`
	// The number of records that were dropped because their sequence was at or below their source's mark. Omitted if it is 0.
	Duplicates int `json:"duplicates,omitzero" binding:"optional"`
	// One entry for each partition that stored records, sorted by partition.
	Partitions []AppendedRange `json:"partitions"`
	// With detail=true, each record's partition and offset, in request order.
	Records []RecordPosition `json:"records,omitempty"`
	// With on_invalid=skip, the values that were skipped.
	Skipped []SkippedLine `json:"skipped,omitempty"`
	// With key_field, the number of records in whose value that field was missing or null. Omitted if it is 0.
	MissingKeyField int `json:"missing_key_field,omitzero" binding:"optional"`
	// With timestamp_field, the number of records in whose value that field was missing or null. Omitted if it is 0.
	MissingTimestampField int `json:"missing_timestamp_field,omitzero" binding:"optional"`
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
	// Only in a produce reply: true if the record was dropped as a duplicate. Its offset is then -1.
	Duplicate bool `json:"duplicate,omitzero" binding:"optional"`
}

// SkippedLine identifies a value that was skipped because it was invalid, was too large or failed the topic's require.
type SkippedLine struct {
	// The line of the request body on which the value starts, counted from 1.
	Line int         `json:"line"`
	Code apierr.Code `json:"code"`
	// Why the value was skipped, in at most 500 characters. Only the first 100 skipped values of a request have it.
	Message string `json:"message,omitempty"`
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
	// The id of the topic that was read.
	TopicID string `json:"topic_id,omitempty"`
	// The partition's generation when the records were read.
	Generation int64 `json:"generation" format:"int64"`
}

// Generations gives, by partition, the generation to which a reply's records belong.
type Generations map[int]int64

// TopicRecords is the reply to a fetch from all of a topic's partitions.
type TopicRecords struct {
	Records []Record `json:"records"`
	// Pass this as "cursor" to continue reading.
	NextCursor string `json:"next_cursor"`
	// Records that retention removed before they were read.
	Skipped []SkippedRange `json:"skipped,omitempty"`
	// Partitions in which compaction removed a tombstone before the cursor reached it. The reader may still hold a deleted key, and should start again from the beginning.
	MissedDeletes []int `json:"missed_deletes,omitempty"`
	// Partitions that could not be read. The cursor's position in them is unchanged.
	Errors []PartitionError `json:"errors,omitempty"`
	// With a filter, the number of records that were left out because the filter failed on them.
	FilterErrors *int `json:"filter_errors,omitempty"`
	// The id of the topic that was read.
	TopicID string `json:"topic_id,omitempty"`
	// For each partition that has records in the reply, its generation when they were read.
	Generations Generations `json:"generations,omitempty" swaggertype:"object,integer" extensions:"x-int64-values"`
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
