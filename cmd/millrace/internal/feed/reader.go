package feed

import (
	"context"
	"time"
)

// linger is how long a record from a pipe waits for others to share its batch.
const linger = 100 * time.Millisecond

// patientReader reads an input until ctx ends, and sends the open batch off
// when a pipe keeps it waiting.
type patientReader struct {
	ctx     context.Context
	input   Input
	batches *batcher
}

// Read may go on writing to p after it has returned an error.
func (r *patientReader) Read(p []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	if !r.input.MayStall {
		return r.input.Reader.Read(p)
	}
	type result struct {
		n   int
		err error
	}
	done := make(chan result, 1)
	go func() {
		n, err := r.input.Reader.Read(p)
		done <- result{n, err}
	}()
	var due <-chan time.Time
	if open := r.batches.open; len(open.places) > 0 {
		due = time.After(linger - time.Since(open.opened))
	}
	for {
		select {
		case read := <-done:
			return read.n, read.err
		case <-r.ctx.Done():
			return 0, context.Cause(r.ctx)
		case <-due:
			if err := r.batches.flush(); err != nil {
				return 0, err
			}
		}
	}
}
