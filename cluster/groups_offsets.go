package cluster

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/group"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	// locateTimeout bounds the wait for leaders while offsets are looked up.
	locateTimeout   = 10 * time.Second
	parallelLookups = 16
)

// Origin is a place in every partition of a topic: the first record stamped at
// or after this time, in epoch milliseconds, or else the partition's end.
type Origin int64

// The origins that stand for a partition's two ends.
const (
	OriginEarliest Origin = math.MinInt64
	OriginLatest   Origin = math.MaxInt64
)

// Reset says where to move a group.
type Reset struct {
	// Offsets moves just these partitions. If it is nil, all move to To.
	Offsets map[int]int64
	To      Origin
	DryRun  bool
}

// OffsetChange is what a Reset does to one partition.
type OffsetChange struct {
	Partition int
	Before    *int64 // nil in a group that did not exist
	After     int64
}

// ResetGroup moves a group's offsets in one step, founding the group if need
// be. Outstanding acks go stale for the partitions that it names.
func (b *Broker) ResetGroup(ctx context.Context, t Topic, name string, r Reset) ([]OffsetChange, error) {
	ref, err := groupRef(t, name)
	if err != nil {
		return nil, err
	}
	var to []Mark
	if r.Offsets != nil {
		to, err = b.locate(ctx, t, slices.Sorted(maps.Keys(r.Offsets)), r.givenOffset)
	} else {
		to, err = b.locate(ctx, t, t.allPartitions(), b.seeker(t, r.To))
	}
	if err != nil {
		return nil, err
	}
	before, err := b.groups.Reset(ctx, ref, to, b.locator(t, OriginEarliest), r.DryRun)
	if err != nil {
		return nil, err
	}
	changes := make([]OffsetChange, len(to))
	for i, m := range to {
		changes[i] = OffsetChange{Partition: m.Partition, After: m.Offset}
		if before != nil {
			changes[i].Before = &before[i]
		}
	}
	return changes, nil
}

func (r Reset) givenOffset(_ context.Context, p PartitionBounds) (int64, error) {
	offset := r.Offsets[p.Partition]
	if offset < p.Start || offset > p.End {
		failure := apierr.New(apierr.OffsetOutOfRange, "offsets has %d for partition %d, whose offsets run from %d to %d", offset, p.Partition, p.Start, p.End)
		failure.Range = &apierr.Range{Start: p.Start, End: p.End}
		return 0, failure
	}
	return offset, nil
}

// locator finds where a new group begins. Any origin but the earliest needs
// every partition's leader.
func (b *Broker) locator(t Topic, start Origin) group.Locator {
	return func(ctx context.Context) (marks []Mark, err error) {
		if start != OriginEarliest {
			return b.locate(ctx, t, t.allPartitions(), b.seeker(t, start))
		}
		for _, p := range b.Peek(ctx, t, t.allPartitions()) {
			if p.Err == nil { // the others begin at 0
				marks = append(marks, Mark{Partition: p.Partition, Offset: p.Start, Epoch: p.LeaderEpoch})
			}
		}
		return marks, nil
	}
}

// offsetPicker chooses an offset within a partition's bounds.
type offsetPicker func(context.Context, PartitionBounds) (int64, error)

func (b *Broker) locate(ctx context.Context, t Topic, partitions []int, pick offsetPicker) ([]Mark, error) {
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	marks := make([]Mark, len(partitions))
	var lookups errgroup.Group
	lookups.SetLimit(parallelLookups)
	for i, p := range b.Bounds(ctx, t, partitions) {
		marks[i] = Mark{Partition: p.Partition, Epoch: p.LeaderEpoch}
		lookups.Go(func() (err error) {
			if err = p.Err; err == nil {
				marks[i].Offset, err = pick(ctx, p)
			}
			return err
		})
	}
	return marks, lookups.Wait()
}

func (b *Broker) seeker(t Topic, origin Origin) offsetPicker {
	return func(ctx context.Context, p PartitionBounds) (int64, error) {
		switch origin {
		case OriginEarliest:
			return p.Start, nil
		case OriginLatest:
			return p.End, nil
		}
		return b.firstSince(ctx, t, p, int64(origin))
	}
}

// firstSince returns the first offset stamped at or after a time, or else p.End.
func (b *Broker) firstSince(ctx context.Context, t Topic, p PartitionBounds, since int64) (int64, error) {
	q := ReadQuery{Position: Position{p.Partition, Earliest}, MaxBytes: 1, Window: store.Window{Since: since, Until: math.MaxInt64}}
	for q.Offset < p.End {
		chunk, err := b.Read(ctx, t, q, nil)
		if err != nil {
			return 0, err
		}
		for batch := range store.Batches(chunk.Batches) {
			for record := range batch.Records() {
				if record.Offset >= chunk.From && record.Timestamp >= since {
					return min(record.Offset, p.End), nil
				}
			}
		}
		if ctx.Err() != nil {
			return 0, apierr.New(apierr.Timeout, "partition %d of topic %q could not be searched in time", p.Partition, t.Name)
		}
		q.Offset = chunk.Next
	}
	return p.End, nil
}
