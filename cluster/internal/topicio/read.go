package topicio

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/route"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// PeekTimeout bounds a Peek.
const PeekTimeout = time.Second

// Read appends one partition's committed batches to dst. It waits for a
// leader until ctx ends, but never for records.
func (c *Client) Read(ctx context.Context, t catalog.Topic, q ReadQuery, dst []byte) (Chunk, error) {
	var chunk peer.Chunk
	attempt := func(ctx context.Context, leader int, requests []*route.Request) {
		e := requests[0]
		chunk, e.Err = c.node(leader).Read(ctx, peer.ReadQuery{
			Position: peer.Position{Key: e.Key, Offset: q.Offset},
			MaxBytes: q.MaxBytes, MaxRecords: q.MaxRecords, BufferBytes: q.RoomBytes, Since: q.Window.Since, Until: q.Window.Until,
		}, dst)
	}
	if err := c.route(ctx, t, attempt, route.WhileLeaderUnavailable, q.Partition)[0].Err; err != nil {
		return Chunk{}, err
	}
	return Chunk{Batches: chunk.Batches, From: chunk.From, Next: chunk.Next, NeedBytes: chunk.NeedBytes, Bounds: Bounds(chunk.Bounds)}, nil
}

// Bounds reports on each partition, in order. It waits, until ctx ends, for
// leaders and for their ends to be known.
func (c *Client) Bounds(ctx context.Context, t catalog.Topic, partitions []int) []PartitionBounds {
	return c.measure(ctx, t, partitions, true)
}

// Peek is like Bounds, but waits only for a hand-over.
func (c *Client) Peek(ctx context.Context, t catalog.Topic, partitions []int) []PartitionBounds {
	ctx, cancel := context.WithTimeout(ctx, PeekTimeout)
	defer cancel()
	return c.measure(ctx, t, partitions, false)
}

func (c *Client) measure(ctx context.Context, t catalog.Topic, partitions []int, insist bool) []PartitionBounds {
	bounds, asked := make([]PartitionBounds, len(partitions)), make([]int, len(partitions))
	attempt := func(ctx context.Context, leader int, requests []*route.Request) {
		for _, e := range requests {
			asked[e.Index] = leader
		}
		for i, result := range c.askBounds(ctx, leader, requests, nil) {
			e := requests[i]
			bounds[e.Index].Bounds = Bounds(result.Bounds)
			if insist && e.Err == nil && !result.Bounds.EndKnown {
				e.Err = apierr.New(apierr.LeaderUnavailable, "the end of partition %d of topic %q is not known until its in-sync replicas answer its new leader", e.Key.Index, t.Name)
			}
		}
	}
	retry := func(view *meta.View, e *route.Request) bool {
		// A hand-over takes a moment, and should go unnoticed. A dead leader is not waited for.
		leader := e.Leader(view)
		handingOver := leader != 0 && (leader != asked[e.Index] || !errors.Is(e.Err, peer.ErrNotDelivered))
		return (insist || handingOver) && route.WhileLeaderUnavailable(view, e)
	}
	for i, e := range c.route(ctx, t, attempt, retry, partitions...) {
		bounds[i].Partition, bounds[i].Err = partitions[i], e.Err
	}
	return bounds
}

// askBounds makes one call and sets each request's err. Given positions, by
// request index, the leader holds its answer until there is news at one.
func (c *Client) askBounds(ctx context.Context, leader int, requests []*route.Request, await []Position) []peer.BoundsResult {
	query := peer.BoundsQuery{Positions: make([]peer.Position, len(requests)), Await: await != nil}
	for i, e := range requests {
		query.Positions[i].Key = e.Key
		if query.Await {
			query.Positions[i].Offset = await[e.Index].Offset
		}
	}
	results, err := c.node(leader).Bounds(ctx, query)
	route.SetErr(requests, err)
	for i, result := range results {
		requests[i].Err = orNil(result.Err)
	}
	return results
}

// errNoNews sends Await's requests round again.
var errNoNews = apierr.New(apierr.Timeout, "no new records")

// Await blocks until Read has something to say at one of the positions or
// more, and returns their partitions. Partitions without a leader are waited
// for, and do not stall the others. It returns nil when ctx ends, or when the
// topic is deleted or grows, so that the caller looks it up again.
func (c *Client) Await(ctx context.Context, t catalog.Topic, from []Position) []int {
	ctx, stop := c.router.Cache.Until(ctx, func(view *meta.View) bool {
		now, err := c.catalog.Current(view, t)
		return err != nil || now.Partitions != t.Partitions
	})
	defer stop()

	partitions, readable := make([]int, len(from)), make([]bool, len(from))
	for i, position := range from {
		partitions[i] = position.Partition
	}
	attempt := func(ctx context.Context, leader int, requests []*route.Request) {
		for i, result := range c.askBounds(ctx, leader, requests, from) {
			requests[i].Err = errNoNews
			if readable[requests[i].Index] = result.Readable; result.Readable {
				stop()
			}
		}
	}
	always := func(*meta.View, *route.Request) bool { return true }
	c.route(ctx, t, attempt, always, partitions...)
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
func (c *Client) Segments(ctx context.Context, t catalog.Topic, partition int) (segments []store.Segment, err error) {
	attempt := func(ctx context.Context, leader int, requests []*route.Request) {
		segments, requests[0].Err = c.node(leader).Segments(ctx, requests[0].Key)
	}
	err = c.route(ctx, t, attempt, route.WhileLeaderUnavailable, partition)[0].Err
	return segments, err
}

// Partitions tells where each partition lives and, where its leader answers
// promptly, what it holds.
func (c *Client) Partitions(ctx context.Context, t catalog.Topic, partitions []int) ([]Partition, error) {
	bounds, view := c.Peek(ctx, t, partitions), c.router.Cache.View()
	if _, err := c.catalog.Current(view, t); err != nil {
		return nil, err
	}
	described := make([]Partition, len(partitions))
	for i, index := range partitions {
		if err := catalog.CheckPartition(t, index); err != nil {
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
