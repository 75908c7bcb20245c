package replica

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// dropsPerPass keeps a long list of orders from holding up the opening of logs.
const dropsPerPass = 16

// carryOutOrders is the only place where a broker deletes a partition's data.
func (s *Set) carryOutOrders(ctx context.Context, view *meta.View) (complete bool) {
	complete = true
	for topicID, order := range view.Deleted {
		if !slices.Contains(order.Pending, s.ID) {
			continue
		}
		for _, r := range s.all() {
			if r.id.TopicID == topicID {
				s.retire(r.key())
			}
		}
		if err := s.Client.DeleteTopicData(ctx, topicID, s.ID, func() error { return s.removeLogs(topicID) }); err != nil {
			s.Logger.Warn("cannot yet delete a topic's data", "topic", order.Name, "error", err)
			complete = false
		}
	}
	dropped := 0
	for p := range view.Partitions() {
		if !slices.Contains(p.Dropped, s.ID) {
			continue
		}
		found := false
		err := s.Client.DropReplica(ctx, p.Key, s.ID, func() error { found = true; return s.drop(p) })
		if err != nil {
			s.Logger.Warn("cannot yet delete a copy that has moved away", "topic", p.Topic.Name, "partition", p.Key.Index, "error", err)
			complete = false
		} else if found {
			s.Logger.Info("removed a copy that has moved away", "topic", p.Topic.Name, "partition", p.Key.Index)
			dropped++ // whose discharge brings the next view
		}
		if dropped == dropsPerPass || apierr.Is(err, apierr.MetadataUnavailable) {
			return false
		}
	}
	return complete
}

func (s *Set) drop(p meta.TopicPartition) error {
	if r := s.replica(p.Key); r != nil && r.isDisputed() {
		path, err := s.Dir.SetAside(logID(p))
		if err != nil {
			return err
		}
		r.logger.Warn("set aside a copy that has moved away, since it holds committed records that its leader lacks", "path", path)
		s.retire(p.Key)
		return nil
	}
	s.retire(p.Key)
	return s.Dir.Remove(logID(p))
}

func (r *Replica) isDisputed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.disputed
}

// retire ends a replica's role, and forgets it.
func (s *Set) retire(key meta.PartitionKey) {
	s.assigning.Lock()
	defer s.assigning.Unlock()
	if r := s.replica(key); r != nil {
		r.retire()
	}
	delete(s.assigned, key)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.replicas, key)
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
