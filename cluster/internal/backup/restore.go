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

// Restorer carries out a starting broker's part of a restore.
type Restorer struct {
	ID     int
	Broker meta.Broker
	Dir    *store.Dir
	Client *metastore.Client
	Logger *slog.Logger

	// file is the imported export for which this broker has reported its inventory, and
	// reportedFor is the revision of that import. The inventory is attached to the etcd lease
	// in lease.
	file        File
	reportedFor int64
	lease       meta.Registration
	// expected holds the brokers that must report, unless they are lost.
	expected map[int]meta.Broker
	// awaited lists the brokers whose inventories were missing when that was last logged.
	awaited []int
}

// Step does the next part of the restore, and reports whether the broker may join the cluster,
// which it may once etcd holds no pending import. Call it repeatedly until then, even after an
// error.
func (r *Restorer) Step(ctx context.Context) (done bool, err error) {
	restore, err := r.Client.PendingRestore(ctx)
	if err != nil {
		return false, err
	} else if restore == nil {
		return true, r.checkAndSaveRestoreTime(ctx)
	}
	if restore.Revision != r.reportedFor || !restore.Reported[r.ID] {
		err = r.reportInventory(ctx, restore)
	} else if err = r.Client.RenewLease(ctx, r.lease); err == nil {
		err = r.finishIfLastToReport(ctx, restore)
	}
	if errors.Is(err, metastore.ErrConflict) || errors.Is(err, metastore.ErrExpired) {
		return false, nil // the next Step reads the new state
	}
	return false, err
}

// WithdrawInventory removes the broker's inventory from etcd, because the data folder may change
// while the broker is stopped.
func (r *Restorer) WithdrawInventory(ctx context.Context) error {
	if r.lease == 0 {
		return nil
	}
	return r.Client.RevokeLease(ctx, r.lease)
}

// checkAndSaveRestoreTime copies the time of the last restore from etcd to the data folder. It fails
// if the folder has taken part in a later restore. That means that this is the etcd from before
// that restore, which has the same cluster id but outdated epochs and deletions.
func (r *Restorer) checkAndSaveRestoreTime(ctx context.Context) error {
	restoredAt, err := r.Client.RestoredAt(ctx)
	if err != nil {
		return err
	}
	folder := r.Dir.Identity()
	if restoredAt < folder.RestoredAt {
		return fmt.Errorf("the data folder has run under metadata that was restored at %s, and this etcd holds older metadata; "+
			"check --etcd and --etcd-prefix, or stop every broker and run millrace cluster recover",
			time.UnixMilli(folder.RestoredAt).UTC().Format(time.RFC3339))
	}
	folder.RestoredAt = restoredAt
	return r.Dir.SetIdentity(folder)
}

// brokersYetToReport returns the brokers that have not reported their inventory yet.
func (r *Restorer) brokersYetToReport(restore *metastore.Restore) []int {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(r.expected)), maps.Keys(restore.Reported))
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id int) bool {
		complete, begun := restore.Reported[id]
		return complete || !begun && r.file.isLost(id)
	})
}

// reportInventory stores this broker's inventory in etcd, replacing any earlier one.
func (r *Restorer) reportInventory(ctx context.Context, restore *metastore.Restore) error {
	r.reportedFor = 0
	text, err := restore.File(ctx)
	if err != nil {
		return err
	}
	if r.file, err = Decode(bytes.NewReader(text)); err != nil {
		return fmt.Errorf("the import in etcd: %w", err)
	}
	var report any
	if r.reportsCopies(restore) {
		// Only the copies can tell which brokers the cluster has.
		report, r.expected = r.describeCopy(), nil
	} else {
		logs, err := openAndDescribeLogs(r.Dir, r.file)
		if err != nil {
			return err
		}
		report = logInventory{r.Broker, logs, r.Dir.Identity().RestoredAt, meta.Level(r.Dir.Format()), r.Dir.MetadataMark().Outdated}
		r.expected = r.file.Brokers
	}
	if text, err = json.Marshal(report, jsontext.AllowInvalidUTF8(true)); err != nil {
		return err
	}
	if r.lease, err = r.Client.GrantLease(ctx, inventoryTTL); err != nil {
		return err
	}
	if _, err := restore.ReportInventory(ctx, r.ID, text, r.lease); err != nil {
		return err
	}
	r.reportedFor = restore.Revision
	return nil
}

// finishIfLastToReport writes the restored metadata if every broker has reported its inventory and this
// broker was the last to do so.
func (r *Restorer) finishIfLastToReport(ctx context.Context, restore *metastore.Restore) error {
	awaited := r.brokersYetToReport(restore)
	if len(awaited) > 0 && !slices.Equal(awaited, r.awaited) {
		r.Logger.Warn("the restore waits for brokers to start; start one that is permanently lost on an empty folder", "brokers", awaited)
	}
	if r.awaited = awaited; len(awaited) > 0 || restore.Last != r.ID {
		return nil
	}
	if r.reportsCopies(restore) {
		return r.continueWithNewestCopy(ctx, restore)
	}
	// reconcile modifies r.file, so a second attempt must report again, which decodes the file
	// again.
	r.reportedFor = 0
	inventories, err := readReports[logInventory](ctx, restore)
	if err != nil {
		return err
	}
	now := time.Now()
	restoredAt := now.UnixMilli()
	for _, held := range inventories {
		// The restore time must be later than every earlier one, even if this clock is behind.
		restoredAt = max(restoredAt, held.RestoredAt+1)
	}
	if err := restore.Finish(ctx, reconcile(r.file, inventories, now, r.Logger), restoredAt, restore.LastRevision); err != nil {
		return err
	}
	r.Logger.Info("restored the metadata", "exported_at", r.file.ExportedAt, "topics", len(r.file.Topics))
	return nil
}

// readReports returns what each broker has reported. Only the broker that reported last may call it.
func readReports[Report any](ctx context.Context, restore *metastore.Restore) (map[int]Report, error) {
	reports := map[int]Report{}
	for id := range restore.Reported {
		var report Report
		if text, err := restore.Inventory(ctx, id, restore.LastRevision); err != nil {
			return nil, err
		} else if err := json.Unmarshal(text, &report); err != nil {
			return nil, fmt.Errorf("the inventory of broker %d in etcd: %w", id, err)
		}
		reports[id] = report
	}
	return reports, nil
}
