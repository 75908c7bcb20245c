package group

import (
	"context"
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Subject is a group to describe, with the partitions that are of interest.
type Subject struct {
	Ref
	Partitions []int
}

// Description lists a group's members, and its claims and committed offsets.
type Description struct {
	Ref
	// Members lists the names of the live members, sorted.
	Members    []string
	Partitions []PartitionDescription
}

// PartitionDescription is a group's claim and committed offset in one partition.
type PartitionDescription struct {
	Partition int
	// Holder names the member that holds the claim, or is "" if none does.
	Holder string
	Offset int64
	// CommittedAt is as in meta.Claim.
	CommittedAt int64
}

// Describe reads groups from etcd, and leaves out those that do not exist.
func (s *Service) Describe(ctx context.Context, subjects []Subject) (descriptions []Description, _ error) {
	keys := make([]meta.GroupKey, len(subjects))
	for i, subject := range subjects {
		keys[i] = subject.groupKey()
	}
	groups, err := s.client.Groups(ctx, keys)
	if err != nil {
		return nil, err
	}
	for i, g := range groups {
		if !g.Exists() {
			continue
		}
		d := Description{Ref: subjects[i].Ref, Members: slices.Sorted(maps.Keys(g.Live))}
		losses := dataLossAdjuster{s.cache.View(), d.TopicID}
		for _, p := range subjects[i].Partitions {
			claim := claimOf(g, p)
			d.Partitions = append(d.Partitions, PartitionDescription{
				Partition: p, Holder: holderOf(g, p), Offset: losses.positionAfterLosses(p, claim).Offset, CommittedAt: claim.CommittedAt,
			})
		}
		descriptions = append(descriptions, d)
	}
	return descriptions, nil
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
		return ref.ErrNotFound()
	}
	return err
}
