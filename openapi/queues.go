package openapi

// These are the values of a queue's "ordering" setting.
const (
	OrderingKey  = "key"
	OrderingNone = "none"
)

// QueueSettings creates or changes a queue. A PUT gives the fields that are left out their
// defaults, and a PATCH leaves them as they are. The read-only fields of a Queue are ignored.
type QueueSettings struct {
	// How long a worker may hold a record before it is delivered again, from 1s to 12h. Default: 30s.
	Lease *string `json:"lease,omitzero" binding:"optional" example:"30s"`
	// After this many failed deliveries a record is dead. 0 means no limit. Default: 20.
	MaxAttempts *int `json:"max_attempts,omitzero" binding:"optional" example:"20"`
	// The wait after a record's first failure. It doubles with each failure, and up to 20% is added at random. Default: 1s.
	BackoffMin *string `json:"backoff_min,omitzero" binding:"optional" example:"1s"`
	// The longest wait between two attempts, at most 168h. Default: 5m.
	BackoffMax *string `json:"backoff_max,omitzero" binding:"optional" example:"5m"`
	// With "key", records that have the same key and partition are delivered one at a time, in order.
	// With "none", no record waits for another. Fixed at creation. Default: "key".
	Ordering string `json:"ordering,omitempty" validate:"omitempty,oneof=key none" example:"key"`
	// A CEL expression. The queue passes over records that do not match. "" removes the filter.
	Filter *string `json:"filter,omitzero" binding:"optional" example:""`
	// Where a new queue begins: earliest (default), latest, or a time. An existing queue ignores it.
	Start Origin `json:"start,omitempty" swaggertype:"string" example:"earliest"`
	// The largest number of records that may be leased at once, up to 1,000,000. Default: 10,000.
	MaxInFlight *int `json:"max_in_flight,omitzero" binding:"optional" example:"10000"`
	// A paused queue hands out nothing, but workers can still report on the records that they hold. Default: false.
	Paused *bool `json:"paused,omitzero" binding:"optional" example:"false"`
	// Makes the queue send its records to a URL instead of handing them to workers. {} turns that off.
	Push *PushSettings `json:"push,omitzero" binding:"optional"`
}

// These are the values of the "state" field in a queue's status.
const (
	QueueRunning = "running"
	QueuePaused  = "paused"
	QueueStalled = "stalled" // The queue or its owner has reached a limit on open records.
	QueueOffline = "offline" // The queue's owner is missing or did not answer.
	// The queue pushes, and its endpoint is unavailable. It sends one request at a time until that changes.
	QueueBackingOff = "backing_off"
)

// Queue is a work queue's settings and status.
type Queue struct {
	QueueStatus
	Lease       string `json:"lease" example:"30s"`
	MaxAttempts int    `json:"max_attempts"`
	BackoffMin  string `json:"backoff_min" example:"1s"`
	BackoffMax  string `json:"backoff_max" example:"5m"`
	Ordering    string `json:"ordering" example:"key"`
	Filter      string `json:"filter,omitempty"`
	Start       Origin `json:"start" swaggertype:"string" example:"earliest"`
	MaxInFlight int    `json:"max_in_flight"`
	Paused      bool   `json:"paused"`
	// Present if the queue sends its records to a URL.
	Push *Push `json:"push,omitempty"`
}

// QueueStatus holds the read-only fields of a Queue. The counts are null while the queue is offline.
type QueueStatus struct {
	Queue string `json:"queue"`
	Topic string `json:"topic"`
	// The broker that runs the queue; null without one.
	Owner *int `json:"owner" extensions:"x-nullable"`
	// The brokers that hold a copy of the queue's log.
	Replicas []int `json:"replicas"`
	// The brokers whose copy of the queue's log is in sync.
	ISR []int `json:"isr"`
	// One of running, paused, stalled (at a limit on open records), backing_off (the push endpoint is unavailable) and offline. More may be added.
	State string `json:"state" example:"running"`
	// Why the queue is offline, or why it was paused if no request paused it.
	Reason string `json:"reason,omitempty"`
	// The number of records that are not yet read, are ready for a worker, or wait for an earlier record with the same key.
	Backlog *int64 `json:"backlog" format:"int64" extensions:"x-nullable"`
	// The number of records that are leased to workers.
	Leased *int64 `json:"leased" format:"int64" extensions:"x-nullable"`
	// The number of records that are delayed or wait for their next attempt.
	Waiting *int64 `json:"waiting" format:"int64" extensions:"x-nullable"`
	// The number of records that were rejected or have used up their attempts.
	Dead *int64 `json:"dead" format:"int64" extensions:"x-nullable"`
	// Records acknowledged since the queue was created.
	Done *int64 `json:"done" format:"int64" extensions:"x-nullable"`
	// Records that retention removed before they were done, since the queue was created.
	Expired *int64 `json:"expired" format:"int64" extensions:"x-nullable"`
	// Records passed over because the filter could not be evaluated on them, since the queue was created.
	FilterErrors *int64 `json:"filter_errors" format:"int64" extensions:"x-nullable"`
	// When the oldest record that is due but not finished became due, in epoch milliseconds; null if there is none.
	OldestDue *int64 `json:"oldest_due" format:"int64" extensions:"x-nullable"`
	// Partitions that did not answer. The backlog leaves out their unread records.
	Errors []PartitionError `json:"errors,omitempty"`
	// Present if the queue pushes and is not offline.
	PushStatus *PushStatus `json:"push_status,omitempty"`
}

// QueueList is one page of queues, by topic and then by name.
type QueueList struct {
	Queues []Queue `json:"queues"`
	// Present if there are more pages. Pass it as "after" to get the next page.
	Next string `json:"next,omitempty"`
}

// ReceiveRequest asks a queue for records. Every field is optional.
type ReceiveRequest struct {
	// The largest number of records to lease, up to 10,000. Default: 1.
	Limit *int `json:"limit,omitempty" validate:"omitnil,min=1,max=10000" example:"1"`
	// The largest total size of the records. The first record is returned even if it is larger. Default: 4 MiB.
	MaxBytes *int64 `json:"max_bytes,omitempty" validate:"omitnil,min=1" format:"int64" example:"4194304"`
	// How long to wait if there is nothing to return. Default: 0s.
	Wait string `json:"wait,omitempty" example:"30s"`
	// How long the worker has for these records, from 1s to 12h. Default: the queue's lease.
	Lease string `json:"lease,omitempty" example:"30s"`
	// Receipts of finished records, which are acknowledged before new records are leased.
	Ack []string `json:"ack,omitempty" validate:"max=10000"`
}

// ReceiveReply holds the records that are now leased to the caller.
type ReceiveReply struct {
	Records []LeasedRecord `json:"records"`
	// The receipts in the request's "ack" that had no effect, because their leases were no longer valid.
	Stale []string `json:"stale,omitempty"`
	// Partitions that could not be read. Their records are delivered later.
	Errors []PartitionError `json:"errors,omitempty"`
}

// LeasedRecord is a record that one worker holds.
type LeasedRecord struct {
	Record
	// Names this lease in an ack, retry, release, extend or reject.
	Receipt string `json:"receipt"`
	// How many times the record has been delivered, including this time.
	Attempt int `json:"attempt"`
	// When the lease ends, in epoch milliseconds.
	LeaseExpires int64 `json:"lease_expires" format:"int64"`
}

// Receipts names the leases to acknowledge or release.
type Receipts struct {
	Receipts []string `json:"receipts" validate:"required,max=10000"`
}

// RetryRequest reports that processing leased records has failed, so the queue should retry
// them.
type RetryRequest struct {
	Receipts []string `json:"receipts" validate:"required,max=10000"`
	// How long until the records are delivered again, up to 168h. Default: the queue's backoff.
	Delay string `json:"delay,omitempty" example:"10s"`
	// What went wrong. It is cut to 1,024 bytes.
	Error string `json:"error,omitempty"`
}

// ExtendRequest extends leases, so that a worker has more time for their records.
type ExtendRequest struct {
	Receipts []string `json:"receipts" validate:"required,max=10000"`
	// The new length of the leases, counted from this request, from 1s to 12h. Default: the queue's lease.
	Lease string `json:"lease,omitempty" example:"30s"`
}

// RejectRequest marks leased records as dead at once, so the queue does not retry them.
type RejectRequest struct {
	Receipts []string `json:"receipts" validate:"required,max=10000"`
	// What went wrong. It is cut to 1,024 bytes.
	Error string `json:"error,omitempty"`
}

// QueueRecordList is one page of a queue's dead, leased or waiting records, by partition and offset.
type QueueRecordList struct {
	Records []QueueRecord `json:"records"`
	// Present if there are more pages. Pass it as "after" to get the next page.
	Next string `json:"next,omitempty"`
	// Partitions whose records are left out because they could not be read.
	Errors []PartitionError `json:"errors,omitempty"`
}

// QueueRecord is a record with its history in one queue.
type QueueRecord struct {
	Record
	// The number of deliveries so far.
	Attempt int `json:"attempt"`
	// The error of the latest failed attempt; null if no attempt has failed.
	Error *string `json:"error" extensions:"x-nullable"`
	// When the latest failed attempt ended, in epoch milliseconds.
	FailedAt *int64 `json:"failed_at" format:"int64" extensions:"x-nullable"`
	// For a leased record: when the lease ends, in epoch milliseconds.
	LeaseExpires int64 `json:"lease_expires,omitempty" format:"int64"`
	// For a waiting record: when it is due, in epoch milliseconds.
	Due int64 `json:"due,omitempty" format:"int64"`
}

// DeadSelection picks the dead records to redrive or discard. It needs either "records" or
// "all".
type DeadSelection struct {
	// The partition and offset of each record. Listed records that are not dead are ignored.
	Records []RecordPosition `json:"records,omitempty" validate:"max=10000"`
	All     bool             `json:"all,omitempty"`
}

// CountReply says how many records a call changed.
type CountReply struct {
	Count int `json:"count"`
}
