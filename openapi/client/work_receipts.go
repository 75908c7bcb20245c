package client

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

var errStaleReceipt = &Error{Code: apierr.StaleReceipt, Message: "the lease has ended, or the queue was reset"}

// receiptBatcher sends the receipts of concurrent callers in one request.
type receiptBatcher struct{ *batcher[string, error] }

func newReceiptBatcher(ctx context.Context, send func(ctx context.Context, receipts []string) error) receiptBatcher {
	// The worker's concurrency already bounds the number of receipts that wait.
	limits := batchLimits{items: maxReceipts, bytes: math.MaxInt, bufferedBytes: math.MaxInt}
	return receiptBatcher{newBatcher(ctx, limits, func(ctx context.Context, receipts []string) []error {
		return errorOfEachReceipt(receipts, send(ctx, receipts))
	})}
}

// sendReceipt sends a receipt in the next batch and waits for the reply. If only other receipts in that
// batch were stale, it returns nil.
func (b receiptBatcher) sendReceipt(ctx context.Context, receipt string) error {
	pending, err := b.add(ctx, receipt, len(receipt))
	if err != nil {
		return err
	}
	result, err := pending.wait(ctx)
	return cmp.Or(err, result)
}

// stop cancels the request in flight and waits for it to end.
func (b receiptBatcher) stop() {
	b.cancel()
	b.close(context.Background())
}

func errorOfEachReceipt(receipts []string, err error) []error {
	var stale []string
	if brokerErr, ok := errors.AsType[*Error](err); ok && brokerErr.Code == apierr.StaleReceipt {
		stale, err = brokerErr.Stale, nil
	}
	results := make([]error, len(receipts))
	for i, receipt := range receipts {
		if results[i] = err; slices.Contains(stale, receipt) {
			results[i] = errStaleReceipt
		}
	}
	return results
}
