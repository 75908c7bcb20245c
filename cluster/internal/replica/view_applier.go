package replica

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
)

// reapplyDelay is the wait before a view that could not be applied in full is tried again.
const reapplyDelay = time.Second

// viewApplier makes the logs on disk match each new view. All logs are opened and deleted
// from its one goroutine, so a slow deletion cannot remove a log that a later view opened.
type viewApplier struct {
	opener  *logOpener
	deleter *logDeleter
	roles   *roleAssigner
	applied *appliedRevision
	client  *metastore.Client
	cache   *metastore.Cache
	logger  *slog.Logger
}

// run applies each new view until ctx ends.
func (a *viewApplier) run(ctx context.Context) {
	for {
		view, replaced := a.cache.Watch()
		var retry <-chan time.Time
		if !a.apply(ctx, view) {
			retry = time.After(reapplyDelay)
		}
		select {
		case <-replaced:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// apply deletes logs, opens logs and assigns roles as the view requires, and reports whether
// all of that succeeded. A failure for one partition does not hold up the others.
func (a *viewApplier) apply(ctx context.Context, view *meta.View) (complete bool) {
	deleted := a.deleter.applyDeletionOrders(ctx, view)
	unopened := a.opener.openMissing(view)
	a.roles.assignAll(ctx)
	a.stepDown(ctx, unopened)
	a.applied.set(view.Revision)
	return deleted && len(unopened) == 0
}

// stepDown gives up the leadership of partitions whose logs this broker could not open, so
// that the controller elects another leader.
func (a *viewApplier) stepDown(ctx context.Context, unopened []meta.TopicPartition) {
	var changes []meta.PartitionChange
	for _, p := range unopened {
		if a.roles.thisProcessElected(p.Partition) {
			changes = append(changes, meta.PartitionChange{Key: p.Key, Next: p.WithoutLeader()})
		}
	}
	if _, err := a.client.ChangePartitions(ctx, changes...); err != nil {
		a.logger.Warn("cannot step down as leader", "error", err)
	}
}

// appliedRevision is the etcd revision of the last view that the viewApplier has finished
// with. It is safe for concurrent use.
type appliedRevision struct {
	mu       sync.Mutex
	revision int64
	// changed is closed and replaced each time revision is set.
	changed chan struct{}
}

func newAppliedRevision() *appliedRevision { return &appliedRevision{changed: make(chan struct{})} }

func (a *appliedRevision) set(revision int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.revision = revision
	close(a.changed)
	a.changed = make(chan struct{})
}

// await blocks until the applied revision is at least the given one. It returns false if ctx
// ends first.
func (a *appliedRevision) await(ctx context.Context, revision int64) bool {
	for {
		a.mu.Lock()
		applied, changed := a.revision, a.changed
		a.mu.Unlock()
		if applied >= revision {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
