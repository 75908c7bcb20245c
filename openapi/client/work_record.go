package client

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// These two are limits of the broker.
	maxErrorTextBytes = 1024
	maxRetryDelay     = 168 * time.Hour

	// minExtendDelay saves an extension for a record that arrives late in a long receive and is
	// handled quickly.
	minExtendDelay = 100 * time.Millisecond
)

// Reject wraps an error so that Work makes the record dead at once instead of retrying it. The
// result may be wrapped further. Reject(nil) is nil.
func Reject(err error) error {
	if err == nil {
		return nil
	}
	return &outcomeError{error: err, reject: true}
}

// RetryAfter wraps an error so that Work retries the record after delay, which is cut to 168 h,
// instead of the queue's backoff. The attempt still counts. The result may be wrapped further.
// If err is nil, so is the result.
func RetryAfter(err error, delay time.Duration) error {
	if err == nil {
		return nil
	}
	return &outcomeError{error: err, delay: min(max(delay, 0), maxRetryDelay).Round(time.Millisecond).String()}
}

// outcomeError is an error that says what becomes of the record.
type outcomeError struct {
	error
	reject bool
	delay  string
}

func (e *outcomeError) Unwrap() error { return e.error }

// process handles one record and reports its outcome. The lease began no earlier than askedAt.
func (w *worker) process(ctx context.Context, record openapi.LeasedRecord, askedAt time.Time) {
	describe := func(err error) error {
		return fmt.Errorf("partition %d, offset %d: %w", record.Partition, record.Offset, err)
	}
	handleCtx, cancel := context.WithCancelCause(ctx)
	result := make(chan error, 1)
	go func() {
		err := errors.New("the function called runtime.Goexit")
		defer func() {
			if value := recover(); value != nil {
				err = fmt.Errorf("panic: %v\n\n%s", value, debug.Stack())
				w.OnError(describe(err))
			}
			result <- err
			cancel(nil)
		}()
		err = w.handle(handleCtx, record)
	}()
	lost := w.keepLease(handleCtx, record.Receipt, askedAt)
	if lost != nil {
		cancel(lost)
		w.OnError(describe(lost))
	}
	// The outcome is sent even after the lease is lost, because a late ack usually still counts.
	switch err := w.report(ctx, record.Receipt, <-result); {
	case err == nil:
	case !apierr.Is(err, apierr.StaleReceipt):
		w.fail(describe(fmt.Errorf("the outcome was not reported: %w", err)))
	case lost == nil:
		w.OnError(describe(fmt.Errorf("the outcome came too late: %w", err)))
	}
}

// keepLease extends a lease each time a third of it has passed. It returns nil when ctx ends, or
// an error as soon as the lease is lost. Only the local clock is used, so it does not matter
// whether the broker's clock agrees.
func (w *worker) keepLease(ctx context.Context, receipt string, askedAt time.Time) error {
	for sleep(ctx, max(w.Lease/3-time.Since(askedAt), minExtendDelay)) {
		askedAt = time.Now()
		switch err := w.extends.do(ctx, receipt); {
		case err == nil || ctx.Err() != nil:
		case apierr.Is(err, apierr.StaleReceipt) || apierr.Is(err, apierr.QueueNotFound) || apierr.Is(err, apierr.TopicNotFound):
			return fmt.Errorf("the lease was lost: %w", err)
		default:
			w.OnError(fmt.Errorf("extending a lease: %w", err))
		}
	}
	return nil
}

// report sends the outcome that the function's result stands for.
func (w *worker) report(ctx context.Context, receipt string, result error) error {
	if result == nil {
		return w.acks.do(ctx, receipt)
	}
	text := fmt.Sprint(result) // unlike result.Error(), this survives a nil pointer in the interface
	text = text[:min(len(text), maxErrorTextBytes)]
	retry := openapi.RetryRequest{Receipts: []string{receipt}, Error: text}
	if outcome, ok := errors.AsType[*outcomeError](result); ok {
		if outcome.reject {
			return w.send(ctx, "/reject", openapi.RejectRequest{Receipts: retry.Receipts, Error: text})
		}
		retry.Delay = outcome.delay
	}
	return w.send(ctx, "/retry", retry)
}
