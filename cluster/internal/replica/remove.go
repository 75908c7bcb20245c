package replica

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// carryOutOrders is the only place where a broker deletes a partition's data.
func (s *Set) carryOutOrders(ctx context.Context, view *meta.View) (complete bool) {
	complete = true
	for topicID, order := range view.Deleted {
		if !slices.Contains(order.Pending, s.ID) {
			continue
		}
		s.retire(func(key meta.PartitionKey) bool { return key.TopicID == topicID })
		if err := s.Client.CarryOutDeletion(ctx, topicID, s.ID, func() error { return s.removeLogs(topicID) }); err != nil {
			s.Logger.Warn("cannot yet delete a topic's data", "topic", order.Name, "error", err)
			complete = false
		}
	}
	for p := range view.Partitions() {
		if slices.Contains(p.Dropped, s.ID) && !s.drop(ctx, p) {
			complete = false
		}
	}
	return complete
}

func (s *Set) drop(ctx context.Context, p meta.Placed) (ok bool) {
	err := s.Client.CarryOutDrop(ctx, p.Key, s.ID, func() error {
		s.retire(func(key meta.PartitionKey) bool { return key == p.Key })
		s.Logger.Info("deleting a copy that has moved away", "topic", p.Topic.Name, "partition", p.Key.Index)
		return s.Dir.Remove(logID(p))
	})
	if err != nil {
		s.Logger.Warn("cannot yet delete a copy that has moved away", "topic", p.Topic.Name, "partition", p.Key.Index, "error", err)
	}
	return err == nil
}

// retire ends the roles of the doomed replicas, and forgets them.
func (s *Set) retire(doomed func(meta.PartitionKey) bool) {
	s.assigning.Lock()
	defer s.assigning.Unlock()
	for _, r := range s.all() {
		if !doomed(r.key()) {
			continue
		}
		r.retire()
		delete(s.assigned, r.key())
		s.mu.Lock()
		delete(s.replicas, r.key())
		s.mu.Unlock()
	}
}

func (s *Set) removeLogs(topicID string) error {
	holdings, err := s.Dir.Holdings()
	for _, h := range holdings {
		if h.TopicID == topicID {
			err = errors.Join(err, s.Dir.Remove(h.PartitionID))
		}
	}
	return err
}
