package replica

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// sendQueue holds the items that wait for the sending goroutine of a replication stream. It
// needs no size limit, because each partition has only one fetch in progress at a time.
type sendQueue[T any] struct {
	pushed wakeSignal
	mu     sync.Mutex
	items  []T
}

func newSendQueue[T any]() *sendQueue[T] { return &sendQueue[T]{pushed: newSignal()} }

func (q *sendQueue[T]) push(item T) {
	q.mu.Lock()
	q.items = append(q.items, item)
	q.mu.Unlock()
	q.pushed.raise()
}

// takeAll empties the queue and returns what it held.
func (q *sendQueue[T]) takeAll() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items
}

// sendLoop calls send with the queued items whenever there are any, and flushes conn. It also
// calls send at every heartbeat interval, even with no items. It returns when ctx ends or
// sending fails.
func (q *sendQueue[T]) sendLoop(ctx context.Context, conn *peer.ReplicationConn, send func([]T) error) error {
	heartbeat := time.NewTicker(peer.HeartbeatInterval)
	defer heartbeat.Stop()
	for {
		if err := send(q.takeAll()); err != nil {
			return err
		}
		if err := conn.Flush(); err != nil {
			return err
		}
		select {
		case <-q.pushed:
			// One fsync or one frame usually readies many partitions. Their goroutines run first, so
			// that their items share a write to the network.
			runtime.Gosched()
		case <-heartbeat.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
