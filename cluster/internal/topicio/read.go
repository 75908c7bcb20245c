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

// PeekTimeout is the longest that Peek waits for the leaders' answers.
const PeekTimeout = time.Second

// Read appends one partition's committed batches to dst. It waits for a
// leader until ctx ends, but never for records.
func (c *Client) Read(ctx context.Context, t catalog.Topic, q ReadQuery, dst []byte) (Chunk, error) {
	var chunk peer.ReadResult
	attempt := func(ctx context.Context, leader int, requests []*route.Request) {
		req := requests[0]
		chunk, req.Err = c.node(leader).Read(ctx, peer.ReadQuery{
			PartitionOffset: peer.PartitionOffset{Key: req.Key, Offset: q.Offset},
			MaxBytes:        q.MaxBytes, MaxRecords: q.MaxRecords, BufferBytes: q.RoomBytes, Since: q.Window.Since, Until: q.Window.Until,
		}, dst)
	}
	if err := c.route(ctx, t, attempt, route.RetryIfLeaderUnavailable, q.Partition)[0].Err; err != nil {
		return Chunk{}, err
	}
	return Chunk{Batches: chunk.Batches, From: chunk.From, Next: chunk.Next, NeedBytes: chunk.NeedBytes, Bounds: Bounds(chunk.Bounds)}, nil
}

// Bounds returns the bounds of each partition, in the given order. Until ctx ends, it waits for
// each partition to have a leader that knows its end offset.
func (c *Client) Bounds(ctx context.Context, t catalog.Topic, partitions []int) []PartitionBounds {
	return c.fetchBounds(ctx, t, partitions, true)
}

// Peek is like Bounds, but does not wait for a dead leader to be replaced or for an end offset
// to be known. It waits only while a leadership is being handed over, and at most PeekTimeout.
func (c *Client) Peek(ctx context.Context, t catalog.Topic, partitions []int) []PartitionBounds {
	ctx, cancel := context.WithTimeout(ctx, PeekTimeout)
	defer cancel()
	return c.fetchBounds(ctx, t, partitions, false)
}

func (c *Client) fetchBounds(ctx context.Context, t catalog.Topic, partitions []int, wait bool) []PartitionBounds {
	bounds, asked := make([]PartitionBounds, len(partitions)), make([]int, len(partitions))
	attempt := func(ctx context.Context, leader int, requests []*route.Request) {
		for _, req := range requests {
			asked[req.Index] = leader
		}
		for i, result := range c.askLeaderForBounds(ctx, leader, requests, nil) {
			req := requests[i]
			bounds[req.Index].Bounds = Bounds(result.Bounds)
			if wait && req.Err == nil && !result.Bounds.EndKnown {
				req.Err = apierr.New(apierr.LeaderUnavailable, "the end of partition %d of topic %q is not known until its in-sync replicas answer its new leader", req.Key.Index, t.Name)
			}
		}
	}
	retry := func(view *meta.View, req *route.Request) bool {
		return (wait || isHandingOver(view, req, asked[req.Index])) && route.RetryIfLeaderUnavailable(view, req)
	}
	for i, req := range c.route(ctx, t, attempt, retry, partitions...) {
		bounds[i].Partition, bounds[i].Err = partitions[i], req.Err
	}
	return bounds
}

// isHandingOver reports whether a request that failed at the broker asked may have met a hand-over, which is
// brief and should not be visible to clients. It is false if the leader is dead or cannot be reached.
func isHandingOver(view *meta.View, req *route.Request, asked int) bool {
	leader := req.Leader(view)
	return leader != 0 && (leader != asked || !errors.Is(req.Err, peer.ErrNotDelivered))
}

// askLeaderForBounds asks one leader for the bounds of the requests' partitions, and sets each
// request's Err. If await is not nil, it holds a position for each Request.Index, and the leader
// delays its answer until one of those positions is readable.
func (c *Client) askLeaderForBounds(ctx context.Context, leader int, requests []*route.Request, await []Position) []peer.BoundsResult {
	query := peer.BoundsQuery{Positions: make([]peer.PartitionOffset, len(requests)), Await: await != nil}
	for i, req := range requests {
		query.Positions[i].Key = req.Key
		if query.Await {
			query.Positions[i].Offset = await[req.Index].Offset
		}
	}
	return c.sendBoundsQuery(ctx, leader, requests, query)
}

// sendBoundsQuery sends a query that has a position for each request, and sets each request's Err.
func (c *Client) sendBoundsQuery(ctx context.Context, leader int, requests []*route.Request, query peer.BoundsQuery) []peer.BoundsResult {
	results, err := c.node(leader).Bounds(ctx, query)
	route.SetErr(requests, err)
	for i, result := range results {
		requests[i].Err = errorOrNil(result.Err)
	}
	return results
}

// errNotReadable makes the router repeat a request of Await.
var errNotReadable = apierr.New(apierr.Timeout, "no new records")

// Await blocks until a Read at one or more of the positions would return records or an error,
// and returns those partitions. It keeps waiting for partitions that have no leader, without
// delaying the others. It returns nil when ctx ends, and also when the topic is deleted or
// gains partitions, in which case the caller should look the topic up again.
func (c *Client) Await(ctx context.Context, t catalog.Topic, from []Position) []int {
	ctx, stop := c.router.Cache.ContextUntil(ctx, func(view *meta.View) bool {
		now, err := c.catalog.LookUpSameTopic(view, t)
		return err != nil || now.Partitions != t.Partitions
	})
	defer stop()

	partitions, readable := make([]int, len(from)), make([]bool, len(from))
	for i, position := range from {
		partitions[i] = position.Partition
	}
	attempt := func(ctx context.Context, leader int, requests []*route.Request) {
		for i, result := range c.askLeaderForBounds(ctx, leader, requests, from) {
			requests[i].Err = errNotReadable
			if readable[requests[i].Index] = result.Readable; result.Readable {
				stop()
			}
		}
	}
	always := func(*meta.View, *route.Request) bool { return true }
	c.route(ctx, t, attempt, always, partitions...)
	// If there are no positions, route has returned at once, so wait here.
	<-ctx.Done()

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
	err = c.route(ctx, t, attempt, route.RetryIfLeaderUnavailable, partition)[0].Err
	return segments, err
}

// Partitions returns each partition's leader and replicas. It includes the partition's bounds
// if the leader answers within PeekTimeout.
func (c *Client) Partitions(ctx context.Context, t catalog.Topic, partitions []int) ([]Partition, error) {
	bounds, view := c.Peek(ctx, t, partitions), c.router.Cache.View()
	if _, err := c.catalog.LookUpSameTopic(view, t); err != nil {
		return nil, err
	}
	described := make([]Partition, len(partitions))
	for i, index := range partitions {
		if err := catalog.CheckPartition(t, index); err != nil {
			return nil, err
		}
		p := view.Partition(meta.PartitionKey{TopicID: t.ID, Index: index})
		described[i] = Partition{
			Partition: index, Leader: view.Leader(p), LeaderEpoch: p.Epoch, Generation: p.CurrentGeneration(),
			Replicas: slices.Clone(p.Replicas), ISR: slices.Clone(p.ISR),
		}
		if bounds[i].Err == nil {
			described[i].Bounds = &bounds[i].Bounds
		}
	}
	return described, nil
}
