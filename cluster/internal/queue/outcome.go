package queue

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
)

// maxErrorBytes is how much of a failed attempt's error is kept.
const maxErrorBytes = 1024

// These are the outcomes that a worker can report for a leased record. They are also the names of
// the HTTP routes.
const (
	Ack     = "ack"     // The records are done.
	Retry   = "retry"   // The attempts failed.
	Release = "release" // The records return at once, and the attempts are not counted.
	Extend  = "extend"  // The worker needs more time.
	Reject  = "reject"  // The records are dead.
)

// Outcome is a worker's report on records that it has leased: they are done, have failed, or need
// more time. The caller checks its limits.
type Outcome struct {
	Kind     string
	Receipts []string
	// Delay is how long the records of a Retry outcome wait before their next attempt. If it is
	// nil, the queue's backoff applies.
	Delay *time.Duration
	// Lease is how long the leases of an Extend outcome last from now. If it is 0, the queue's
	// setting applies.
	Lease time.Duration
	// Error is the worker's description of the failure, in a Retry or Reject outcome.
	Error string
}

// Report commits an outcome for every receipt that is not stale, and returns the stale ones.
// If any receipt is malformed, nothing changes.
func (c *Client) Report(ctx context.Context, t catalog.Topic, name string, o Outcome) (stale []string, err error) {
	to, err := c.lookUpTarget(t, name)
	if err != nil {
		return nil, err
	}
	q := outcomeQuery{Kind: o.Kind, DelayMS: scheduler.UseBackoff, LeaseMS: o.Lease.Milliseconds()}
	if q.Receipts, err = to.receipts.parseAll("receipts", o.Receipts); err != nil {
		return nil, err
	}
	if o.Delay != nil {
		q.DelayMS = o.Delay.Milliseconds()
	}
	q.Error = strings.ToValidUTF8(o.Error[:min(len(o.Error), maxErrorBytes)], "")
	indexes, err := outcomeMethod.call(ctx, c, to, q)
	return textsAtIndexes(o.Receipts, indexes), err
}

type outcomeQuery struct {
	Kind     string              `json:"kind"`
	Receipts []scheduler.Receipt `json:"receipts"`
	DelayMS  int64               `json:"delay_ms"`
	LeaseMS  int64               `json:"lease_ms"`
	Error    string              `json:"error"`
}

// applyOutcome applies a worker's outcome to each of its receipts, and returns the indexes of those
// that are stale.
func (o *owner) applyOutcome(ctx context.Context, q outcomeQuery) ([]int, error) {
	return runInLoopAndWrite(ctx, o, func(l *ownerLoop) (stale []int) {
		for i, receipt := range q.Receipts {
			if q.applyTo(l, receipt) {
				stale = append(stale, i)
			}
		}
		return stale
	})
}

func (q *outcomeQuery) applyTo(l *ownerLoop, receipt scheduler.Receipt) (stale bool) {
	switch s := l.scheduler; q.Kind {
	case Ack:
		return s.Ack(receipt)
	case Retry:
		return s.Retry(receipt, q.DelayMS, q.Error, l.now)
	case Release:
		return s.Release(receipt, 0, l.now)
	case Extend:
		return s.Extend(receipt, cmp.Or(q.LeaseMS, l.queue.LeaseMS), l.now)
	case Reject:
		return s.Reject(receipt, q.Error, l.now)
	}
	return true
}
