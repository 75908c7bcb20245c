package push

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// These bound the wait between two requests to an endpoint that is unavailable.
const minOutageWait, maxOutageWait = 100 * time.Millisecond, 10 * time.Second

// outage is the time during which an endpoint is unavailable for every request. The zero value
// means that there is none.
type outage struct {
	// waits counts the waits so far. The latest began at waitingSince, and ends at nextTry.
	waits                 int
	waitingSince, nextTry time.Time
}

func (o *outage) active() bool { return o.waits > 0 }

// extend takes note of a request for which the endpoint was unavailable, and returns the wait that follows.
func (o *outage) extend(r *result, q *meta.Queue) time.Duration {
	// The requests that were already under way when a wait began do not lengthen the backoff.
	if !r.started.Before(o.waitingSince) {
		o.waits, o.waitingSince = o.waits+1, r.ended
	}
	wait := r.retryAfter
	if wait == 0 {
		const maxDoublings = 16 // These take even 1 ms past maxOutageWait.
		wait = time.Duration(min(q.BackoffMinMS<<min(o.waits-1, maxDoublings), q.BackoffMaxMS)) * time.Millisecond
	}
	wait = min(max(wait, minOutageWait), maxOutageWait)
	if next := r.ended.Add(wait); next.After(o.nextTry) {
		o.nextTry = next
	}
	return wait
}

// A Pusher leases ahead as many records as it has lately sent in leaseAheadTime, up to maxLeaseAhead.
// Many records then share each commit, and no request waits for one. For a slow endpoint it leases
// nothing ahead.
const leaseAheadTime, maxLeaseAhead = 100 * time.Millisecond, 4096

// recentRequests counts the requests that have ended in the current and the previous period of leaseAheadTime.
type recentRequests struct {
	periodStart       time.Time
	current, previous int
}

func (c *recentRequests) add(now time.Time) {
	c.advance(now)
	c.current++
}

// leaseAhead returns how many records to hold beyond those that can be sent at once.
func (c *recentRequests) leaseAhead(now time.Time) int {
	c.advance(now)
	return min(max(c.current, c.previous), maxLeaseAhead)
}

func (c *recentRequests) advance(now time.Time) {
	switch age := now.Sub(c.periodStart); {
	case age >= 2*leaseAheadTime:
		*c = recentRequests{periodStart: now}
	case age >= leaseAheadTime:
		*c = recentRequests{periodStart: now, previous: c.current}
	}
}
