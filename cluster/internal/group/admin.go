package group

import (
	"context"
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Description lists a group's members, and its claims and committed offsets.
type Description struct {
	// Members lists the names of the live members, sorted.
	Members []string
	// Holders and Offsets are indexed by partition. Holders names the member that holds the
	// partition's claim, or is "" if none does.
	Holders []string
	Offsets []int64
}

// Describe reads a group from etcd. partitions is the number of partitions in its topic.
func (s *Service) Describe(ctx context.Context, ref Ref, partitions int) (Description, error) {
	g, err := s.client.Group(ctx, ref.groupKey())
	if err != nil {
		return Description{}, err
	} else if !g.Exists() {
		return Description{}, ref.errNotFound()
	}
	d := Description{Members: slices.Sorted(maps.Keys(g.Live)), Holders: newGroupState(g, partitions).holders}
	losses := dataLossAdjuster{s.cache.View(), ref.TopicID}
	for p := range partitions {
		d.Offsets = append(d.Offsets, losses.committedPosition(g, p).Offset)
	}
	return d, nil
}

// Reset atomically sets a group's offsets to the positions in to, and invalidates earlier acks
// for those partitions. It returns the previous offsets. If the group does not exist, Reset
// creates it, uses start for its other partitions and returns nil.
func (s *Service) Reset(ctx context.Context, ref Ref, to []meta.EpochPosition, start StartLocator, dryRun bool) (before []int64, err error) {
	err = s.updateWithRetries(ctx, ref, nil, func(ctx context.Context, g *meta.Group) (err error) {
		before = nil
		if g.Exists() {
			losses := dataLossAdjuster{s.cache.View(), ref.TopicID}
			for _, m := range to {
				before = append(before, losses.committedPosition(g, m.Partition).Offset)
			}
		}
		switch {
		case dryRun:
		case g.Exists():
			change := s.client.NewGroupChange(ref.groupKey(), g.Start.Revision)
			change.PutStart(withPartitionsReset(g.Start, to))
			_, err = change.Commit(ctx)
		default:
			_, err = s.create(ctx, ref, func(ctx context.Context) ([]meta.EpochPosition, error) {
				positions, err := start(ctx)
				return append(positions, to...), err
			})
		}
		return err
	})
	return before, err
}

// Delete deletes a group. If a member polls again, the group is created again.
func (s *Service) Delete(ctx context.Context, ref Ref) error {
	existed, err := s.client.DeleteGroup(ctx, ref.groupKey())
	if err == nil && !existed {
		return ref.errNotFound()
	}
	return err
}
