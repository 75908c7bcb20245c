package replica

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

// takeStock compares the data folder with the metadata at start-up. It sets
// aside what the metadata does not know, and takes the broker out of the
// in-sync set of every partition whose data it has lost. That comes before any
// log is made anew, so a crash cannot leave an empty log passing for a full one.
func (s *Set) takeStock(ctx context.Context, newFolder bool) error {
	holdings, err := s.Dir.Holdings()
	if err != nil {
		return err
	}
	view := s.Cache.View()
	missing := map[meta.PartitionKey]bool{}
	for _, h := range holdings {
		key := meta.PartitionKey{TopicID: h.TopicID, Index: h.Partition}
		s.inherited[key], missing[key] = true, h.Missing
		if err := s.checkHolding(view, h); err != nil {
			return err
		}
	}
	for {
		var changes []meta.PartitionChange
		for p := range view.Partitions() {
			if p.InSync(s.ID) && (newFolder || missing[p.Key]) {
				s.Logger.Warn("this broker's copy is gone, so it leaves the in-sync set", "topic", p.Topic.Name, "partition", p.Key.Index)
				changes = append(changes, meta.PartitionChange{Key: p.Key, Next: p.WithoutInSync(s.ID)})
			}
		}
		if len(changes) == 0 {
			return nil
		}
		if _, err := s.Client.ChangePartitions(ctx, changes...); err != nil {
			return err
		}
		// Applied or refused, each key has moved on.
		seen := view.Revision
		if view, err = s.Cache.AwaitRevision(ctx, seen+1); err != nil {
			return err
		}
	}
}

func (s *Set) checkHolding(view *meta.View, h store.Holding) error {
	p := view.Partition(meta.PartitionKey{TopicID: h.TopicID, Index: h.Partition})
	ordered := slices.Contains(p.Dropped, s.ID) || slices.Contains(view.Deleted[h.TopicID].Pending, s.ID)
	_, known := view.Brokers[s.ID] // orders to a forgotten broker are being withdrawn
	switch {
	case slices.Contains(p.Replicas, s.ID), ordered && known:
		return nil
	case h.Missing:
		return s.Dir.Remove(h.PartitionID)
	}
	path, err := s.Dir.SetAside(h.PartitionID)
	if err != nil {
		return fmt.Errorf("setting aside partition %d of topic %q: %w", h.Partition, h.Topic, err)
	}
	s.Logger.Warn("set aside a partition folder that the metadata does not know; delete it if it is not needed", "path", path)
	return nil
}
