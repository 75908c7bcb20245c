package client

import (
	"context"
	"crypto/rand"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/internal/timetext"
	"github.com/millrace-mq/millrace/openapi"
)

// Receive acknowledges r.Ack and leases records from a queue. If a reply is lost, the retry
// gets the same leases. Most programs should use Work, which also extends leases and reports
// outcomes.
func (c *Client) Receive(ctx context.Context, topic, queue string, r openapi.ReceiveRequest) (openapi.ReceiveReply, error) {
	return c.receive(ctx, queuePath(topic, queue), rand.Text(), r)
}

func (c *Client) receive(ctx context.Context, queuePath, idempotencyKey string, r openapi.ReceiveRequest) (openapi.ReceiveReply, error) {
	wait, _ := timetext.ParseDuration(r.Wait) // the error is ignored, because the broker rejects an invalid duration
	post := request{method: http.MethodPost, path: queuePath + "/receive", idempotencyKey: idempotencyKey, idempotent: true, brokerWait: wait}
	return callJSON[openapi.ReceiveReply](ctx, c, post, r)
}

// AckReceipts tells the queue that the leased records were processed successfully.
//
// If some receipts are stale, the others still take effect. The error is then an *Error with the
// code apierr.StaleReceipt, and its Stale field lists them. The same holds for the other four
// methods that take receipts.
func (c *Client) AckReceipts(ctx context.Context, topic, queue string, receipts ...string) error {
	return c.sendOutcome(ctx, queuePath(topic, queue)+"/ack", receiptList(receipts), 0)
}

// RetryReceipts tells the queue that processing the leased records has failed. Each record is
// delivered again after the delay, or is dead if that was its last attempt.
func (c *Client) RetryReceipts(ctx context.Context, topic, queue string, r openapi.RetryRequest) error {
	return c.sendOutcome(ctx, queuePath(topic, queue)+"/retry", r, 0)
}

// ReleaseReceipts gives leased records back at once, without counting the attempt.
func (c *Client) ReleaseReceipts(ctx context.Context, topic, queue string, receipts ...string) error {
	return c.sendOutcome(ctx, queuePath(topic, queue)+"/release", receiptList(receipts), 0)
}

// ExtendReceipts makes leases end r.Lease from now. The receipts stay the same.
func (c *Client) ExtendReceipts(ctx context.Context, topic, queue string, r openapi.ExtendRequest) error {
	return c.sendOutcome(ctx, queuePath(topic, queue)+"/extend", r, 0)
}

// RejectReceipts marks leased records as dead at once, so the queue does not retry them.
func (c *Client) RejectReceipts(ctx context.Context, topic, queue string, r openapi.RejectRequest) error {
	return c.sendOutcome(ctx, queuePath(topic, queue)+"/reject", r, 0)
}

// sendOutcome posts an ack, retry, release, extension or rejection of leased records. All of
// these are safe to retry. A replyTimeout of 0 selects the default timeout.
func (c *Client) sendOutcome(ctx context.Context, path string, document any, replyTimeout time.Duration) error {
	_, err := callJSON[struct{}](ctx, c, request{method: http.MethodPost, path: path, idempotent: true, replyTimeout: replyTimeout}, document)
	return err
}

// receiptList returns a document that lists receipts. A nil slice is sent as an empty list.
func receiptList(receipts []string) openapi.Receipts {
	return openapi.Receipts{Receipts: append([]string{}, receipts...)}
}
