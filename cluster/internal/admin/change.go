// Package admin makes the changes that an operator asks for: it creates, alters
// and deletes topics, elects leaders by hand, and moves replicas between brokers.
package admin

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/route"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// changeTimeout limits how long a change of the metadata may take, including the wait for
	// earlier changes.
	changeTimeout = 30 * time.Second
	// propagationTimeout limits the wait for all brokers to apply a committed change.
	propagationTimeout = 10 * time.Second
)

// Updater makes one broker's changes to the metadata, one at a time, so that
// each placement of replicas takes the previous one into account.
type Updater struct {
	client  *metastore.Client
	cache   *metastore.Cache
	catalog *catalog.Catalog
	node    func(id int) peer.Node
	logger  *slog.Logger
	// writing is a semaphore of size one, which is held while a change is being written.
	writing chan struct{}
}

// NewUpdater returns an Updater that calls brokers through node.
func NewUpdater(client *metastore.Client, cache *metastore.Cache, topics *catalog.Catalog, node func(id int) peer.Node, logger *slog.Logger) *Updater {
	return &Updater{client: client, cache: cache, catalog: topics, node: node, logger: logger, writing: make(chan struct{}, 1)}
}

// UpdateAndAwaitBrokers calls write with an up-to-date view, and again each time that write returns
// metastore.ErrConflict. It then waits for every live broker to apply the revision that write
// returned.
func (u *Updater) UpdateAndAwaitBrokers(ctx context.Context, write func(context.Context, *meta.View) (revision int64, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	for {
		revision, err := u.tryChange(ctx, write)
		if errors.Is(err, metastore.ErrConflict) {
			continue
		}
		if revision != 0 {
			u.awaitPropagation(ctx, revision)
		}
		return err
	}
}

func (u *Updater) tryChange(ctx context.Context, write func(context.Context, *meta.View) (int64, error)) (int64, error) {
	if err := u.catalog.CheckConnected(); err != nil {
		return 0, err
	}
	select {
	case u.writing <- struct{}{}:
		defer func() { <-u.writing }()
	case <-ctx.Done():
		return 0, apierr.New(apierr.Timeout, "too many changes of topics or brokers are under way")
	}
	view, err := u.cache.Sync(ctx)
	if err != nil {
		return 0, err
	}
	return write(ctx, view)
}

// awaitPropagation waits for each live broker to apply the metadata up to revision. The change
// is already committed, so a timeout is only logged.
func (u *Updater) awaitPropagation(ctx context.Context, revision int64) {
	ctx, cancel := context.WithTimeout(ctx, propagationTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for id := range u.cache.View().Live {
		calls.Go(func() {
			if err := u.awaitApplied(ctx, id, revision); err != nil {
				u.logger.Warn("a live broker has not confirmed a change", "broker", id, "error", err)
			}
		})
	}
	calls.Wait()
}

// awaitApplied waits until the broker has applied the revision or is no longer live. A broker
// that returns reads the current metadata before it serves again.
func (u *Updater) awaitApplied(ctx context.Context, id int, revision int64) error {
	dead := func(view *meta.View) bool { return view.Live[id].Registration == 0 }
	callCtx, stop := u.cache.ContextUntil(ctx, dead)
	defer stop()
	for {
		err := u.node(id).Applied(callCtx, revision)
		if err == nil || !pause.For(callCtx, route.MaxRetryDelay) {
			if dead(u.cache.View()) {
				return nil
			}
			return err
		}
	}
}
