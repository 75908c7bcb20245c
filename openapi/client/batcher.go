package client

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

var errStaleReceipt = &Error{Code: apierr.StaleReceipt, Message: "the lease has ended, or the queue was reset"}

// receiptBatcher sends the receipts of concurrent callers in one request. It never waits for a batch to
// fill: a request carries the receipts that arrived while the previous one was in flight.
type receiptBatcher struct {
	calls chan pendingReceipt
	// stop cancels the request in flight and waits for it to end. It must not be called while a
	// call of sendReceipt is running.
	stop func()
}

type pendingReceipt struct {
	receipt string
	result  chan error
}

func startReceiptBatcher(ctx context.Context, send func(ctx context.Context, receipts []string) error) *receiptBatcher {
	ctx, cancel := context.WithCancel(ctx)
	calls := make(chan pendingReceipt)
	var sender sync.WaitGroup
	sender.Go(func() {
		for first := range calls {
			sendReceiptBatch(ctx, appendPendingReceipts([]pendingReceipt{first}, calls), send)
		}
	})
	return &receiptBatcher{calls: calls, stop: func() { cancel(); close(calls); sender.Wait() }}
}

// sendReceipt sends a receipt in the next batch and waits for the reply. If only other receipts in that
// batch were stale, it returns nil.
func (b *receiptBatcher) sendReceipt(ctx context.Context, receipt string) error {
	call := pendingReceipt{receipt: receipt, result: make(chan error, 1)}
	select {
	case b.calls <- call:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-call.result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// appendPendingReceipts adds the calls that are already waiting to a batch.
func appendPendingReceipts(batch []pendingReceipt, calls <-chan pendingReceipt) []pendingReceipt {
	for len(batch) < maxReceipts {
		select {
		case call, open := <-calls:
			if !open {
				return batch
			}
			batch = append(batch, call)
		default:
			return batch
		}
	}
	return batch
}

func sendReceiptBatch(ctx context.Context, batch []pendingReceipt, send func(context.Context, []string) error) {
	receipts := make([]string, len(batch))
	for i, call := range batch {
		receipts[i] = call.receipt
	}
	err := send(ctx, receipts)
	var stale []string
	if brokerErr, ok := errors.AsType[*Error](err); ok && brokerErr.Code == apierr.StaleReceipt {
		stale, err = brokerErr.Stale, nil
	}
	for _, call := range batch {
		if slices.Contains(stale, call.receipt) {
			call.result <- errStaleReceipt
		} else {
			call.result <- err
		}
	}
}
