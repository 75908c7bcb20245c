package consumer

import (
	"context"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/group"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
)

// ResetGroup sets a group's offsets atomically, and creates the group if it does not exist.
// Acks that were given out earlier are rejected for the partitions that it sets.
func (s *Service) ResetGroup(ctx context.Context, t catalog.Topic, name string, r topicio.Reset) ([]topicio.OffsetChange, error) {
	ref, err := groupRef(t, name)
	if err != nil {
		return nil, err
	}
	to, err := topicio.LocateReset(ctx, s.topics, t, r)
	if err != nil {
		return nil, err
	}
	before, err := s.groups.Reset(ctx, ref, topicio.PositionsOf(to), s.startOffsetLocator(t, topicio.OriginEarliest), r.DryRun)
	if err != nil {
		return nil, err
	}
	changes := make([]topicio.OffsetChange, len(to))
	for i, m := range to {
		changes[i] = topicio.OffsetChange{Partition: m.Partition, After: m.Offset}
		if before != nil {
			changes[i] = m.ChangeFrom(before[i])
		}
	}
	return changes, nil
}

// startOffsetLocator returns the function that finds where a new group begins.
func (s *Service) startOffsetLocator(t catalog.Topic, start topicio.Origin) group.StartLocator {
	return func(ctx context.Context) ([]meta.EpochPosition, error) {
		return topicio.LocateStart(ctx, s.topics, t, start)
	}
}
