package openapi

import "github.com/millrace-mq/millrace/openapi/apierr"

// ErrorReply is the body of every reply with an error status.
type ErrorReply struct {
	Error Error `json:"error"`
}

// Error says what went wrong.
type Error struct {
	Code apierr.Code `json:"code"`
	// Names the field, record index or line that caused the error.
	Message string `json:"message"`
	// True if the cause is temporary. A produce is safe to retry only under an Idempotency-Key.
	Retryable bool `json:"retryable"`
	// With offset_out_of_range, the partition's start; with corrupt_record, the first unreadable offset.
	StartOffset *int64 `json:"start_offset,omitempty" format:"int64"`
	// With offset_out_of_range, the partition's end; with corrupt_record, the next readable offset.
	EndOffset *int64 `json:"end_offset,omitempty" format:"int64"`
	// After a failed produce, the outcome for each partition. If it is absent, nothing was written.
	Partitions []PartitionOutcome `json:"partitions,omitempty"`
	// With stale_ack: the partitions that were not committed.
	Rejected []int `json:"rejected,omitempty"`
	// With stale_receipt: the receipts that had no effect.
	Stale []string `json:"stale,omitempty"`
}

// Outcome says whether the records that a produce request sent to one partition were stored.
type Outcome string

// A failed produce request has one of these outcomes for each partition.
const (
	OutcomeWritten  Outcome = "written"  // The records are committed.
	OutcomeRejected Outcome = "rejected" // The records will never be readable.
	OutcomeUnknown  Outcome = "unknown"  // The records may still become readable.
)

// PartitionOutcome is the outcome of a failed produce request for one partition.
type PartitionOutcome struct {
	Partition int     `json:"partition"`
	Outcome   Outcome `json:"outcome"`
	// The offset of the first record. Present only if the outcome is written, and not every record was a duplicate.
	FirstOffset *int64 `json:"first_offset,omitempty" format:"int64"`
}
