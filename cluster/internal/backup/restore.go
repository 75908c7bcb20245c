package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/store"
)

// inventoryTTL is how long the inventory of a broker that has died still counts.
const inventoryTTL = 20 * time.Second

// Restorer is a starting broker's part in a restore.
type Restorer struct {
	ID     int
	Broker meta.Broker
	Dir    *store.Dir
	Client *metastore.Client
	Logger *slog.Logger

	// file is that of the import whose revision is answered, and lease is what
	// this broker's inventory for it lives on.
	file     File
	answered int64
	lease    meta.Registration
	// awaited are the brokers last logged as missing.
	awaited []int
}

// Step reports whether the broker may join: etcd holds no import, or no longer.
// It is to be repeated until then, after an error too.
func (r *Restorer) Step(ctx context.Context) (done bool, err error) {
	restore, err := r.Client.Restore(ctx)
	if err != nil {
		return false, err
	} else if restore == nil {
		return true, r.adopt(ctx)
	}
	if restore.Revision != r.answered || !restore.Reported[r.ID] {
		err = r.report(ctx, restore)
	} else if err = r.Client.Renew(ctx, r.lease); err == nil {
		err = r.finishIfLast(ctx, restore)
	}
	if errors.Is(err, metastore.ErrConflict) || errors.Is(err, metastore.ErrExpired) {
		return false, nil // the next step sees what has changed
	}
	return false, err
}

// Withdraw takes the broker's inventory back, since a stopped broker's folder may change.
func (r *Restorer) Withdraw(ctx context.Context) error {
	if r.lease == 0 {
		return nil
	}
	return r.Client.Revoke(ctx, r.lease)
}

// adopt ties the folder to the metadata in etcd, unless it has run under a later
// restore. The etcd that it left then has the cluster's id, but not its epochs or orders.
func (r *Restorer) adopt(ctx context.Context) error {
	restoredAt, err := r.Client.RestoredAt(ctx)
	if err != nil {
		return err
	}
	folder := r.Dir.Identity()
	if restoredAt < folder.RestoredAt {
		return fmt.Errorf("the data folder has run under metadata that was restored at %s, and this etcd holds older metadata; "+
			"check --etcd and --etcd-prefix, or export what it holds and import that into an unused prefix",
			time.UnixMilli(folder.RestoredAt).UTC().Format(time.RFC3339))
	}
	folder.RestoredAt = restoredAt
	return r.Dir.SetIdentity(folder)
}

// missing returns the brokers whose inventories are still to come.
func (r *Restorer) missing(restore *metastore.Restore) []int {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(r.file.Brokers)), maps.Keys(restore.Reported))
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id int) bool { return restore.Reported[id] })
}

// report puts this broker's inventory in the place of any earlier one.
func (r *Restorer) report(ctx context.Context, restore *metastore.Restore) error {
	r.answered = 0
	text, err := restore.File(ctx)
	if err != nil {
		return err
	}
	if r.file, err = Decode(bytes.NewReader(text)); err != nil {
		return fmt.Errorf("the import in etcd: %w", err)
	}
	copies, err := listCopies(r.Dir, r.file)
	if err != nil {
		return err
	}
	if text, err = json.Marshal(inventory{r.Broker, copies, r.Dir.Identity().RestoredAt, meta.Level(r.Dir.Format())}, jsontext.AllowInvalidUTF8(true)); err != nil {
		return err
	}
	if r.lease, err = r.Client.Grant(ctx, inventoryTTL); err != nil {
		return err
	}
	if _, err := restore.Report(ctx, r.ID, text, r.lease); err != nil {
		return err
	}
	r.answered = restore.Revision
	return nil
}

// finishIfLast writes the metadata if all have reported, and this broker last.
func (r *Restorer) finishIfLast(ctx context.Context, restore *metastore.Restore) error {
	awaited := r.missing(restore)
	if len(awaited) > 0 && !slices.Equal(awaited, r.awaited) {
		r.Logger.Warn("the restore waits for brokers to start; start one that is gone for good on an empty folder", "brokers", awaited)
	}
	if r.awaited = awaited; len(awaited) > 0 || restore.Last != r.ID {
		return nil
	}
	r.answered = 0 // settle uses the file up, so a second try begins with a report
	now := time.Now()
	inventories, restoredAt := map[int]inventory{}, now.UnixMilli()
	for id := range restore.Reported {
		var held inventory
		if text, err := restore.Inventory(ctx, id, restore.LastRevision); err != nil {
			return err
		} else if err := json.Unmarshal(text, &held); err != nil {
			return fmt.Errorf("the inventory of broker %d in etcd: %w", id, err)
		}
		inventories[id], restoredAt = held, max(restoredAt, held.RestoredAt+1) // whatever the clocks say
	}
	if err := restore.Finish(ctx, settle(r.file, inventories, now, r.Logger), restoredAt, restore.LastRevision); err != nil {
		return err
	}
	r.Logger.Info("restored the metadata", "exported_at", r.file.ExportedAt, "topics", len(r.file.Topics))
	return nil
}
