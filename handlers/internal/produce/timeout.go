package produce

import (
	"context"
	"sync"
	"time"
)

// lazyTimeout is like the result of context.WithTimeout, but starts its timer and registers with its
// parent only when it is first used. An append to a partition that has one replica, on this broker,
// never looks at its context, and those two steps are a large part of what a small request costs.
type lazyTimeout struct {
	parent   context.Context
	deadline time.Time

	once   sync.Once
	ctx    context.Context
	cancel context.CancelFunc
}

// withLazyTimeout returns a context that ends after the timeout. The caller must call its stop method.
func withLazyTimeout(parent context.Context, timeout time.Duration) *lazyTimeout {
	return &lazyTimeout{parent: parent, deadline: time.Now().Add(timeout)}
}

func (l *lazyTimeout) started() context.Context {
	l.once.Do(func() { l.ctx, l.cancel = context.WithDeadline(l.parent, l.deadline) })
	return l.ctx
}

// stop cancels the context, and releases its timer if it has one.
func (l *lazyTimeout) stop() {
	l.once.Do(func() { l.ctx, l.cancel = cancelled, func() {} })
	l.cancel()
}

var cancelled = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (l *lazyTimeout) Deadline() (time.Time, bool) { return l.started().Deadline() }
func (l *lazyTimeout) Done() <-chan struct{}       { return l.started().Done() }
func (l *lazyTimeout) Err() error                  { return l.started().Err() }
func (l *lazyTimeout) Value(key any) any           { return l.started().Value(key) }
