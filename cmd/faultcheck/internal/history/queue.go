package history

import "time"

// Queue holds the events of the run's single work queue. The queue is ordered by
// key, reads the run's topic from the beginning, and is never reset.
//
// The checker relies on three rules that the clients follow. An extension asks for the
// lease's original length, so it never shortens the lease. A record is redriven only
// after it has been added to Deaths. No record is discarded.
type Queue struct {
	MaxAttempts int
	// ClockError is the furthest that a broker's clock was ahead of the clients' clock or behind it.
	ClockError time.Duration
	// Jobs describes, by value, the records that were sent with a key or a delay.
	Jobs     map[string]DeliveryConstraints
	Receives []Receive
	Reports  []LeaseReport
	Deaths   []DeadRecord
	// Owners lists the brokers that were seen to own the queue, with an entry for
	// each change.
	Owners []int

	// Replicas holds the copies of the queue's own log. All of them must reach the offset
	// LogEnd, which is 0 if the run stopped before the queue had drained.
	Replicas []Replica
	LogEnd   int64
}

// DeliveryConstraints holds the key and the earliest delivery time that a producer gave one record.
type DeliveryConstraints struct {
	Key     string `json:",omitempty"`
	Delayed bool   `json:",omitempty"`
	// NotBefore is the earliest time at which the record can be due: the time before
	// the first attempt to write it, plus any delay.
	NotBefore time.Duration
}

// Receive is a receive call that was answered with at least one record.
type Receive struct {
	Call
	Key    string `json:",omitempty"` // the idempotency key
	Leases []Lease
}

// Lease is one record in the reply to a receive. A repeated receive may return the
// same lease again, with the same Receipt.
type Lease struct {
	Partition int
	Record
	Receipt string
	Attempt int
	Expires time.Duration
	// Due is the record's delivery time as the reply states it, or 0 if it has none.
	Due time.Duration `json:",omitempty"`
}

// LeaseAction is what a worker reports about a lease.
type LeaseAction string

// Each action's value is the last segment of its API route.
const (
	Ack     LeaseAction = "ack"
	Retry   LeaseAction = "retry"
	Release LeaseAction = "release"
	Extend  LeaseAction = "extend"
	Reject  LeaseAction = "reject"
)

// LeaseReport is an attempt to apply an action to some leases. The acks that a receive
// carries are a LeaseReport with that receive's Call.
type LeaseReport struct {
	Call
	Action   LeaseAction
	Receipts []string
	// Length is the delay that a Retry asks for, or the new lease duration that an Extend asks
	// for.
	Length time.Duration `json:",omitempty"`
	// Error is empty if the call was answered. Otherwise the action may take effect
	// at any time after Sent, or never.
	Error string `json:",omitempty"`
	// Stale lists the receipts that the broker refused because their leases were no longer valid.
	Stale []string `json:",omitempty"`
}

// DeadRecord says that the queue listed a record as dead since the time At.
type DeadRecord struct {
	Value string
	At    time.Duration
}
