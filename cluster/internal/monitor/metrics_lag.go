package monitor

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/group"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// lagTimeout keeps a scrape well within Prometheus's default of 10 s.
	lagTimeout = 3 * time.Second
	// lagReaders is how many topics' groups are read from etcd at a time.
	lagReaders = 8
)

var (
	lagDesc         = newMetricDesc("group_lag_records", "Records that a group has yet to acknowledge, in the partitions led here.", "topic", "group")
	lagCompleteDesc = newMetricDesc("group_lag_complete", "Whether this scrape could work out all of this broker's share of the groups' lag.")
)

// collectLag reports each group's lag in the partitions that this broker leads. The sum over
// all brokers is the group's total lag.
func (e *Exporter) collectLag(ctx context.Context, out scrape, view *meta.View, topics []catalog.Topic) {
	if e.from.Health.member.CheckConnected() != nil {
		out.boolGauge(lagCompleteDesc, false)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lagTimeout)
	defer cancel()
	var (
		readers errgroup.Group
		unknown atomic.Bool
	)
	readers.SetLimit(lagReaders)
	for _, t := range topics {
		led := e.boundsOfLedPartitions(ctx, view, t)
		if slices.ContainsFunc(led, func(p topicio.PartitionBounds) bool { return !p.EndKnown }) {
			unknown.Store(true)
		} else if len(led) > 0 {
			readers.Go(func() error { return e.collectTopicLag(ctx, out, t, led) })
		}
	}
	out.boolGauge(lagCompleteDesc, readers.Wait() == nil && !unknown.Load())
}

func (e *Exporter) collectTopicLag(ctx context.Context, out scrape, t catalog.Topic, led []topicio.PartitionBounds) error {
	names, err := e.from.Client.GroupNames(ctx, t.ID, "")
	if err != nil {
		return err
	}
	for _, name := range names {
		g, err := e.from.Groups.Describe(ctx, group.Ref{Topic: t.Name, TopicID: t.ID, Group: name}, t.Partitions)
		if apierr.Is(err, apierr.GroupNotFound) { // the group was deleted after it was listed
			continue
		} else if err != nil {
			return err
		}
		var lag int64
		for _, p := range led {
			lag += max(p.End-max(g.Offsets[p.Partition], p.Start), 0)
		}
		out.gauge(lagDesc, lag, t.Name, name)
	}
	return nil
}
