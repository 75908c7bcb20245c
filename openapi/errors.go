package openapi

import "github.com/millrace-mq/millrace/openapi/apierr"

// ErrorReply is the body of every reply with an error status.
type ErrorReply struct {
	Error Error `json:"error"`
}

// Error says what went wrong.
type Error struct {
	Code apierr.Code `json:"code"`
	// Names the field, record index or line at fault.
	Message string `json:"message"`
	// The cause is passing. A produce is safe to retry only under an Idempotency-Key.
	Retryable bool `json:"retryable"`
	// With offset_out_of_range, the partition's start; with corrupt_record, the first unreadable offset.
	StartOffset *int64 `json:"start_offset,omitempty" format:"int64"`
	// With offset_out_of_range, the partition's end; with corrupt_record, the next readable offset.
	EndOffset *int64 `json:"end_offset,omitempty" format:"int64"`
	// After a failed produce: what became of each partition's share. Without it, nothing was written.
	Partitions []PartitionOutcome `json:"partitions,omitempty"`
	// With stale_ack: the partitions that were not committed.
	Rejected []int `json:"rejected,omitempty"`
}

// Outcome is what became of a partition's share of a produce request.
type Outcome string

// The outcomes.
const (
	OutcomeWritten  Outcome = "written"  // committed
	OutcomeRejected Outcome = "rejected" // never readable
	OutcomeUnknown  Outcome = "unknown"  // may yet become readable
)

// PartitionOutcome is what became of one partition's share of a failed produce.
type PartitionOutcome struct {
	Partition int     `json:"partition"`
	Outcome   Outcome `json:"outcome"`
	// Present if the share was written.
	FirstOffset *int64 `json:"first_offset,omitempty" format:"int64"`
}
