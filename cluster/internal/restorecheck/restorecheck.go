// Package restorecheck lets a broker notice that etcd was restored from an older snapshot. A
// broker that accepted such metadata would apply old retention settings, give out leader epochs
// a second time, and set aside the topics that were created since.
//
// etcd's revision cannot show a restore, because it passes its old value again and a restore may
// bump it. Instead, each data folder has a counter in etcd. The broker advances the counter after
// every change of its view, and then stores the new value in the folder. A snapshot that lacks a
// change therefore has a lower counter than the folder.
//
// The folder only ever stores a value that etcd has committed. A crash, a timed-out write or an
// older copy of the folder can leave the folder's value too low, but never too high, so none of
// them is mistaken for a restore.
//
// The comparison is made by metastore.Client, in the same transaction as its reads.
//
// The broker also keeps a Copy of its view in the folder, from which package backup rebuilds the
// metadata that etcd has lost.
package restorecheck

import (
	"context"
	"log/slog"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// checkInterval is how often the counter is read while the view does not change. A restore
// normally breaks the watch and is noticed at once, but a proxy in front of etcd can hide that.
// It is also how long a change of placement may wait before it is written to the Copy.
const checkInterval = 2 * time.Second

// Recorder advances one broker's counter, and stores it and a Copy of the metadata in the data
// folder. It is safe for concurrent use.
type Recorder struct {
	client *metastore.Client
	cache  *metastore.Cache
	dir    *store.Dir
	logger *slog.Logger

	// turn holds a value while a view is being recorded, and guards the fields below it.
	turn chan struct{}
	// recorded is the view for which the counter was last advanced, or nil.
	recorded   *meta.View
	saveFailed bool
	copies     copyWriter
	copyBehind bool
}

// NewRecorder returns a Recorder. The client must be using the counter of dir.
func NewRecorder(client *metastore.Client, cache *metastore.Cache, dir *store.Dir, logger *slog.Logger) *Recorder {
	return &Recorder{client: client, cache: cache, dir: dir, logger: logger, turn: make(chan struct{}, 1), copies: copyWriter{dir: dir}}
}

// RecordCurrentView advances the counter, unless that was already done for the current view. After it
// returns nil, the broker will notice a restore to any time before that view, and the folder's
// Copy has the view's settings.
//
// A failure to write to the data folder is logged and retried by the next call, but is not
// returned, because a broker on a full disk must still be able to delete a topic. Until the
// write succeeds, only the running process knows the new value.
func (r *Recorder) RecordCurrentView(ctx context.Context) error {
	return r.record(ctx, r.copies.saveIfUrgent)
}

// record is RecordCurrentView with the method of r.copies that decides whether to write the Copy.
func (r *Recorder) record(ctx context.Context, save func(*meta.View) error) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return apierr.New(apierr.Timeout, "the broker has not yet recorded the latest change of the metadata")
	}
	view := r.cache.View()
	r.saveCopy(view, save)
	if r.recorded == nil || !view.SameRecords(r.recorded) {
		// After an import or a recovery the counter goes on from the time of that restore. It is
		// then above the counter in any earlier snapshot, although it has started anew.
		if err := r.client.AdvanceCounter(ctx, r.dir.Identity().RestoredAt); err != nil {
			return err
		}
	}
	r.recorded = view
	r.saveCounter()
	return nil
}

// saveCopy calls save and notes whether it failed. The caller must hold turn.
func (r *Recorder) saveCopy(view *meta.View, save func(*meta.View) error) {
	if view.Revision == 0 {
		// The broker found the metadata outdated as it started. Its view is empty, and a recovery needs the old copy.
		r.copyBehind = r.dir.MetadataMark().CopyBehind
		return
	}
	err := save(view)
	if err != nil && !r.copyBehind {
		r.logger.Warn("cannot store the copy of the metadata in the data folder, so a recovery may lack the latest changes", "error", err)
	}
	r.copyBehind = err != nil
}

// saveCounter writes the counter to the data folder if it has changed. The caller must hold turn.
func (r *Recorder) saveCounter() {
	err := r.dir.SetMetadataMark(store.MetadataMark{Counter: r.client.Counter(), Outdated: r.client.Outdated() != nil, CopyBehind: r.copyBehind})
	if err != nil && !r.saveFailed {
		r.logger.Warn("cannot store the metadata counter in the data folder, so a restore of etcd may go unnoticed after a restart", "error", err)
	}
	r.saveFailed = err != nil
}

// Run records each new view and checks the counter regularly, until ctx ends. If the metadata is
// outdated by then, Run logs that and notes it in the data folder, for a recovery to see.
func (r *Recorder) Run(ctx context.Context) {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	save := r.copies.saveIfUrgent
	for healthy := true; ctx.Err() == nil; {
		_, replaced := r.cache.Watch()
		err := r.record(ctx, save)
		if err != nil && healthy && ctx.Err() == nil && r.client.Outdated() == nil {
			r.logger.Warn("cannot advance the metadata counter in etcd", "error", err)
		}
		healthy = err == nil
		select {
		case <-replaced:
			save = r.copies.saveIfUrgent
		case <-ticker.C:
			save = r.copies.saveIfChanged
			_ = r.client.CheckCounter(ctx) // A restore shows in Outdated, and package member reports outages.
		case <-ctx.Done():
		}
	}
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	r.saveCopy(r.cache.View(), r.copies.saveIfChanged)
	r.saveCounter()
	if err := r.client.Outdated(); err != nil {
		r.logger.Error("the metadata in etcd is outdated", "error", err)
	}
}
