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
	// These are the broker's limits on the length of an error text and on the delay of a retry.
	maxErrorTextBytes = 1024
	maxRetryDelay     = 168 * time.Hour

	// minExtendDelay is the shortest wait before a lease is extended. The worker counts a lease
	// from when it sent the receive, so after a long wait an extension seems due at once. This
	// delay lets a quick handler finish without one.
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

// outcomeError wraps a handler's error, and tells Work to reject the record or to retry it
// after a given delay.
type outcomeError struct {
	error
	reject bool
	delay  string
}

func (e *outcomeError) Unwrap() error { return e.error }

// handleAndReport handles one record and reports its outcome. askedAt is when the receive was sent, so
// the lease began no earlier.
func (w *worker) handleAndReport(ctx context.Context, record openapi.LeasedRecord, askedAt time.Time) {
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
	lost := w.keepExtendingLease(handleCtx, record.Receipt, askedAt)
	if lost != nil {
		cancel(lost)
		w.OnError(describe(lost))
	}
	// The outcome is sent even after the lease is lost, because the queue usually still accepts
	// an ack for an expired lease.
	switch err := w.reportOutcome(ctx, record.Receipt, <-result); {
	case err == nil:
	case !apierr.Is(err, apierr.StaleReceipt):
		w.stopWithError(describe(fmt.Errorf("the outcome was not reported: %w", err)))
	case lost == nil:
		w.OnError(describe(fmt.Errorf("the outcome came too late: %w", err)))
	}
}

// keepExtendingLease extends a lease each time a third of it has passed. It returns nil when ctx ends, or
// an error as soon as the lease is lost. Only the local clock is used, so it does not matter
// whether the broker's clock agrees.
func (w *worker) keepExtendingLease(ctx context.Context, receipt string, askedAt time.Time) error {
	for sleep(ctx, max(w.Lease/3-time.Since(askedAt), minExtendDelay)) {
		askedAt = time.Now()
		switch err := w.extends.sendReceipt(ctx, receipt); {
		case err == nil || ctx.Err() != nil:
		case apierr.Is(err, apierr.StaleReceipt) || apierr.Is(err, apierr.QueueNotFound) || apierr.Is(err, apierr.TopicNotFound):
			return fmt.Errorf("the lease was lost: %w", err)
		default:
			w.OnError(fmt.Errorf("extending a lease: %w", err))
		}
	}
	return nil
}

// reportOutcome acknowledges, retries or rejects a record, depending on the error that its handler
// returned.
func (w *worker) reportOutcome(ctx context.Context, receipt string, result error) error {
	if result == nil {
		return w.acks.sendReceipt(ctx, receipt)
	}
	text := fmt.Sprint(result) // unlike result.Error(), this survives a nil pointer in the interface
	text = text[:min(len(text), maxErrorTextBytes)]
	retry := openapi.RetryRequest{Receipts: []string{receipt}, Error: text}
	if outcome, ok := errors.AsType[*outcomeError](result); ok {
		if outcome.reject {
			return w.postReceipts(ctx, "/reject", openapi.RejectRequest{Receipts: retry.Receipts, Error: text})
		}
		retry.Delay = outcome.delay
	}
	return w.postReceipts(ctx, "/retry", retry)
}
