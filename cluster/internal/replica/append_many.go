package replica

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// slowSyncDelay is how long appendMany waits for its partitions' fsyncs one after another. After that each
// gets a goroutine, so that a hung write does not keep the other partitions' gates locked.
const slowSyncDelay = 250 * time.Millisecond

// startedAppend is a batch that is queued in its log. It holds the replica's gate until awaitSync returns.
type startedAppend struct {
	index      int // index is the batch's place in the request.
	replica    *Replica
	leadership *leadership
	pending    store.PendingAppend
	// appended and err are set by awaitSync.
	appended store.Appended
	err      error
}

// appendMany does what appendOne does for each batch, in parallel, and stores the results. A goroutine for
// each would cost more than a small append itself, so only a batch that cannot be queued at once gets one.
func (n *localNode) appendMany(ctx context.Context, batches []peer.PartitionBatch, results []peer.AppendResult) {
	var set store.AppendSet
	var others sync.WaitGroup
	defer others.Wait()
	started, now := make([]startedAppend, 0, len(batches)), time.Now()
	for i := range batches {
		if a, ok := n.tryStartAppend(&set, &batches[i], now); ok {
			a.index = i
			started = append(started, a)
		} else {
			others.Go(func() { results[i] = n.appendOne(ctx, batches[i]) })
		}
	}
	set.Flush()
	awaitSyncs(started)
	for i := range started {
		a := &started[i]
		results[a.index] = a.replica.awaitAppendResult(ctx, a.leadership, batches[a.index], a.appended, a.err)
	}
}

// tryStartAppend adds b to the set if that needs no waiting. If ok is false, it has done nothing.
func (n *localNode) tryStartAppend(set *store.AppendSet, b *peer.PartitionBatch, now time.Time) (_ startedAppend, ok bool) {
	r := n.replicas.get(b.Key)
	if r == nil || !r.gate.TryRLock() {
		return startedAppend{}, false
	}
	if l, writable := r.beginAppend(nil, now); l != nil {
		if writable {
			if pending, ok := set.TryAppend(r.log, b.Batch, r.appendOptions(l, *b)); ok {
				return startedAppend{replica: r, leadership: l, pending: pending}, true
			}
		}
		r.endAppend(l)
	}
	r.gate.RUnlock()
	return startedAppend{}, false
}

// awaitSyncs calls awaitSync once for each of the appends, and returns when all have ended.
func awaitSyncs(appends []startedAppend) {
	var claimed atomic.Int64
	var done sync.WaitGroup
	done.Add(len(appends))
	forEachUnclaimed := func(do func(*startedAppend)) {
		for i := claimed.Add(1) - 1; i < int64(len(appends)); i = claimed.Add(1) - 1 {
			do(&appends[i])
		}
	}
	await := func(a *startedAppend) { a.awaitSync(); done.Done() }
	slow := time.AfterFunc(slowSyncDelay, func() { forEachUnclaimed(func(a *startedAppend) { go await(a) }) })
	defer slow.Stop()
	forEachUnclaimed(await)
	done.Wait()
}

func (a *startedAppend) awaitSync() {
	defer a.replica.gate.RUnlock()
	defer a.replica.endAppend(a.leadership)
	a.appended, a.err = a.pending.Wait()
}
