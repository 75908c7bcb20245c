package replica

import (
	"context"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// keyWaiters holds the reads that wait for a key of one leadership to change. While there are any, one
// goroutine scans the records as they are committed and wakes those that wait for their keys. A write
// therefore costs the same however many reads wait for other keys.
type keyWaiters struct {
	mu    sync.Mutex
	byKey map[string]map[wakeSignal]struct{}
	// stopScan ends the goroutine, and waits for it. It is nil while nobody waits.
	stopScan func()
}

// awaitKeyChange blocks while the key is in the state that the query gives, for at most maxBoundsWait. It
// needs no confirmation of the leadership, because the caller then reads the key again.
func (r *Replica) awaitKeyChange(ctx context.Context, l *leadership, q peer.KeyQuery) error {
	ctx, cancel := context.WithTimeout(ctx, maxBoundsWait)
	defer cancel()
	written := newSignal()
	r.addKeyWaiter(l, string(q.Key), written)
	defer l.keyWaiters.remove(string(q.Key), written)
	for {
		if result, err := r.lookUpKey(l, q.Key); err != nil || result.KeyState != *q.AwaitChangeFrom {
			return err
		}
		select {
		case <-written:
		case <-ctx.Done():
			return nil
		}
	}
}

// addKeyWaiter has s raised when l commits a record with the key after the call, and when l ends.
func (r *Replica) addKeyWaiter(l *leadership, key string, s wakeSignal) {
	from, _ := r.watermarkOf(l)
	w := &l.keyWaiters
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopScan == nil {
		ctx, cancel := context.WithCancel(context.Background())
		var scan sync.WaitGroup
		scan.Go(func() { r.scanForKeyWaiters(ctx, l, from) })
		w.byKey, w.stopScan = map[string]map[wakeSignal]struct{}{}, func() { cancel(); scan.Wait() }
	}
	if w.byKey[key] == nil {
		w.byKey[key] = map[wakeSignal]struct{}{}
	}
	w.byKey[key][s] = struct{}{}
}

func (w *keyWaiters) remove(key string, s wakeSignal) {
	w.mu.Lock()
	if delete(w.byKey[key], s); len(w.byKey[key]) == 0 {
		delete(w.byKey, key)
	}
	stop := func() {}
	if len(w.byKey) == 0 {
		stop, w.stopScan = w.stopScan, nil
	}
	w.mu.Unlock()
	stop()
}

// scanForKeyWaiters wakes the waiters for each record that l commits from the given offset on, until ctx ends.
func (r *Replica) scanForKeyWaiters(ctx context.Context, l *leadership, from int64) {
	changed := newSignal()
	r.watch(changed)
	defer r.unwatch(changed)
	var buffer []byte
	for ctx.Err() == nil {
		to, leading := r.watermarkOf(l)
		if !leading {
			l.keyWaiters.wakeAll()
			return
		}
		if from >= to {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		var err error
		buffer, from, err = r.log.Read(buffer[:0], store.Query{From: from, To: to, MaxBytes: maxReplyBytes, Window: store.AllTime})
		if err != nil { // Each waiter looks its key up, and so meets the error if it concerns that key.
			from = to
			l.keyWaiters.wakeAll()
			continue
		}
		l.keyWaiters.wakeFor(buffer)
	}
}

// watermarkOf returns the high watermark of l, and whether l is still the current leadership.
func (r *Replica) watermarkOf(l *leadership) (_ int64, leading bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return l.Watermark(), r.leading == l
}

// wakeFor wakes those that wait for the key of any record in the batches.
func (w *keyWaiters) wakeFor(batches []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for batch := range store.Batches(batches) {
		for record := range batch.Records() {
			for s := range w.byKey[string(record.Key)] {
				s.raise()
			}
		}
	}
}

func (w *keyWaiters) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, waiters := range w.byKey {
		for s := range waiters {
			s.raise()
		}
	}
}
