package client

import (
	"context"
	"errors"
	"sync"
)

var errClosed = errors.New("the producer is closed")

// batchLimits bound a batcher. A batch has at most items items and bytes bytes, except that a
// single item may be larger. Callers wait while the unanswered items have bufferedBytes or more.
type batchLimits struct{ items, bytes, bufferedBytes int }

// batcher sends the items of concurrent callers in batches, one batch at a time and in the order
// in which the items were added. It never waits for a batch to fill: a batch has the items that
// arrived while the previous one was in flight. It has a goroutine only while it has items.
type batcher[Item, Result any] struct {
	limits batchLimits
	// send returns one result for each item.
	send   func([]Item) []Result
	cancel context.CancelFunc // cancels the context of send

	mu            sync.Mutex
	queue         []*batch[Item, Result] // the first is in flight, and takes no more items
	bufferedBytes int
	closed        bool
}

type batch[Item, Result any] struct {
	items   []Item
	bytes   int
	results []Result // set before done is closed
	done    chan struct{}
}

// pendingItem is an item's place in a batch.
type pendingItem[Item, Result any] struct {
	batch *batch[Item, Result]
	index int
}

func newBatcher[Item, Result any](ctx context.Context, limits batchLimits, send func(context.Context, []Item) []Result) *batcher[Item, Result] {
	ctx, cancel := context.WithCancel(ctx)
	return &batcher[Item, Result]{limits: limits, send: func(items []Item) []Result { return send(ctx, items) }, cancel: cancel}
}

// add puts an item in the next batch, after waiting for room if necessary. If it returns an
// error, the item is not sent.
func (b *batcher[Item, Result]) add(ctx context.Context, item Item, bytes int) (pendingItem[Item, Result], error) {
	for ctx.Err() == nil {
		b.mu.Lock()
		if b.closed {
			b.mu.Unlock()
			return pendingItem[Item, Result]{}, errClosed
		}
		if b.bufferedBytes < b.limits.bufferedBytes {
			pending := b.addLocked(item, bytes)
			b.mu.Unlock()
			return pending, nil
		}
		inFlight := b.queue[0]
		b.mu.Unlock()
		inFlight.await(ctx)
	}
	return pendingItem[Item, Result]{}, ctx.Err()
}

func (b *batcher[Item, Result]) addLocked(item Item, bytes int) pendingItem[Item, Result] {
	if n := len(b.queue); n <= 1 || len(b.queue[n-1].items) >= b.limits.items || b.queue[n-1].bytes+bytes > b.limits.bytes {
		b.queue = append(b.queue, &batch[Item, Result]{done: make(chan struct{})})
	}
	last := b.queue[len(b.queue)-1]
	last.items = append(last.items, item)
	last.bytes += bytes
	b.bufferedBytes += bytes
	pending := pendingItem[Item, Result]{batch: last, index: len(last.items) - 1}
	if len(b.queue) == 1 {
		go b.sendUntilEmpty(last)
	}
	return pending
}

func (b *batcher[Item, Result]) sendUntilEmpty(next *batch[Item, Result]) {
	for next != nil {
		sent := next
		sent.results, sent.items = b.send(sent.items), nil
		b.mu.Lock()
		b.queue[0], b.queue, next = nil, b.queue[1:], nil
		if len(b.queue) > 0 {
			next = b.queue[0]
		}
		b.bufferedBytes -= sent.bytes
		close(sent.done)
		b.mu.Unlock()
	}
}

// close refuses further items, and returns when every item has its result. If ctx ends first, it
// cancels the context of send.
func (b *batcher[Item, Result]) close(ctx context.Context) {
	defer b.cancel()
	b.mu.Lock()
	b.closed = true
	var last *batch[Item, Result]
	if len(b.queue) > 0 {
		last = b.queue[len(b.queue)-1]
	}
	b.mu.Unlock()
	if last != nil && !last.await(ctx) {
		b.cancel()
		<-last.done
	}
}

// await waits until the batch has its results or ctx ends, and reports whether it has them.
func (b *batch[Item, Result]) await(ctx context.Context) bool {
	select {
	case <-b.done:
		return true
	case <-ctx.Done():
		return isClosed(b.done)
	}
}

// wait returns the item's result, or the error of ctx if that ends first.
func (p pendingItem[Item, Result]) wait(ctx context.Context) (result Result, err error) {
	if !p.batch.await(ctx) {
		return result, ctx.Err()
	}
	return p.batch.results[p.index], nil
}
