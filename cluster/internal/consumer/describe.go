package consumer

import (
	"context"
	"iter"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Group describes a consumer group's members and progress.
type Group struct {
	Name, Topic string
	// Members lists the names of the live members, sorted.
	Members    []string
	Partitions []GroupPartition
}

// GroupPartition is a group's progress in one partition.
type GroupPartition struct {
	Partition int
	Member    string // the member that holds the claim, or "" if none does
	Committed int64
	// End and Lag are nil while the partition's end is not known. Lag leaves
	// out records that retention has removed.
	End, Lag *int64
}

// Lag returns the sum of the partitions' lag, or nil if any is not known.
func (g Group) Lag() *int64 {
	var sum int64
	for _, p := range g.Partitions {
		if p.Lag == nil {
			return nil
		}
		sum += *p.Lag
	}
	return &sum
}

// Group describes one of a topic's groups.
func (s *Service) Group(ctx context.Context, t catalog.Topic, name string) (Group, error) {
	return s.describeGroup(ctx, t, name, s.topics.Peek(ctx, t, catalog.AllPartitions(t)))
}

// Groups yields the topic's groups whose names sort later than after, in order of name. It
// stops after it has yielded an error.
func (s *Service) Groups(ctx context.Context, t catalog.Topic, after string) iter.Seq2[Group, error] {
	return func(yield func(Group, error) bool) {
		names, err := s.client.GroupNames(ctx, t.ID, after)
		if err != nil {
			yield(Group{}, err)
			return
		}
		bounds := sync.OnceValue(func() []topicio.PartitionBounds { return s.topics.Peek(ctx, t, catalog.AllPartitions(t)) })
		for _, name := range names {
			g, err := s.describeGroup(ctx, t, name, bounds())
			if apierr.Is(err, apierr.GroupNotFound) { // the group was deleted after it was listed
				continue
			}
			if !yield(g, err) || err != nil {
				return
			}
		}
	}
}

func (s *Service) describeGroup(ctx context.Context, t catalog.Topic, name string, bounds []topicio.PartitionBounds) (Group, error) {
	ref, err := groupRef(t, name)
	if err != nil {
		return Group{}, err
	}
	d, err := s.groups.Describe(ctx, ref, t.Partitions)
	if err != nil {
		return Group{}, err
	}
	g := Group{Name: name, Topic: t.Name, Members: d.Members, Partitions: make([]GroupPartition, t.Partitions)}
	for p, log := range bounds {
		progress := GroupPartition{Partition: p, Member: d.Holders[p], Committed: d.Offsets[p]}
		if log.Err == nil && log.EndKnown {
			// The committed offset was read later than the partition's end offset, so it can be the
			// higher of the two. Taking the maximum keeps the lag from being negative.
			end := max(log.End, progress.Committed)
			progress.End, progress.Lag = &end, new(end-max(progress.Committed, log.Start))
		}
		g.Partitions[p] = progress
	}
	return g, nil
}
