// Package feature keeps a cluster from storing data that one of its brokers
// could not read.
//
// Each broker's registration states the feature level that it supports. The
// cluster has a level too, which upgrading the brokers does not change, so the
// previous release can still be put back. Code that is about to store something
// new calls Gate.RaiseIfBelow, and the first such call raises the cluster's level.
// From then on, brokers that do not support that level refuse to start.
package feature

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Level is a feature level.
type Level = meta.Level

// Level2 is the level of records with delivery times, and of queues.
const Level2 = meta.Level2

// raiseTimeout limits how long RaiseIfBelow waits for etcd and for the broker's view.
const raiseTimeout = 5 * time.Second

// Gate checks and raises the cluster's feature level. It is safe for concurrent use.
type Gate struct {
	client *metastore.Client
	cache  *metastore.Cache
	logger *slog.Logger
}

// NewGate returns a Gate that reads the level from cache and raises it through client.
func NewGate(client *metastore.Client, cache *metastore.Cache, logger *slog.Logger) *Gate {
	return &Gate{client: client, cache: cache, logger: logger}
}

// RaiseIfBelow returns nil once this broker's view shows the cluster at the level or
// above. If the view shows that already, RaiseIfBelow does no I/O. Otherwise it raises
// the cluster's level, which cannot be undone, so validate the request first.
//
// It returns UpgradeNeeded if a known broker is down or does not support the
// level, and MetadataUnavailable if etcd does not answer. In the second case the
// level may have been raised. The argument what names the feature in messages, as
// a singular noun phrase such as "a queue".
func (g *Gate) RaiseIfBelow(ctx context.Context, level Level, what string) error {
	if g.cache.View().Level >= level {
		return nil
	}
	return g.raiseClusterLevel(ctx, level, what)
}

func (g *Gate) raiseClusterLevel(ctx context.Context, level Level, what string) error {
	ctx, cancel := context.WithTimeout(ctx, raiseTimeout)
	defer cancel()
	// The cached view may not show the last upgraded broker yet.
	view, err := g.cache.Sync(ctx)
	for err == nil && view.Level < level {
		if len(view.BrokersDownOrBelowLevel(level)) > 0 {
			return errUpgradeNeeded(view, level, what)
		}
		var revision int64
		switch revision, err = g.client.RaiseLevel(ctx, view, level); {
		case errors.Is(err, metastore.ErrConflict):
			revision = view.Revision + 1 // Decide again on the next view.
		case err != nil:
			return err
		default:
			g.logger.Info("raised the cluster's feature level; older releases can no longer join", "feature_level", int(level), "needed_by", what)
		}
		view, err = g.cache.AwaitRevision(ctx, revision)
	}
	return err
}

// errUpgradeNeeded returns the error that names each broker that keeps the cluster below the level.
func errUpgradeNeeded(view *meta.View, level Level, what string) error {
	var reasons []string
	for _, id := range view.BrokersDownOrBelowLevel(level) {
		if live, ok := view.Live[id]; ok {
			reasons = append(reasons, fmt.Sprintf("broker %d supports only level %d", id, live.Level))
		} else {
			reasons = append(reasons, fmt.Sprintf("broker %d is down", id))
		}
	}
	return apierr.New(apierr.UpgradeNeeded,
		"%s needs feature level %d on every broker, but %s; upgrade and start every broker, or remove those that are gone",
		what, level, strings.Join(reasons, " and "))
}
