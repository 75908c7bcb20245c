package replica

import (
	"context"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// queue feeds the goroutine that sends on an exchange. It needs no bound of
// its own, since each partition has one fetch under way at a time.
type queue[T any] struct {
	filled signal
	mu     sync.Mutex
	items  []T
}

func newQueue[T any]() *queue[T] { return &queue[T]{filled: newSignal()} }

func (q *queue[T]) push(item T) {
	q.mu.Lock()
	q.items = append(q.items, item)
	q.mu.Unlock()
	q.filled.raise()
}

func (q *queue[T]) takeAll() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items
}

// drain hands send whatever is queued, and nothing when a heartbeat is due,
// until ctx ends or sending fails.
func (q *queue[T]) drain(ctx context.Context, conn *peer.Conn, send func([]T) error) error {
	heartbeat := time.NewTicker(peer.Heartbeat)
	defer heartbeat.Stop()
	for {
		if err := send(q.takeAll()); err != nil {
			return err
		}
		if err := conn.Flush(); err != nil {
			return err
		}
		select {
		case <-q.filled:
		case <-heartbeat.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
