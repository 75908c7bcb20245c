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
	"github.com/millrace-mq/millrace/store"
)

// Restorer is a starting broker's part in a restore.
type Restorer struct {
	ID     int
	Broker meta.Broker
	Dir    *store.Dir
	Client *meta.Client
	Logger *slog.Logger

	// answered is the revision of the import for which this broker has done its part.
	answered int64
	// known are the brokers of its file, and awaited those last logged as missing.
	known, awaited []int
}

// Step reports whether the broker may join: etcd holds no import, or no longer.
// It is to be repeated until then, after an error too.
func (r *Restorer) Step(ctx context.Context) (done bool, err error) {
	restore, err := r.Client.Restore(ctx)
	if err != nil || restore == nil {
		return err == nil, err
	}
	if restore.Revision != r.answered {
		// A conflict leaves the rest to a later reporter, or to a later import.
		if err := r.answer(ctx, restore); err != nil && !errors.Is(err, meta.ErrConflict) {
			return false, err
		}
		r.answered = restore.Revision
	} else if awaited := r.missing(restore); len(awaited) > 0 && !slices.Equal(awaited, r.awaited) {
		r.awaited = awaited
		r.Logger.Warn("the restore waits for brokers to start; start one that is gone for good on an empty folder", "brokers", awaited)
	}
	return false, nil
}

// missing returns the brokers whose inventories are still to come.
func (r *Restorer) missing(restore *meta.Restore) []int {
	ids := slices.AppendSeq(slices.Clone(r.known), maps.Keys(restore.Reported))
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id int) bool { return restore.Reported[id] })
}

// answer reports this broker's inventory and, if that was the last, finishes.
// A second try reports anew, which voids any write of the first that is still open.
func (r *Restorer) answer(ctx context.Context, restore *meta.Restore) error {
	text, err := restore.File(ctx)
	if err != nil {
		return err
	}
	file, err := Decode(bytes.NewReader(text))
	if err != nil {
		return fmt.Errorf("the import in etcd: %w", err)
	}
	r.known = slices.Collect(maps.Keys(file.Brokers))
	revision, err := r.report(ctx, restore)
	if err != nil {
		return err
	}
	now, err := r.Client.Restore(ctx)
	if err != nil || now == nil || len(r.missing(now)) > 0 {
		return err
	}
	inventories := map[int]inventory{}
	for id := range now.Reported {
		var held inventory
		if text, err = restore.Inventory(ctx, id, revision); err != nil {
			return err
		} else if err := json.Unmarshal(text, &held); err != nil {
			return fmt.Errorf("the inventory of broker %d in etcd: %w", id, err)
		}
		inventories[id] = held
	}
	if err := restore.Finish(ctx, settle(file, inventories, time.Now(), r.Logger), revision); err != nil {
		return err
	}
	r.Logger.Info("restored the metadata", "exported_at", file.ExportedAt, "topics", len(file.Topics))
	return nil
}

func (r *Restorer) report(ctx context.Context, restore *meta.Restore) (revision int64, err error) {
	copies, err := listCopies(r.Dir)
	if err != nil {
		return 0, err
	}
	text, err := json.Marshal(inventory{r.Broker, copies}, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return 0, err
	}
	return restore.Report(ctx, r.ID, text)
}
