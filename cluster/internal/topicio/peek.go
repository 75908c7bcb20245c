package topicio

import (
	"context"
	"fmt"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/route"
)

// NoRecord is the append time of an offset at or after which there is no committed record. It is later
// than any other time.
const NoRecord = peer.NoRecord

// PeekQuery asks for a partition's bounds, and for the append time of the first record at or after each of the offsets.
type PeekQuery struct {
	Key     meta.PartitionKey
	Offsets []int64
}

// PeekResult is the answer to a PeekQuery.
type PeekResult struct {
	PartitionBounds
	appendTimes []int64
}

// AppendTime returns the time for the query's Offsets[i]. That is in epoch milliseconds, or NoRecord, or 0 if
// the leader has not told it.
func (r PeekResult) AppendTime(i int) int64 {
	if r.Err != nil || i >= len(r.appendTimes) {
		return 0
	}
	return r.appendTimes[i]
}

// PeekMany is like Peek for partitions of any number of topics, and makes one call to each leader. The
// partitions of a deleted topic count as having no leader.
func (c *Client) PeekMany(ctx context.Context, queries []PeekQuery) []PeekResult {
	ctx, cancel := context.WithTimeout(ctx, PeekTimeout)
	defer cancel()
	results, asked, requests := make([]PeekResult, len(queries)), make([]int, len(queries)), make([]route.Request, len(queries))
	for i, q := range queries {
		requests[i].Key = q.Key
	}
	c.router.Run(ctx, route.Call{
		Check: func(*meta.View) error { return nil },
		Name:  func(key meta.PartitionKey) string { return fmt.Sprintf("partition %d", key.Index) },
		Attempt: func(ctx context.Context, leader int, requests []*route.Request) {
			var query peer.BoundsQuery
			for _, req := range requests {
				asked[req.Index] = leader
				query.Positions = append(query.Positions, peer.PartitionOffset{Key: req.Key})
				query.AppendTimesOf = append(query.AppendTimesOf, queries[req.Index].Offsets)
			}
			for i, answer := range c.sendBoundsQuery(ctx, leader, requests, query) {
				result := &results[requests[i].Index]
				result.Bounds, result.appendTimes = Bounds(answer.Bounds), answer.AppendTimes
			}
		},
		Retry: func(view *meta.View, req *route.Request) bool {
			return isHandingOver(view, req, asked[req.Index]) && route.RetryIfLeaderUnavailable(view, req)
		},
	}, requests)
	for i, req := range requests {
		results[i].Partition, results[i].Err = req.Key.Index, req.Err
	}
	return results
}
