package metastore

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

const relistDelay = 250 * time.Millisecond

// Cache holds the newest View that this broker has seen. While etcd is unavailable, it keeps
// returning that view. It is safe for concurrent use.
type Cache struct {
	client  *Client
	logger  *slog.Logger
	current atomic.Pointer[publishedView]
}

type publishedView struct {
	view     *meta.View
	replaced chan struct{}
}

// NewCache reads the first view from etcd. Call Run to keep the view current.
func NewCache(ctx context.Context, client *Client, logger *slog.Logger) (*Cache, error) {
	view, err := client.ReadView(ctx)
	if err != nil {
		return nil, err
	}
	return newCache(client, view, logger), nil
}

// NewEmptyCache returns a Cache whose view has no brokers and no topics. It is for a broker that
// found the metadata outdated when it started.
func NewEmptyCache(client *Client, logger *slog.Logger) *Cache {
	return newCache(client, &meta.View{}, logger)
}

func newCache(client *Client, view *meta.View, logger *slog.Logger) *Cache {
	c := &Cache{client: client, logger: logger}
	c.current.Store(&publishedView{view, make(chan struct{})})
	return c
}

// View returns the newest view.
func (c *Cache) View() *meta.View { return c.current.Load().view }

// Watch returns the newest view, and a channel that closes when there is a
// newer one.
func (c *Cache) Watch() (*meta.View, <-chan struct{}) {
	p := c.current.Load()
	return p.view, p.replaced
}

// Await returns the current view if ok accepts it, and otherwise waits for a later view that ok
// accepts. It may skip views. It fails only if ctx ends.
func (c *Cache) Await(ctx context.Context, ok func(*meta.View) bool) (*meta.View, error) {
	for {
		view, replaced := c.Watch()
		if ok(view) {
			return view, nil
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return nil, errEtcdUnavailable(ctx.Err())
		}
	}
}

// AwaitRevision returns a view that includes the write made at revision.
func (c *Cache) AwaitRevision(ctx context.Context, revision int64) (*meta.View, error) {
	return c.Await(ctx, func(v *meta.View) bool { return v.Revision >= revision })
}

// Sync returns a view with every record that etcd held when Sync was called. It waits for the
// revision of the newest record. It cannot wait for etcd's own revision, because that also counts
// writes to keys that are not in the view.
func (c *Cache) Sync(ctx context.Context) (*meta.View, error) {
	reply, err := c.client.readWithCounterCheck(ctx, clientv3.OpGet(c.client.keys.statePrefix(), append(clientv3.WithLastRev(), clientv3.WithKeysOnly())...))
	if err != nil {
		return nil, err
	}
	var newest int64
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		newest = kv.ModRevision
	}
	return c.AwaitRevision(ctx, newest)
}

// ContextUntil returns a context that ends with ctx, or at the first view that
// satisfies ended. The caller must call stop.
func (c *Cache) ContextUntil(ctx context.Context, ended func(*meta.View) bool) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer cancel()
		_, _ = c.Await(ctx, ended) // Await fails only if ctx has ended.
	})
	return ctx, func() { cancel(); watcher.Wait() }
}

// Run keeps the view current until ctx ends. Whenever the watch breaks, it opens a new one and
// lists the metadata again.
func (c *Cache) Run(ctx context.Context) {
	var warnedAt *meta.View // An outage is logged once, because the view stays the same during it.
	for {
		err := c.watchAndPublish(ctx)
		if ctx.Err() != nil || c.client.Outdated() != nil {
			return
		}
		if isMove(err) {
			continue
		}
		if view := c.View(); view != warnedAt {
			warnedAt = view
			c.logger.Warn("cannot follow etcd; serving from the last metadata seen", "error", err)
		}
		if !pause.For(ctx, relistDelay) {
			return
		}
	}
}

// watchAndPublish publishes views until its watch breaks. It lists the metadata after it has opened
// the watch, and the list checks the counter, so no event from a restored etcd reaches a view.
func (c *Cache) watchAndPublish(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watch, err := c.client.watchPrefix(ctx, c.client.keys.statePrefix(), 0)
	if err != nil {
		return err
	}
	view, err := c.client.ReadView(ctx)
	if err != nil {
		return err
	}
	switch last := c.View(); {
	case view.Revision < last.Revision && !view.SameRecords(last):
		// The metadata just read is older than the last view and differs, so etcd has lost writes.
		// This catches the loss of a change so recent that the broker's counter in etcd does not
		// reflect it yet.
		return c.client.markOutdated("etcd's revision", view.Revision, last.Revision)
	case view.Revision < watch.openedAt:
		return errors.New("the etcd members disagree about the revision; check that they all belong to one cluster")
	}
	for {
		c.publish(view)
		if view, err = watch.next(view); err != nil {
			return err
		}
	}
}

func (c *Cache) publish(view *meta.View) {
	close(c.current.Swap(&publishedView{view, make(chan struct{})}).replaced)
}

// ReadView reads a View directly from etcd.
func (c *Client) ReadView(ctx context.Context) (*meta.View, error) {
	prefix := c.keys.statePrefix()
	reply, err := c.readWithCounterCheck(ctx, clientv3.OpGet(prefix, clientv3.WithPrefix()))
	if err != nil {
		return nil, err
	}
	e := meta.Edit(&meta.View{})
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		if err := e.Apply(strings.TrimPrefix(string(kv.Key), prefix), toEtcdValue(kv)); err != nil {
			return nil, err
		}
	}
	return e.Finish(reply.Header.Revision), nil
}
