package push

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

// retryDelay is the wait after a call to the queue has failed.
const retryDelay = 250 * time.Millisecond

// Config is what a Pusher needs.
type Config struct {
	Queue Queue
	// Topic is the name of the queue's topic.
	Topic string
	Dial  DialFunc
	// Now is the clock by which the queue's leases end.
	Now    func() time.Time
	Logger *slog.Logger
}

// Pusher sends one queue's records to its endpoint. Its exported methods are safe for concurrent use.
type Pusher struct {
	Config

	// newSettings holds settings that Run has not applied yet, and settingsChanged wakes it.
	newSettings     atomic.Pointer[meta.Queue]
	settingsChanged chan struct{}
	leased          chan []message
	results         chan result
	background      sync.WaitGroup

	statusMu sync.Mutex
	status   Status

	// Only the goroutine of Run uses the fields below.

	// endpoint is nil while nothing may be sent: push is off, or the queue is paused or about to be.
	endpoint *endpoint
	limiter  *rate.Limiter
	outage   outage
	recent   recentRequests
	// waiting holds the messages whose requests have not started, oldest first.
	waiting  []message
	inFlight int
	// heldBytes is the size of the bodies that are waiting or in flight.
	heldBytes int
	// leasing says that a call of Queue.Lease is under way.
	leasing bool
	// lastSuccess is when the latest successful request began, in epoch milliseconds.
	lastSuccess int64
}

// New returns a Pusher that sends nothing until it has been given settings.
func New(c Config) *Pusher {
	return &Pusher{Config: c, settingsChanged: make(chan struct{}, 1), leased: make(chan []message, 1), results: make(chan result, 64)}
}

// SetSettings makes the Pusher use the queue's settings for every record that is leased from now on.
// Requests that are under way go on to their end. It does not block.
func (p *Pusher) SetSettings(q meta.Queue) {
	p.newSettings.Store(&q)
	select {
	case p.settingsChanged <- struct{}{}:
	default:
	}
}

// Status returns the endpoint's status.
func (p *Pusher) Status() Status {
	p.statusMu.Lock()
	defer p.statusMu.Unlock()
	return p.status
}

func (p *Pusher) updateStatus(update func(*Status)) {
	p.statusMu.Lock()
	defer p.statusMu.Unlock()
	update(&p.status)
}

// Run sends records until ctx ends, which also cancels the requests that are under way.
func (p *Pusher) Run(ctx context.Context) {
	defer p.closeEndpoint()
	defer p.background.Wait()
	for {
		if q := p.newSettings.Swap(nil); q != nil {
			p.applySettings(*q)
		}
		now := p.Now()
		p.startRequests(ctx, now)
		p.leaseIfNeeded(ctx, now)
		p.updateStatus(func(s *Status) { s.InFlight, s.BackingOff = p.inFlight, p.outage.active() })
		var waitOver <-chan time.Time
		if wait := p.untilNextRequest(now); wait > 0 {
			waitOver = time.After(wait)
		}
		select {
		case r := <-p.results:
			p.finishRequest(ctx, &r)
		case messages := <-p.leased:
			p.addWaiting(messages)
		case <-p.settingsChanged:
		case <-waitOver:
		case <-ctx.Done():
			return
		}
	}
}

// applySettings also ends an outage, because the change may have removed its cause.
func (p *Pusher) applySettings(q meta.Queue) {
	p.closeEndpoint()
	if p.outage = (outage{}); q.Push == nil || q.Paused {
		return
	}
	p.endpoint = newEndpoint(p.Config, q)
	if limit := rate.Limit(q.Push.Rate); limit == 0 {
		p.limiter = nil
	} else if p.limiter == nil || p.limiter.Limit() != limit {
		// A burst of 20 ms makes up for timers that fire late.
		p.limiter = rate.NewLimiter(limit, max(int(limit/50), 1))
	}
}

func (p *Pusher) closeEndpoint() {
	if p.endpoint != nil {
		p.endpoint.transport.CloseIdleConnections()
		p.endpoint = nil
	}
}

// finishRequest reports a request's outcome to the queue, and takes note of what it says about the endpoint.
func (p *Pusher) finishRequest(ctx context.Context, r *result) {
	p.inFlight, p.heldBytes = p.inFlight-1, p.heldBytes-len(r.body)
	p.recent.add(r.ended)
	if r.kind == Success {
		p.lastSuccess = max(p.lastSuccess, r.started.UnixMilli())
	}
	o := Outcome{Receipt: r.receipt, Kind: r.kind, Error: r.errorText, LastSuccess: p.lastSuccess}
	// A request under earlier settings says nothing about the endpoint that the queue has now.
	if r.endpoint == p.endpoint {
		o.DelayMS = p.trackOutage(r).Milliseconds()
		if r.kind == Gone {
			p.pauseQueue(ctx)
		}
	}
	p.updateStatus(func(s *Status) { s.add(r) })
	p.Queue.Report(ctx, o)
}

// trackOutage begins, extends or ends the outage, and returns how long to wait before the next request.
func (p *Pusher) trackOutage(r *result) time.Duration {
	// An outage is logged only from its second wait on, so that single failures do not fill the log.
	const loggedWaits = 2
	waitsBefore := p.outage.waits
	if r.kind != Unavailable {
		if p.outage = (outage{}); waitsBefore >= loggedWaits {
			p.Logger.Info("the push endpoint answers again")
		}
		return 0
	}
	wait := p.outage.extend(r, &p.endpoint.queue)
	if waitsBefore < loggedWaits && p.outage.waits == loggedWaits {
		p.Logger.Warn("the push endpoint is unavailable, so the queue backs off", "error", r.errorText)
	}
	return wait
}

// pauseQueue stops sending at once, and stores the pause in the background, since etcd may be down.
// Sending starts again when the queue's settings next say so.
func (p *Pusher) pauseQueue(ctx context.Context) {
	const reason = "the push endpoint answered 410 Gone"
	q := p.endpoint.queue
	p.closeEndpoint()
	p.Logger.Warn(reason + ", so the queue is paused")
	p.background.Go(func() {
		for p.Queue.Pause(ctx, q, reason) != nil && pause.For(ctx, retryDelay) {
			continue
		}
	})
}
