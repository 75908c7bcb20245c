package feed

import (
	"context"
	"time"
)

// linger is the longest time that a record from a pipe waits for more records to join its
// batch.
const linger = 100 * time.Millisecond

// flushOnLingerReader reads an input until ctx ends. While a read from a pipe is blocked, it posts
// the open batch once that batch has waited for linger.
type flushOnLingerReader struct {
	ctx     context.Context
	input   input
	batches *batcher
}

// Read implements io.Reader. If it returns an error, a blocked read may still write to p
// later, so the caller must not reuse p.
func (r *flushOnLingerReader) Read(p []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	if !r.input.mayBlock {
		return r.input.reader.Read(p)
	}
	type result struct {
		n   int
		err error
	}
	done := make(chan result, 1)
	go func() {
		n, err := r.input.reader.Read(p)
		done <- result{n, err}
	}()
	var due <-chan time.Time
	if open := r.batches.open; len(open.positions) > 0 {
		due = time.After(linger - time.Since(open.firstAddedAt))
	}
	for {
		select {
		case read := <-done:
			return read.n, read.err
		case <-r.ctx.Done():
			return 0, context.Cause(r.ctx)
		case <-due:
			if err := r.batches.startPostUnlessEmpty(); err != nil {
				return 0, err
			}
		}
	}
}
