package group

import (
	"context"
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Description is a group as it stands.
type Description struct {
	// Members are the live ones, by name.
	Members []string
	// Owners, where "" is nobody, and Offsets are by partition.
	Owners  []string
	Offsets []int64
}

// Describe reads a group of a topic that has so many partitions.
func (s *Service) Describe(ctx context.Context, ref Ref, partitions int) (Description, error) {
	g, err := s.client.Group(ctx, ref.key())
	if err != nil {
		return Description{}, err
	} else if !g.Exists() {
		return Description{}, ref.errNotFound()
	}
	d := Description{Members: slices.Sorted(maps.Keys(g.Live)), Owners: newState(g, partitions).owners}
	logs := logs{s.cache.View(), ref.TopicID}
	for p := range partitions {
		d.Offsets = append(d.Offsets, logs.committed(g, p).Offset)
	}
	return d, nil
}

// Reset moves a group to the marks in one step, and ends the claims on their
// partitions. It returns the offsets that they replace, or nil for a group that
// did not exist: that is founded, with its other partitions at start.
func (s *Service) Reset(ctx context.Context, ref Ref, to []meta.EpochPosition, start Locator, dryRun bool) (before []int64, err error) {
	err = s.update(ctx, ref, nil, func(ctx context.Context, g *meta.Group) (err error) {
		before = nil
		if g.Exists() {
			logs := logs{s.cache.View(), ref.TopicID}
			for _, m := range to {
				before = append(before, logs.committed(g, m.Partition).Offset)
			}
		}
		switch {
		case dryRun:
		case g.Exists():
			change := s.client.ChangeGroup(ref.key(), g.Start.Revision)
			change.PutStart(restart(g.Start, to))
			_, err = change.Commit(ctx)
		default:
			_, err = s.found(ctx, ref, func(ctx context.Context) ([]meta.EpochPosition, error) {
				marks, err := start(ctx)
				return append(marks, to...), err
			})
		}
		return err
	})
	return before, err
}

// Delete forgets a group. A member that polls again founds it anew.
func (s *Service) Delete(ctx context.Context, ref Ref) error {
	existed, err := s.client.DeleteGroup(ctx, ref.key())
	if err == nil && !existed {
		return ref.errNotFound()
	}
	return err
}
