package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// maxReceipts is the broker's limit on the records in one receive, and on the receipts in one
	// request such as an ack.
	maxReceipts = 10_000
	// releaseTimeout limits how long a worker that is stopping tries to release records.
	releaseTimeout = 3 * time.Second
)

// WorkOptions describe a worker. The zero value is usable.
type WorkOptions struct {
	// Concurrency is how many records are handled at once, at most 10,000. The default is 1.
	Concurrency int
	// Lease is the length of each lease and of each extension, from 1 s to 12 h. It decides how
	// soon a crashed worker's records are delivered again, and does not limit how long the
	// function may run. The default is the queue's setting at the time Work starts.
	Lease time.Duration
	// Create creates the queue with the default settings if it does not exist when Work starts.
	// It never changes an existing queue.
	Create bool
	// OnError, if it is set, is told of problems that do not stop Work: an unreachable cluster,
	// an unreadable partition, a lost lease or a panic. It may be called concurrently.
	OnError func(error)
}

// Work receives records from a queue and calls handle for each, in its own goroutine. It leases
// only as many records as it can start at once.
//
// If handle returns nil, the record is acknowledged. If it returns an error or panics, the
// attempt has failed, and the queue keeps the error's text and retries the record after its
// backoff. Wrap the error with RetryAfter or Reject to change that.
//
// Work extends a record's lease while handle runs. The context passed to handle has the values
// of ctx, but is cancelled only if a broker says that the lease is lost. While no broker can be
// reached, handle keeps running. A record can therefore be handled more than once.
//
// Once it has found the queue, Work retries through outages of any length. It stops when ctx
// ends, or on an error that a retry cannot fix, such as a deleted queue. It then takes no more
// records, waits for the running calls of handle and reports their outcomes. It returns nil if
// ctx ended and every outcome reached the queue.
func (c *Client) Work(ctx context.Context, topic, queue string, o WorkOptions, handle func(context.Context, openapi.LeasedRecord) error) error {
	if o.Concurrency = cmp.Or(o.Concurrency, 1); o.Concurrency < 1 || o.Concurrency > maxReceipts {
		return fmt.Errorf("the concurrency must be from 1 to %d, not %d", maxReceipts, o.Concurrency)
	}
	q, err := c.getOrCreateQueue(ctx, topic, queue, o.Create)
	if ctx.Err() != nil {
		return nil //nolint:nilerr // the end of ctx is the ordinary way to stop
	} else if err != nil {
		return err
	}
	if o.Lease == 0 {
		if o.Lease, err = time.ParseDuration(q.Lease); err != nil {
			return fmt.Errorf("reading the queue's lease: %w", err)
		}
	}
	if o.OnError == nil {
		o.OnError = func(error) {}
	}
	w := &worker{WorkOptions: o, client: c, path: queuePath(topic, queue), handle: handle, slots: make(chan struct{}, o.Concurrency)}
	return w.run(ctx)
}

func (c *Client) getOrCreateQueue(ctx context.Context, topic, queue string, create bool) (openapi.Queue, error) {
	// Try to read the queue before creating it. A create request needs the admin grant even if
	// the queue exists, and a worker's token may lack that grant.
	q, err := c.Queue(ctx, topic, queue)
	if !create || !apierr.Is(err, apierr.QueueNotFound) {
		return q, err
	}
	if q, err = c.CreateQueue(ctx, topic, queue, openapi.QueueSettings{}); apierr.Is(err, apierr.QueueExists) {
		return c.Queue(ctx, topic, queue)
	}
	return q, err
}

// worker holds the state of one call of Work.
type worker struct {
	WorkOptions
	client *Client
	path   string
	handle func(context.Context, openapi.LeasedRecord) error

	// slots has one element for each record that is leased or has been asked for.
	slots         chan struct{}
	acks, extends receiptBatcher
	unreadable    []openapi.PartitionError // the partitions that the latest receive could not read

	stopping <-chan struct{} // closed once the worker takes no more records
	stop     context.CancelFunc
	failOnce sync.Once
	err      error
}

func (w *worker) run(ctx context.Context) error {
	ctx, w.stop = context.WithCancel(ctx)
	defer w.stop()
	w.stopping = ctx.Done()
	// Records that are being handled when ctx ends still need their leases extended and their
	// outcomes reported.
	jobCtx := context.WithoutCancel(ctx)
	w.acks = newReceiptBatcher(jobCtx, func(ctx context.Context, receipts []string) error {
		return w.postReceipts(ctx, "/ack", openapi.Receipts{Receipts: receipts})
	})
	defer w.acks.stop()
	w.extends = newReceiptBatcher(jobCtx, func(ctx context.Context, receipts []string) error {
		return w.postReceipts(ctx, "/extend", openapi.ExtendRequest{Receipts: receipts, Lease: w.Lease.String()})
	})
	defer w.extends.stop()

	var jobs sync.WaitGroup
	for free := w.waitAndTakeFreeSlots(); free > 0; free = w.waitAndTakeFreeSlots() {
		askedAt := time.Now()
		records := w.receive(ctx, free)
		w.freeSlots(free - len(records))
		for _, record := range records {
			jobs.Go(func() {
				defer w.freeSlots(1)
				w.handleAndReport(jobCtx, record, askedAt)
			})
		}
	}
	jobs.Wait()
	return w.err
}

// stopWithError stops the worker. Work returns the first such error.
func (w *worker) stopWithError(err error) {
	w.failOnce.Do(func() { w.err = err })
	w.stop()
}

// waitAndTakeFreeSlots waits for a free slot, takes all that are free, and returns their number. It
// returns 0 if the worker is stopping.
func (w *worker) waitAndTakeFreeSlots() int {
	select {
	case w.slots <- struct{}{}:
	case <-w.stopping:
	}
	if isClosed(w.stopping) {
		return 0
	}
	taken := 1
	for ; len(w.slots) < cap(w.slots); taken++ { // No other goroutine takes slots, so this cannot block.
		w.slots <- struct{}{}
	}
	return taken
}

func (w *worker) freeSlots(count int) {
	for range count {
		<-w.slots
	}
}

// receive leases at most limit records. It returns none if the worker stops meanwhile.
func (w *worker) receive(ctx context.Context, limit int) []openapi.LeasedRecord {
	key, request := rand.Text(), openapi.ReceiveRequest{Limit: &limit, Wait: pollWait.String(), Lease: w.Lease.String()}
	var reply openapi.ReceiveReply
	err := retryUntil(w.stopping, w.OnError, func() (err error) {
		reply, err = w.client.receive(ctx, w.path, key, request)
		return err
	})
	switch {
	case ctx.Err() != nil:
		w.releaseLastReceive(ctx, key, reply.Records, err != nil)
		return nil
	case err != nil:
		w.stopWithError(err)
		return nil
	}
	reportNewlyUnreadable(w.unreadable, reply.Errors, w.OnError)
	w.unreadable = reply.Errors
	return reply.Records
}

// releaseLastReceive gives back the records of the worker's last receive. If that receive was
// interrupted, its reply may have been on the way, so the receive is repeated with the same
// idempotency key to learn the receipts.
func (w *worker) releaseLastReceive(ctx context.Context, key string, records []openapi.LeasedRecord, interrupted bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if interrupted {
		reply, _ := w.client.receive(ctx, w.path, key, openapi.ReceiveRequest{Lease: w.Lease.String()}) // after a failure, the leases simply expire
		records = reply.Records
	}
	var receipts []string
	for _, record := range records {
		receipts = append(receipts, record.Receipt)
	}
	if len(receipts) == 0 {
		return
	}
	if err := w.postReceipts(ctx, "/release", openapi.Receipts{Receipts: receipts}); err != nil {
		w.OnError(fmt.Errorf("records that were not started return when their leases end, because releasing them failed: %w", err))
	}
}

// postReceipts posts a request about leased records, such as an ack or an extension. Its timeout is a
// fraction of the lease, so that if one broker hangs, there is still time to try another.
func (w *worker) postReceipts(ctx context.Context, route string, document any) error {
	replyTimeout := min(max(w.Lease/3, 2*time.Second), replyTimeoutMargin)
	return retryUntil(w.stopping, w.OnError, func() error { return w.client.sendOutcome(ctx, w.path+route, document, replyTimeout) })
}
