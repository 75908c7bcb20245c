package client

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

var errStaleReceipt = &Error{Code: apierr.StaleReceipt, Message: "the lease has ended, or the queue was reset"}

// batcher sends the receipts of concurrent callers in one request. It never waits for a batch to
// fill: a request carries the receipts that arrived while the previous one was in flight.
type batcher struct {
	calls chan batchedCall
	// stop cancels the request in flight and waits for it. No call of do may be running.
	stop func()
}

type batchedCall struct {
	receipt string
	result  chan error
}

func startBatcher(ctx context.Context, send func(ctx context.Context, receipts []string) error) *batcher {
	ctx, cancel := context.WithCancel(ctx)
	calls := make(chan batchedCall)
	var sender sync.WaitGroup
	sender.Go(func() {
		for first := range calls {
			sendBatch(ctx, appendWaiting([]batchedCall{first}, calls), send)
		}
	})
	return &batcher{calls: calls, stop: func() { cancel(); close(calls); sender.Wait() }}
}

// do sends a receipt and returns its result. Another caller's stale receipt is not an error.
func (b *batcher) do(ctx context.Context, receipt string) error {
	call := batchedCall{receipt: receipt, result: make(chan error, 1)}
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

// appendWaiting adds the calls that are already waiting to a batch.
func appendWaiting(batch []batchedCall, calls <-chan batchedCall) []batchedCall {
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

func sendBatch(ctx context.Context, batch []batchedCall, send func(context.Context, []string) error) {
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
