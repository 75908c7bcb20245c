package replica

import (
	"context"
	"errors"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// appendAndAwaitCommit writes a batch as the leader, and waits until it is committed. If required
// is not nil, the batch is written only under that leadership. A batch whose idempotency key is
// already in the log is not written again, but the call still waits for the original to be
// committed. So does a batch whose records are dropped because of their sources' marks.
func (r *Replica) appendAndAwaitCommit(ctx context.Context, required *leadership, b peer.PartitionBatch) peer.AppendResult {
	appended, l, err := r.appendAndSync(required, b)
	return r.awaitAppendResult(ctx, l, b, appended, err)
}

// awaitAppendResult turns what the log did with b under leadership l into the caller's result. If the log
// accepted b, it first waits until b is committed.
func (r *Replica) awaitAppendResult(ctx context.Context, l *leadership, b peer.PartitionBatch, appended store.Appended, err error) peer.AppendResult {
	if failed, ok := errors.AsType[*store.ConditionError](err); ok {
		return peer.AppendResult{Err: r.errForFailedCondition(ctx, l, failed)}
	} else if _, damaged := errors.AsType[*store.CorruptError](err); damaged && b.Condition != nil && !r.isOnlyInSync() {
		return peer.AppendResult{Err: r.errNotLeader()} // The leader steps down, and the next one can check the key.
	} else if err != nil {
		return peer.AppendResult{Err: r.toAPIError(err), Uncertain: errors.Is(err, store.ErrUncertain)}
	}
	if err := r.awaitCommit(ctx, l, appended.DependsOn); err != nil {
		if r.leadership() != l {
			r.logger.Debug("the leadership ended before a write was committed", "leader_epoch", l.epoch, "end", appended.DependsOn)
		}
		return peer.AppendResult{Err: err, Uncertain: true}
	}
	result := peer.AppendResult{FirstOffset: appended.First, Duplicates: appended.Duplicates}
	if count := int(appended.Next - appended.First); count == 0 {
		result.FirstOffset = peer.NoOffset
	} else if b.IgnoreKeyMismatch {
		result.Count = count
	}
	if b.Condition != nil {
		result.Epoch = appended.Epoch
	}
	return result
}

// appendAndSync appends a batch to the log and syncs it. It returns what became of the batch, and the
// leadership under which it was written. While the partition takes no writes, it succeeds
// only for a batch whose idempotency key is already in the log.
func (r *Replica) appendAndSync(required *leadership, b peer.PartitionBatch) (_ store.Appended, l *leadership, _ error) {
	r.gate.RLock()
	defer r.gate.RUnlock()
	l, writable := r.beginAppend(required, time.Now())
	if l == nil {
		return store.Appended{}, nil, r.errNotLeader()
	}
	defer r.endAppend(l)
	options := r.appendOptions(l, b)
	if writable {
		appended, err := r.log.AppendWith(b.Batch, options)
		return appended, l, err
	}
	appended, found, err := r.log.LookupWith(b.Batch, options)
	if err == nil && !found {
		err = r.errNotWritable()
	}
	return appended, l, err
}

func (r *Replica) appendOptions(l *leadership, b peer.PartitionBatch) store.AppendOptions {
	return store.AppendOptions{
		Epoch: l.epoch, ExpectedOffset: b.ExpectedOffset, IgnoreKeyMismatch: b.IgnoreKeyMismatch,
		AllowLostMarks: b.Batch.HasSources() && r.isOnlyInSync(), Condition: storeConditionOf(b),
	}
}

// beginAppend counts an append as in progress, and returns the current leadership. It returns
// nil if the replica does not lead, or if required is set and is not the current leadership.
func (r *Replica) beginAppend(required *leadership, now time.Time) (l *leadership, writable bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l = r.leading; l == nil || (required != nil && l != required) {
		return nil, false
	}
	if l.activeAppends++; l.activeAppends == 1 {
		l.lastProgress = now
	}
	return l, l.writable
}

// endAppend counts an append as finished, and passes the log's new end to leadership l.
func (r *Replica) endAppend(l *leadership) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l.activeAppends--
	l.lastProgress = time.Now()
	if r.leading == l {
		r.publishSyncedEnd(l.lastProgress)
	} else {
		// The leadership has ended, but the caller holds r.gate, the lock that a role change must
		// take, so no other role has begun. If this is the only in-sync replica, the append can
		// still be committed.
		l.RecordOwnSync(r.log.End(), l.lastProgress)
	}
}

// publishSyncedEnd tells the leadership how far the log is synced, and answers the followers'
// parked fetches if the log has grown. The caller must hold mu, and the replica must be
// leading.
func (r *Replica) publishSyncedEnd(now time.Time) {
	if end := r.log.End(); end > r.leading.End() {
		r.leading.RecordOwnSync(end, now)
		r.leading.answerParkedFetches()
		r.publishWatermark()
	}
}

// awaitCommit waits until the high watermark of leadership l reaches next. The watermark of a
// later leadership would prove nothing, because the log may have been truncated in between.
func (r *Replica) awaitCommit(ctx context.Context, l *leadership, next int64) *apierr.Error {
	if done, err := r.commitResult(l, next); done {
		return err
	}
	changed := newSignal()
	r.watch(changed)
	defer r.unwatch(changed)
	for {
		if done, err := r.commitResult(l, next); done {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return apierr.New(apierr.Timeout, "%s: the records are not yet on every in-sync replica", r.name())
		}
	}
}

// commitResult reports whether the wait for the offsets below next is over. If it is, err is
// nil when leadership l has committed them, and otherwise says why waiting is pointless.
func (r *Replica) commitResult(l *leadership, next int64) (done bool, err *apierr.Error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case l.Watermark() >= next:
		return true, nil
	case r.leading != l:
		return true, r.errNotLeader()
	case !l.writable:
		return true, r.errNotWritable()
	}
	return false, nil
}
