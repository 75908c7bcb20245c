package topicio

import (
	"context"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/feature"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/route"
	"github.com/millrace-mq/millrace/store"
)

type (
	// SourceKey names a source in one partition. The zero value sorts before all others.
	SourceKey = peer.SourceKey
	// SourceMark is the highest sequence that a partition has stored for a source.
	SourceMark = peer.SourceMark
)

// Sources returns a topic's marks that sort after the given key, by source and then by partition, and
// at most limit of them. The marks are committed. It waits for leaders until ctx ends, and fails if any
// partition cannot answer.
func (c *Client) Sources(ctx context.Context, t catalog.Topic, after SourceKey, limit int) ([]SourceMark, error) {
	if possible, err := c.mayHaveSources(ctx); !possible {
		return nil, err
	}
	pages := make([][]SourceMark, t.Partitions) // A leader's page is stored under the first of its partitions.
	attempt := func(ctx context.Context, leader int, requests []*route.Request) {
		query := peer.SourcesQuery{After: after, Limit: limit}
		for _, req := range requests {
			query.Keys = append(query.Keys, req.Key)
		}
		var err error
		pages[requests[0].Index], err = c.node(leader).Sources(ctx, query)
		route.SetErr(requests, err)
	}
	for _, req := range c.route(ctx, t, attempt, route.RetryIfLeaderUnavailable, catalog.AllPartitions(t)...) {
		if req.Err != nil {
			return nil, req.Err
		}
	}
	return peer.FirstMarks(slices.Concat(pages...), limit), nil
}

// ForgetSource removes a source's marks from all of a topic's partitions, and reports whether it had
// any. That takes one offset in each partition that had one. After an error some marks may remain, and
// the call can be repeated.
func (c *Client) ForgetSource(ctx context.Context, t catalog.Topic, source string) (found bool, err error) {
	if err := catalog.CheckName("source", source); err != nil {
		return false, err
	}
	if possible, err := c.mayHaveSources(ctx); !possible {
		return false, err
	}
	batches := make([]PartitionBatch, t.Partitions)
	for partition := range batches {
		batch, err := store.ForgetSourceBatch(source)
		if err != nil {
			return false, err
		}
		batches[partition] = PartitionBatch{Partition: partition, Batch: batch, ExpectedOffset: store.AnyOffset}
	}
	for _, outcome := range c.Produce(ctx, t, batches) {
		if outcome.Err != nil {
			return false, outcome.Err
		}
		found = found || outcome.FirstOffset != NoOffset
	}
	return found, nil
}

// mayHaveSources reports whether the cluster's feature level allows sources. Asking about sources must
// not raise the level, and brokers of an older release could not answer.
func (c *Client) mayHaveSources(ctx context.Context) (bool, error) {
	allows := func(view *meta.View) bool { return view.Level >= feature.Level2 }
	if allows(c.router.Cache.View()) {
		return true, nil
	}
	view, err := c.router.Cache.Sync(ctx) // Another broker may have just raised the level.
	return err == nil && allows(view), err
}
