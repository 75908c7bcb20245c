package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// peekTimeout bounds a Peek.
const peekTimeout = time.Second

// Read appends one partition's committed batches to dst. It waits for a
// leader until ctx ends, but never for records.
func (b *Broker) Read(ctx context.Context, t Topic, q ReadQuery, dst []byte) (Chunk, error) {
	var chunk peer.Chunk
	attempt := func(ctx context.Context, leader int, errands []*errand) {
		e := errands[0]
		chunk, e.err = b.replicas.Node(leader).Read(ctx, peer.ReadQuery{
			Position: peer.Position{Key: e.key, Offset: q.Offset},
			MaxBytes: q.MaxBytes, MaxRecords: q.MaxRecords, BufferBytes: q.RoomBytes, Since: q.Window.Since, Until: q.Window.Until,
		}, dst)
	}
	if err := (route{b, t, attempt, whileLeaderless}).run(ctx, q.Partition)[0].err; err != nil {
		return Chunk{}, err
	}
	return Chunk{Batches: chunk.Batches, From: chunk.From, Next: chunk.Next, NeedBytes: chunk.NeedBytes, Bounds: Bounds(chunk.Bounds)}, nil
}

// Bounds reports on each partition, in order. It waits, until ctx ends, for
// leaders and for their ends to be known.
func (b *Broker) Bounds(ctx context.Context, t Topic, partitions []int) []PartitionBounds {
	return b.measure(ctx, t, partitions, true)
}

// Peek is like Bounds, but waits only for a hand-over.
func (b *Broker) Peek(ctx context.Context, t Topic, partitions []int) []PartitionBounds {
	ctx, cancel := context.WithTimeout(ctx, peekTimeout)
	defer cancel()
	return b.measure(ctx, t, partitions, false)
}

func (b *Broker) measure(ctx context.Context, t Topic, partitions []int, insist bool) []PartitionBounds {
	bounds, asked := make([]PartitionBounds, len(partitions)), make([]int, len(partitions))
	attempt := func(ctx context.Context, leader int, errands []*errand) {
		for _, e := range errands {
			asked[e.index] = leader
		}
		for i, result := range b.askBounds(ctx, leader, errands, nil) {
			e := errands[i]
			bounds[e.index].Bounds = Bounds(result.Bounds)
			if insist && e.err == nil && !result.Bounds.EndKnown {
				e.err = apierr.New(apierr.LeaderUnavailable, "the end of partition %d of topic %q is not known until its in-sync replicas answer its new leader", e.key.Index, t.Name)
			}
		}
	}
	retry := func(view *meta.View, e *errand) bool {
		// A hand-over takes a moment, and should go unnoticed. A dead leader is not waited for.
		leader := leaderOf(view, e)
		handingOver := leader != 0 && (leader != asked[e.index] || !errors.Is(e.err, peer.ErrNotDelivered))
		return (insist || handingOver) && whileLeaderless(view, e)
	}
	for i, e := range (route{b, t, attempt, retry}).run(ctx, partitions...) {
		bounds[i].Partition, bounds[i].Err = partitions[i], e.err
	}
	return bounds
}

// askBounds makes one call and sets each errand's err. Given positions, by
// errand index, the leader holds its answer until there is news at one.
func (b *Broker) askBounds(ctx context.Context, leader int, errands []*errand, await []Position) []peer.BoundsResult {
	query := peer.BoundsQuery{Positions: make([]peer.Position, len(errands)), Await: await != nil}
	for i, e := range errands {
		query.Positions[i].Key = e.key
		if query.Await {
			query.Positions[i].Offset = await[e.index].Offset
		}
	}
	results, err := b.replicas.Node(leader).Bounds(ctx, query)
	fail(errands, err)
	for i, result := range results {
		errands[i].err = orNil(result.Err)
	}
	return results
}

// errNoNews sends Await's errands round again.
var errNoNews = apierr.New(apierr.Timeout, "no new records")

// Await blocks until Read has something to say at one of the positions or
// more, and returns their partitions. Partitions without a leader are waited
// for, and do not stall the others. It returns nil when ctx ends, or when the
// topic is deleted or grows, so that the caller looks it up again.
func (b *Broker) Await(ctx context.Context, t Topic, from []Position) []int {
	ctx, stop := b.cache.Until(ctx, func(view *meta.View) bool {
		now, err := b.current(view, t)
		return err != nil || now.Partitions != t.Partitions
	})
	defer stop()

	partitions, readable := make([]int, len(from)), make([]bool, len(from))
	for i, position := range from {
		partitions[i] = position.Partition
	}
	attempt := func(ctx context.Context, leader int, errands []*errand) {
		for i, result := range b.askBounds(ctx, leader, errands, from) {
			errands[i].err = errNoNews
			if readable[errands[i].index] = result.Readable; result.Readable {
				stop()
			}
		}
	}
	always := func(*meta.View, *errand) bool { return true }
	route{b, t, attempt, always}.run(ctx, partitions...)
	<-ctx.Done() // with no positions at all, this is the wait

	var ready []int
	for i, partition := range partitions {
		if readable[i] {
			ready = append(ready, partition)
		}
	}
	return ready
}

// Segments lists a partition's segments, as its leader has them.
func (b *Broker) Segments(ctx context.Context, t Topic, partition int) (segments []store.Segment, err error) {
	attempt := func(ctx context.Context, leader int, errands []*errand) {
		segments, errands[0].err = b.replicas.Node(leader).Segments(ctx, errands[0].key)
	}
	err = route{b, t, attempt, whileLeaderless}.run(ctx, partition)[0].err
	return segments, err
}

// Partitions tells where each partition lives and, where its leader answers
// promptly, what it holds.
func (b *Broker) Partitions(ctx context.Context, t Topic, partitions []int) ([]Partition, error) {
	bounds, view := b.Peek(ctx, t, partitions), b.cache.View()
	if _, err := b.current(view, t); err != nil {
		return nil, err
	}
	described := make([]Partition, len(partitions))
	for i, index := range partitions {
		if err := t.checkPartition(index); err != nil {
			return nil, err
		}
		p := view.Partition(meta.PartitionKey{TopicID: t.ID, Index: index})
		described[i] = Partition{Partition: index, Leader: view.Leader(p), LeaderEpoch: p.Epoch, Replicas: slices.Clone(p.Replicas), ISR: slices.Clone(p.ISR)}
		if bounds[i].Err == nil {
			described[i].Bounds = &bounds[i].Bounds
		}
	}
	return described, nil
}
