package cluster

import (
	"context"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Group is a consumer group as it stands.
type Group struct {
	Name, Topic string
	// Members are the live ones, by name.
	Members    []string
	Partitions []GroupPartition
}

// GroupPartition is a group's standing in one partition.
type GroupPartition struct {
	Partition int
	Member    string // "" without an owner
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
func (b *Broker) Group(ctx context.Context, t Topic, name string) (Group, error) {
	return b.describeGroup(ctx, t, name, b.Peek(ctx, t, t.allPartitions()))
}

// Groups calls visit with up to limit of a topic's groups whose names follow
// after, in order, and reports whether more follow those.
func (b *Broker) Groups(ctx context.Context, t Topic, after string, limit int, visit func(Group)) (more bool, err error) {
	names, total, err := b.client.GroupNames(ctx, t.ID, after, max(limit, 1))
	if err != nil || total == 0 || limit == 0 {
		return total > 0, err
	}
	bounds := b.Peek(ctx, t, t.allPartitions())
	for _, name := range names {
		switch g, err := b.describeGroup(ctx, t, name, bounds); {
		case err == nil:
			visit(g)
		case !apierr.Is(err, apierr.GroupNotFound): // which means deleted just now
			return false, err
		}
	}
	return total > len(names), nil
}

func (b *Broker) describeGroup(ctx context.Context, t Topic, name string, bounds []PartitionBounds) (Group, error) {
	ref, err := groupRef(t, name)
	if err != nil {
		return Group{}, err
	}
	d, err := b.groups.Describe(ctx, ref, t.Partitions)
	if err != nil {
		return Group{}, err
	}
	g := Group{Name: name, Topic: t.Name, Members: d.Members, Partitions: make([]GroupPartition, t.Partitions)}
	for p, log := range bounds {
		standing := GroupPartition{Partition: p, Member: d.Owners[p], Committed: d.Offsets[p]}
		if log.Err == nil && log.EndKnown {
			end := max(log.End, standing.Committed) // which was read later
			standing.End, standing.Lag = &end, new(end-max(standing.Committed, log.Start))
		}
		g.Partitions[p] = standing
	}
	return g, nil
}
