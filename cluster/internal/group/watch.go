package group

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

const (
	// watchLinger is how long an unused watch keeps running, so that the next waiting poll can
	// reuse it.
	watchLinger = 10 * time.Second
	rereadDelay = 250 * time.Millisecond
)

// groupWatches follows the groups that have polls waiting at this broker. All polls of a group share
// one etcd watch.
type groupWatches struct {
	Config
	ctx     context.Context
	cancel  func()
	running sync.WaitGroup

	mu    sync.Mutex
	byRef map[Ref]*groupWatch
}

// groupWatch publishes a group's state after each change to its members, their claims or its start
// offsets.
type groupWatch struct {
	current atomic.Pointer[publishedState]
	stop    func()

	// users and expiry are guarded by groupWatches.mu.
	users  int
	expiry *time.Timer
}

type publishedState struct {
	state    *groupState
	replaced chan struct{}
}

func newWatches(c Config) *groupWatches {
	ctx, cancel := context.WithCancel(context.Background())
	return &groupWatches{Config: c, ctx: ctx, cancel: cancel, byRef: map[Ref]*groupWatch{}}
}

// acquire returns the group's watch, which runs at least until release.
func (ws *groupWatches) acquire(ref Ref) (_ *groupWatch, release func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byRef[ref]
	if w == nil {
		w = ws.start(ref)
		ws.byRef[ref] = w
	}
	w.users++
	return w, func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		w.users--
		w.expiry.Reset(watchLinger)
	}
}

// start starts a watch of the group. The caller must hold ws.mu.
func (ws *groupWatches) start(ref Ref) *groupWatch {
	ctx, stop := context.WithCancel(ws.ctx)
	w := &groupWatch{stop: stop}
	w.current.Store(&publishedState{replaced: make(chan struct{})})
	w.expiry = time.AfterFunc(watchLinger, func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		if w.users == 0 && ws.byRef[ref] == w {
			w.stop()
			delete(ws.byRef, ref)
		}
	})
	if ctx.Err() == nil {
		ws.running.Go(func() { ws.publishChanges(ctx, ref, w) })
	}
	return w
}

// publishChanges publishes the group's state until ctx ends. It reads the group again after each
// change, and after any failure of the etcd watch, including a compaction.
func (ws *groupWatches) publishChanges(ctx context.Context, ref Ref, w *groupWatch) {
	for ctx.Err() == nil {
		g, err := ws.Client.Group(ctx, ref.groupKey())
		if err == nil {
			// Ignore the error, because each poll checks for itself whether the topic was
			// deleted.
			topic, _ := ref.topic(ws.Cache.View())
			close(w.current.Swap(&publishedState{newGroupState(g, topic.Partitions), make(chan struct{})}).replaced)
			err = ws.Client.AwaitMembershipChange(ctx, ref.groupKey(), g.Revision)
		}
		if err != nil && ctx.Err() == nil {
			ws.Logger.Debug("cannot follow a group", "topic", ref.Topic, "group", ref.Group, "error", err)
			pause.For(ctx, rereadDelay)
		}
	}
}

// latest returns the newest state, nil before the first, and a channel that
// closes when there is a newer one.
func (w *groupWatch) latest() (*groupState, <-chan struct{}) {
	p := w.current.Load()
	return p.state, p.replaced
}

func (ws *groupWatches) closed() <-chan struct{} { return ws.ctx.Done() }

func (ws *groupWatches) close() {
	ws.mu.Lock()
	ws.cancel()
	ws.mu.Unlock()
	ws.running.Wait()
}
