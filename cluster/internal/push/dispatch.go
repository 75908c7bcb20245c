package push

import (
	"context"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

// A lease lasts for the request's timeout, plus startTime for the record to wait for its turn, plus
// reportTime for the outcome to reach the queue.
const startTime, reportTime = 4 * time.Second, time.Second

// allowedInFlight returns how many requests may be under way.
func (p *Pusher) allowedInFlight(now time.Time) int {
	switch {
	case p.endpoint == nil || now.Before(p.outage.nextTry):
		return 0
	case p.outage.active():
		return 1
	}
	return p.endpoint.queue.Push.Concurrency
}

// startRequests sends as many of the waiting messages as it may, and gives back those that it must not send.
func (p *Pusher) startRequests(ctx context.Context, now time.Time) {
	allowed := p.allowedInFlight(now)
	for len(p.waiting) > 0 {
		m := p.waiting[0]
		switch {
		// When an outage begins, the waiting messages are kept for as long as a request that is under way may still end it.
		case m.endpoint != p.endpoint || now.After(m.startBy) || allowed == 0 && p.inFlight == 0:
			p.heldBytes -= len(m.body)
			p.Queue.Report(ctx, Outcome{Receipt: m.receipt, Kind: Unsent})
		case p.inFlight >= allowed || p.limiter != nil && !p.limiter.AllowN(now, 1):
			return
		default:
			p.startRequest(ctx, m)
		}
		p.waiting[0], p.waiting = message{}, p.waiting[1:]
	}
}

func (p *Pusher) startRequest(ctx context.Context, m message) {
	p.inFlight++
	p.background.Go(func() {
		// A request that was cancelled because the Pusher is stopping is not the endpoint's failure.
		if r := m.endpoint.send(ctx, m); ctx.Err() == nil {
			select {
			case p.results <- r:
			case <-ctx.Done():
			}
		}
	})
}

// untilNextRequest returns how long an outage or the rate keeps the next request from starting.
func (p *Pusher) untilNextRequest(now time.Time) time.Duration {
	if now.Before(p.outage.nextTry) {
		return p.outage.nextTry.Sub(now)
	}
	if p.limiter == nil {
		return 0
	}
	if missing := 1 - p.limiter.TokensAt(now); missing > 0 {
		return time.Duration(missing/float64(p.limiter.Limit())*float64(time.Second)) + time.Microsecond
	}
	return 0
}

// recordsWanted returns how many more records to lease now.
func (p *Pusher) recordsWanted(now time.Time) int {
	room := p.allowedInFlight(now) - p.inFlight
	if p.endpoint != nil && !p.outage.active() {
		ahead := p.recent.leaseAhead(now)
		// Leasing again only once half of the records leased ahead have been sent keeps each lease large.
		if len(p.waiting) > ahead/2 {
			return 0
		}
		room += ahead
	}
	if p.limiter != nil {
		room = min(room, int(p.limiter.TokensAt(now)+float64(p.limiter.Limit())*leaseAheadTime.Seconds()))
	}
	return room - len(p.waiting)
}

// leaseIfNeeded asks the queue for more records in the background, so that requests go on during the commit.
func (p *Pusher) leaseIfNeeded(ctx context.Context, now time.Time) {
	if p.leasing {
		return
	}
	limit := p.recordsWanted(now)
	if limit <= 0 {
		return
	}
	e, roomBytes := p.endpoint, p.Queue.MemoryShareBytes()-p.heldBytes
	if p.leasing = roomBytes > 0; !p.leasing {
		return
	}
	idle := max(p.allowedInFlight(now)-p.inFlight-len(p.waiting), 0)
	request := LeaseRequest{Limit: limit, Ahead: max(limit-idle, 0), MaxBytes: int64(roomBytes), Length: startTime + e.timeout + reportTime}
	p.background.Go(func() {
		leases, records, err := p.Queue.Lease(ctx, request)
		if err != nil {
			pause.For(ctx, retryDelay) // The owner logs why it cannot serve calls.
		}
		p.leased <- e.newMessages(leases, records)
	})
}

func (p *Pusher) addWaiting(messages []message) {
	p.leasing, p.waiting = false, append(p.waiting, messages...)
	for _, m := range messages {
		p.heldBytes += len(m.body)
	}
}
