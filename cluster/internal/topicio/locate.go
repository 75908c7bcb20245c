package topicio

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	// locateTimeout bounds the wait for leaders while offsets are looked up.
	locateTimeout   = 10 * time.Second
	parallelLookups = 16
)

// Origin selects an offset in every partition of a topic by time. It is a time in epoch
// milliseconds, and selects the first record whose timestamp is at or after it, or the
// partition's end if there is none.
type Origin int64

// These origins select the start and the end of each partition.
const (
	OriginEarliest Origin = math.MinInt64
	OriginLatest   Origin = math.MaxInt64
)

// String returns "earliest", "latest" or the time in RFC 3339.
func (o Origin) String() string {
	switch o {
	case OriginEarliest:
		return "earliest"
	case OriginLatest:
		return "latest"
	}
	return time.UnixMilli(int64(o)).UTC().Format(time.RFC3339Nano)
}

// Reset says to which offsets a consumer group is to be set.
type Reset struct {
	// Offsets gives a new offset for each partition that is to change. If it is nil, every
	// partition is set to the origin To.
	Offsets map[int]int64
	To      Origin
	DryRun  bool
}

// OffsetChange is what a Reset does to one partition.
type OffsetChange struct {
	Partition int
	Before    *int64 // nil in a group that did not exist
	After     int64
	// Replayed counts the offsets that were finished and will be delivered again. Skipped counts
	// those that were not finished and will not be delivered.
	Replayed, Skipped int64
}

// ResetTarget is the position to which a Reset moves one partition.
type ResetTarget struct {
	meta.EpochPosition
	// Start is the oldest offset that the partition still holds.
	Start int64
}

// ChangeFrom returns the effect of the move on a consumer that has finished every offset below
// before. Offsets that retention has removed do not count as skipped.
func (to ResetTarget) ChangeFrom(before int64) OffsetChange {
	return OffsetChange{
		Partition: to.Partition, Before: &before, After: to.Offset,
		Replayed: max(0, before-to.Offset), Skipped: max(0, to.Offset-max(before, to.Start)),
	}
}

// PositionsOf returns the targets' positions.
func PositionsOf(targets []ResetTarget) []meta.EpochPosition {
	positions := make([]meta.EpochPosition, len(targets))
	for i, to := range targets {
		positions[i] = to.EpochPosition
	}
	return positions
}

// LocateReset returns the new position of each partition that the reset changes. It fails if any of
// those partitions has no leader.
func LocateReset(ctx context.Context, c *Client, t catalog.Topic, r Reset) ([]ResetTarget, error) {
	if r.Offsets != nil {
		return c.locate(ctx, t, slices.Sorted(maps.Keys(r.Offsets)), r.pickGivenOffset)
	}
	return c.locate(ctx, t, catalog.AllPartitions(t), c.originPicker(t, r.To))
}

// LocateStart returns the positions at which a new group or queue begins. For
// OriginEarliest it leaves out the partitions that have no leader, so that the
// caller can begin those at offset 0. Any other origin needs every leader.
func LocateStart(ctx context.Context, c *Client, t catalog.Topic, start Origin) (positions []meta.EpochPosition, err error) {
	if start != OriginEarliest {
		targets, err := LocateReset(ctx, c, t, Reset{To: start})
		return PositionsOf(targets), err
	}
	for _, p := range c.Peek(ctx, t, catalog.AllPartitions(t)) {
		if p.Err == nil {
			positions = append(positions, meta.EpochPosition{Partition: p.Partition, Offset: p.Start, Epoch: p.LeaderEpoch, DeletesFrom: p.DeletesFrom(t)})
		}
	}
	return positions, nil
}

func (r Reset) pickGivenOffset(_ context.Context, p PartitionBounds) (int64, error) {
	offset := r.Offsets[p.Partition]
	if offset < p.Start || offset > p.End {
		failure := apierr.New(apierr.OffsetOutOfRange, "offsets has %d for partition %d, whose offsets run from %d to %d", offset, p.Partition, p.Start, p.End)
		failure.Range = &apierr.Range{Start: p.Start, End: p.End}
		return 0, failure
	}
	return offset, nil
}

// offsetPicker chooses an offset within a partition's bounds.
type offsetPicker func(context.Context, PartitionBounds) (int64, error)

func (c *Client) locate(ctx context.Context, t catalog.Topic, partitions []int, pick offsetPicker) ([]ResetTarget, error) {
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	targets := make([]ResetTarget, len(partitions))
	var lookups errgroup.Group
	lookups.SetLimit(parallelLookups)
	for i, p := range c.Bounds(ctx, t, partitions) {
		targets[i] = ResetTarget{meta.EpochPosition{Partition: p.Partition, Epoch: p.LeaderEpoch, DeletesFrom: p.DeletesFrom(t)}, p.Start}
		lookups.Go(func() (err error) {
			if err = p.Err; err == nil {
				targets[i].Offset, err = pick(ctx, p)
			}
			return err
		})
	}
	return targets, lookups.Wait()
}

func (c *Client) originPicker(t catalog.Topic, origin Origin) offsetPicker {
	return func(ctx context.Context, p PartitionBounds) (int64, error) {
		switch origin {
		case OriginEarliest:
			return p.Start, nil
		case OriginLatest:
			return p.End, nil
		}
		return c.firstOffsetSince(ctx, t, p, int64(origin))
	}
}

// firstOffsetSince returns the first offset stamped at or after a time, or else p.End.
func (c *Client) firstOffsetSince(ctx context.Context, t catalog.Topic, p PartitionBounds, since int64) (int64, error) {
	q := ReadQuery{Position: Position{Partition: p.Partition, Offset: Earliest}, MaxBytes: 1, Window: store.Window{Since: since, Until: math.MaxInt64}}
	for q.Offset < p.End {
		chunk, err := c.Read(ctx, t, q, nil)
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
