package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// changeTimeout bounds a change of the metadata, with the wait for its turn.
	changeTimeout = 30 * time.Second
	// spreadTimeout bounds the wait for the brokers to apply a committed change.
	spreadTimeout = 10 * time.Second
)

// changeMetadata calls write with a current view until it meets no conflict, and
// then waits for every live broker to apply the revision that it wrote.
func (b *Broker) changeMetadata(ctx context.Context, write func(context.Context, *meta.View) (revision int64, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	for {
		revision, err := b.tryChange(ctx, write)
		if errors.Is(err, metastore.ErrConflict) {
			continue
		}
		if revision != 0 {
			b.spread(ctx, revision)
		}
		return err
	}
}

func (b *Broker) tryChange(ctx context.Context, write func(context.Context, *meta.View) (int64, error)) (int64, error) {
	if err := b.checkConnected(); err != nil {
		return 0, err
	}
	select {
	case b.placing <- struct{}{}:
		defer func() { <-b.placing }()
	case <-ctx.Done():
		return 0, apierr.New(apierr.Timeout, "too many changes of topics or brokers are under way")
	}
	view, err := b.cache.Sync(ctx)
	if err != nil {
		return 0, err
	}
	return write(ctx, view)
}

// spread waits for each live broker to apply the metadata up to revision. The
// change stands whether they do or not, so running out of time is no error.
func (b *Broker) spread(ctx context.Context, revision int64) {
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for id := range b.cache.View().Live {
		calls.Go(func() {
			if err := b.awaitApplied(ctx, id, revision); err != nil {
				b.config.Logger.Warn("a live broker has not confirmed a change", "broker", id, "error", err)
			}
		})
	}
	calls.Wait()
}

// awaitApplied is content with the broker's death, too: it reads the metadata
// afresh before it serves again.
func (b *Broker) awaitApplied(ctx context.Context, id int, revision int64) error {
	dead := func(view *meta.View) bool { return view.Live[id].Registration == 0 }
	callCtx, stop := b.cache.Until(ctx, dead)
	defer stop()
	for {
		err := b.replicas.Node(id).Applied(callCtx, revision)
		if err == nil || !pause.For(callCtx, lastRetryDelay) {
			if dead(b.cache.View()) {
				return nil
			}
			return err
		}
	}
}
