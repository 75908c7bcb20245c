package restorecheck

import (
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

// Version says how new some metadata is. Revisions can be compared only if RestoredAt is the same,
// and if etcd was not restored from a snapshot between them.
type Version struct {
	// RestoredAt is as in store.Identity.
	RestoredAt int64 `json:"restored_at"`
	// Revision is etcd's revision.
	Revision int64 `json:"revision"`
}

// Copy is the metadata as one broker last saw it, which the broker keeps in its data folder. Like an
// export it has no secrets. It has no group offsets either, because brokers do not watch those.
type Copy struct {
	Version
	FeatureLevel meta.Level    `json:"feature_level"`
	Metadata     meta.Snapshot `json:"metadata"`
}

// ReadCopy returns the copy in a data folder, or nil if it has none.
func ReadCopy(dir *store.Dir) (*Copy, error) {
	text, err := dir.MetadataCopy()
	if text == nil {
		return nil, err
	}
	c := new(Copy)
	if err := json.Unmarshal(text, c); err != nil {
		return nil, fmt.Errorf("the data folder's copy of the metadata: %w", err)
	}
	if err := c.FeatureLevel.CheckSupported(); err != nil {
		return nil, err
	}
	return c, nil
}

// copyWriter keeps a data folder's Copy up to date. It is not safe for concurrent use.
type copyWriter struct {
	dir *store.Dir
	// saved is the view from which this process last wrote the copy, or nil.
	saved *meta.View
}

// saveIfUrgent writes the copy if the view has a change that the logs could not show to a recovery: one
// of settings, or this broker's leaving an in-sync set. Other changes of placement come in bursts, and
// wait for saveIfChanged.
func (w *copyWriter) saveIfUrgent(view *meta.View) error {
	if w.saved != nil && view.SameSettings(w.saved) && !w.leftInSyncSet(view) {
		return nil
	}
	return w.save(view)
}

// saveIfChanged writes the copy if the view differs from it in any way.
func (w *copyWriter) saveIfChanged(view *meta.View) error {
	if w.saved != nil && view.SameSettings(w.saved) && view.SamePartitions(w.saved) {
		return nil
	}
	return w.save(view)
}

func (w *copyWriter) leftInSyncSet(view *meta.View) bool {
	self := w.dir.Identity().BrokerID
	for p := range view.Partitions() {
		if !p.InSync(self) && w.saved.Partition(p.Key).InSync(self) {
			return true
		}
	}
	return false
}

func (w *copyWriter) save(view *meta.View) error {
	folder := w.dir.Identity()
	c := Copy{Version{folder.RestoredAt, view.Revision}, view.Level, view.Export(folder.ClusterID, nil)}
	text, err := json.Marshal(c, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err == nil {
		err = w.dir.SetMetadataCopy(text)
	}
	if err == nil {
		w.saved = view
	}
	return err
}
