package push

import (
	"context"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/store"
)

// Queue is what a Pusher needs from its queue's owner. It must be safe for concurrent use.
type Queue interface {
	// Lease waits for records, and returns them once their leases are committed. It may return
	// none. The results correspond by index.
	Lease(ctx context.Context, r LeaseRequest) ([]scheduler.Lease, []*store.Record, error)
	// Report hands over an outcome, and does not wait for it to be committed. If it never is, the
	// lease runs out and the record is sent again.
	Report(ctx context.Context, o Outcome)
	// Pause pauses the queue, unless its settings have changed since they were q.
	Pause(ctx context.Context, q meta.Queue, reason string) error
	// MemoryShareBytes returns how many bytes of records the Pusher may hold.
	MemoryShareBytes() int
}

// LeaseRequest asks a Queue for records.
type LeaseRequest struct {
	// Limit is the most records to lease. Ahead says how many of those could not be sent at once.
	Limit, Ahead int
	// MaxBytes limits the records' total size. The first may be of any size.
	MaxBytes int64
	Length   time.Duration
}

// OutcomeKind says what became of a leased record.
type OutcomeKind int

// These are the kinds of outcome.
const (
	Success     OutcomeKind = iota // The endpoint answered with a 2xx.
	Failure                        // It answered with a status that no other kind covers, or too late.
	Unavailable                    // There was no connection, or it answered with 429, 502, 503 or 504.
	Gone                           // It answered with 410.
	Unsent                         // No request was made.
)

// Outcome is a Pusher's report on one leased record.
type Outcome struct {
	Receipt scheduler.Receipt
	Kind    OutcomeKind
	Error   string
	// DelayMS is the least time until an Unavailable record is tried again.
	DelayMS int64
	// LastSuccess is when the latest successful request began, in epoch milliseconds.
	LastSuccess int64
}

// ApplyTo passes the outcome to the queue's scheduler.
func (o *Outcome) ApplyTo(s *scheduler.Scheduler, now int64) {
	switch o.Kind {
	case Success:
		s.Ack(o.Receipt)
	case Failure:
		s.Retry(o.Receipt, scheduler.UseBackoff, o.Error, now)
	case Unavailable:
		s.RetryUnavailable(o.Receipt, o.DelayMS, o.Error, o.LastSuccess, now)
	case Gone:
		s.RetryUncounted(o.Receipt, 0, o.Error, now)
	case Unsent:
		s.Release(o.Receipt, 0, now)
	}
}
