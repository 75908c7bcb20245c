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

// errDone is a request's word that its connection has no work left.
var errDone = errors.New("no work left")

// schedule says when a phase's requests go out.
type schedule struct {
	connections int
	// No request is sent after duration, and no more than requests in all.
	duration time.Duration
	requests int64
	// interval lies between one request and the next; 0 sends them back to back.
	interval time.Duration
}

// turn is one request's place in a schedule.
type turn struct {
	connection int
	number     int64
	due        time.Duration // since the start of the phase
}

// request makes one call, and says how many records it moved.
type request func(context.Context, turn) (records int, err error)

// phase is a stretch of a run with one kind of request, and its figures.
type phase struct {
	name string
	schedule
	start time.Time

	records   atomic.Int64
	latencies histogram
	// These are set when drive returns.
	elapsed time.Duration
	unsent  int64
}

func (p *phase) now() time.Duration { return time.Since(p.start) }

func (p *phase) String() string {
	records, seconds := p.records.Load(), p.now().Seconds()
	line := fmt.Sprintf("%s: %.0fs, %s records, %s/s", p.name, seconds, humanize.Comma(records), humanize.Comma(int64(float64(records)/seconds)))
	if p99 := p.latencies.summary().P99; p99 > 0 {
		line += fmt.Sprintf(", p99 %.2f ms", p99)
	}
	return line
}

// timed counts a request's records, and its latency from when it was due, so a
// stall is charged to every request that it held up. An empty reply is no sample.
func (p *phase) timed(send request) request {
	return func(ctx context.Context, t turn) (int, error) {
		records, err := send(ctx, t)
		if records > 0 {
			p.observe(records, t.due)
		}
		return records, err
	}
}

func (p *phase) observe(records int, due time.Duration) {
	p.records.Add(int64(records))
	p.latencies.add(p.now()-due, 1)
}

// drive sends the schedule's requests, and stops at the first that fails.
func (p *phase) drive(ctx context.Context, send request) error {
	var next, sent atomic.Int64
	var done atomic.Bool
	connections, ctx := errgroup.WithContext(ctx)
	for connection := range p.connections {
		connections.Go(func() error {
			for {
				t := turn{connection: connection, number: next.Add(1) - 1}
				if !p.await(ctx, &t) {
					return ctx.Err()
				}
				sent.Add(1)
				if _, err := send(ctx, t); errors.Is(err, errDone) {
					done.Store(true)
					return nil
				} else if err != nil {
					return err
				}
			}
		})
	}
	err := connections.Wait()
	p.elapsed = p.now()
	if p.interval > 0 && err == nil && !done.Load() {
		p.chargeUnsent(sent.Load())
		p.elapsed = max(p.elapsed, time.Duration(sent.Load())*p.interval) // the last request has its interval too
	}
	return err
}

// await returns once the turn is due, or false if it is not to be taken.
func (p *phase) await(ctx context.Context, t *turn) bool {
	now := p.now()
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

// chargeUnsent counts the requests that were due but never sent, each with the
// time that it has waited, so that a stall at the very end shows too.
func (p *phase) chargeUnsent(sent int64) {
	const maxSteps = 10_000
	planned := min(p.requests, int64((p.duration+p.interval-1)/p.interval))
	p.unsent = planned - sent
	for number, step := sent, p.unsent/maxSteps+1; number < planned; number += step {
		p.latencies.add(p.elapsed-time.Duration(number)*p.interval, min(step, planned-number))
	}
}
