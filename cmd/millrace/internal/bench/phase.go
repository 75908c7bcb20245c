package bench

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"
)

// errNoWorkLeft is returned by a request function to stop its connection without failing
// the phase, because there is no work left.
var errNoWorkLeft = errors.New("no work left")

// requestSchedule says when a phase's requests go out.
type requestSchedule struct {
	connections int
	// A phase stops sending when duration has passed or when it has sent this number
	// of requests, whichever comes first.
	duration time.Duration
	requests int64
	// interval is the time between the scheduled starts of consecutive requests,
	// across all connections. If it is 0, requests are sent back to back.
	interval time.Duration
}

// scheduledRequest identifies one scheduled request: the connection that sends it, its
// sequence number, and the time at which it should be sent.
type scheduledRequest struct {
	connection int
	number     int64
	due        time.Duration // since the start of the phase
}

// requestFunc makes one API call, and returns the number of records written or read.
type requestFunc func(context.Context, scheduledRequest) (records int, err error)

// phase is a part of a run that sends one kind of request, with its measurements.
type phase struct {
	name string
	requestSchedule
	start time.Time

	records   atomic.Int64
	latencies histogram
	// elapsed is how long the phase took, and unsent is the number of scheduled requests that
	// were never sent. Both are set when sendRequests returns.
	elapsed time.Duration
	unsent  int64
}

func (p *phase) sinceStart() time.Duration { return time.Since(p.start) }

func (p *phase) String() string {
	records, seconds := p.records.Load(), p.sinceStart().Seconds()
	line := fmt.Sprintf("%s: %.0fs, %s records, %s/s", p.name, seconds, humanize.Comma(records), humanize.Comma(int64(float64(records)/seconds)))
	if p99 := p.latencies.percentiles().P99; p99 > 0 {
		line += fmt.Sprintf(", p99 %.2f ms", p99)
	}
	return line
}

// withMeasurement wraps send so that its record count and latency are added to p. Latency is
// measured from the scheduled send time, so a stall counts against every request
// that it delayed. Replies without records are not measured.
func (p *phase) withMeasurement(send requestFunc) requestFunc {
	return func(ctx context.Context, t scheduledRequest) (int, error) {
		records, err := send(ctx, t)
		if records > 0 {
			p.addRecordsAndLatency(records, t.due)
		}
		return records, err
	}
}

func (p *phase) addRecordsAndLatency(records int, due time.Duration) {
	p.records.Add(int64(records))
	p.latencies.add(p.sinceStart()-due, 1)
}

// sendRequests calls send for each request in the schedule, on p.connections goroutines. It
// stops at the first error and returns it.
func (p *phase) sendRequests(ctx context.Context, send requestFunc) error {
	var next, sent atomic.Int64
	var done atomic.Bool
	connections, ctx := errgroup.WithContext(ctx)
	for connection := range p.connections {
		connections.Go(func() error {
			for {
				t := scheduledRequest{connection: connection, number: next.Add(1) - 1}
				if !p.setAndAwaitSendTime(ctx, &t) {
					return ctx.Err()
				}
				sent.Add(1)
				if _, err := send(ctx, t); errors.Is(err, errNoWorkLeft) {
					done.Store(true)
					return nil
				} else if err != nil {
					return err
				}
			}
		})
	}
	err := connections.Wait()
	p.elapsed = p.sinceStart()
	if p.interval > 0 && err == nil && !done.Load() {
		p.countUnsentAndAddLatencies(sent.Load())
		p.elapsed = max(p.elapsed, time.Duration(sent.Load())*p.interval) // at a fixed rate, n requests take at least n intervals
	}
	return err
}

// setAndAwaitSendTime sets t.due and waits until that time. It returns false if the request
// must not be sent, because the schedule is over or ctx has ended.
func (p *phase) setAndAwaitSendTime(ctx context.Context, t *scheduledRequest) bool {
	now := p.sinceStart()
	if t.due = now; p.interval > 0 {
		t.due = time.Duration(t.number) * p.interval
	}
	if t.number >= p.requests || max(now, t.due) >= p.duration {
		return false
	}
	if t.due > now {
		select {
		case <-time.After(t.due - now):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// countUnsentAndAddLatencies sets p.unsent to the number of requests that were scheduled but
// never sent. It adds the time that each has waited to the latencies, so that a
// stall at the very end of the phase still shows in the percentiles.
func (p *phase) countUnsentAndAddLatencies(sent int64) {
	const maxSteps = 10_000
	planned := min(p.requests, int64((p.duration+p.interval-1)/p.interval))
	p.unsent = planned - sent
	for number, step := sent, p.unsent/maxSteps+1; number < planned; number += step {
		p.latencies.add(p.elapsed-time.Duration(number)*p.interval, min(step, planned-number))
	}
}
