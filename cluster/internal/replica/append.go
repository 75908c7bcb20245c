package replica

import (
	"context"
	"errors"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// append writes a batch as the leader, and waits until it is committed. A
// duplicate is not written, but waits for its first copy just the same.
func (r *Replica) append(ctx context.Context, batch store.Batch, expected int64) peer.AppendResult {
	span, l, err := r.write(batch, expected)
	if err != nil {
		return peer.AppendResult{Err: r.describe(err), Uncertain: errors.Is(err, store.ErrUncertain)}
	}
	if err := r.awaitCommit(ctx, l, span.Next); err != nil {
		return peer.AppendResult{Err: err, Uncertain: true}
	}
	return peer.AppendResult{FirstOffset: span.First}
}

// write returns where the batch lies, synced, in the log of leadership l.
func (r *Replica) write(batch store.Batch, expected int64) (_ store.Span, l *leadership, _ error) {
	r.gate.RLock()
	defer r.gate.RUnlock()
	l, writable := r.enterLog()
	if l == nil {
		return store.Span{}, nil, r.errNotLeader()
	}
	defer r.leaveLog(l)
	if writable {
		span, err := r.log.Append(batch, l.epoch, expected)
		return span, l, err
	}
	span, found, err := r.log.Lookup(batch)
	if err == nil && !found {
		err = r.errNotWritable()
	}
	return span, l, err
}

func (r *Replica) enterLog() (l *leadership, writable bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l = r.leading; l == nil {
		return nil, false
	}
	if l.writers++; l.writers == 1 {
		l.wroteAt = time.Now()
	}
	return l, l.writable
}

func (r *Replica) leaveLog(l *leadership) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l.writers--
	l.wroteAt = time.Now()
	if r.leading == l {
		r.noteSynced(l.wroteAt)
	} else {
		// The role has ended, but no other has begun: a sole replica can still commit.
		l.Synced(r.log.State().End, l.wroteAt)
	}
}

// noteSynced passes the log's synced end on to the leadership and its
// followers. It runs under mu, on a leader.
func (r *Replica) noteSynced(now time.Time) {
	if end := r.log.State().End; end > r.leading.End() {
		r.leading.Synced(end, now)
		r.leading.releaseFetches()
		r.publish()
	}
}

// awaitCommit waits for l's own watermark to reach next. A later leadership's
// would prove nothing, since the log may have been cut in between.
func (r *Replica) awaitCommit(ctx context.Context, l *leadership, next int64) *apierr.Error {
	if done, err := r.committed(l, next); done {
		return err
	}
	changed := newSignal()
	r.watch(changed)
	defer r.unwatch(changed)
	for {
		if done, err := r.committed(l, next); done {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return apierr.New(apierr.Timeout, "%s: the records are not yet on every in-sync replica", r.name())
		}
	}
}

func (r *Replica) committed(l *leadership, next int64) (done bool, err *apierr.Error) {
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
