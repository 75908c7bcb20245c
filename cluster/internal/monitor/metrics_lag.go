package monitor

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/consumer"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// lagTimeout keeps a scrape well within Prometheus's default of 10 s.
const lagTimeout = 3 * time.Second

// A broker reports each group's progress in the partitions that it leads. Aggregate the lag with sum,
// and the age and the time with max.
var (
	lagDesc         = newMetricDesc("group_lag_records", "Records that a group has yet to acknowledge, in the partitions led here.", "topic", "group")
	unreadAgeDesc   = newMetricDesc("group_oldest_unread_age_seconds", "Time since the oldest of those records was appended, or 0.", "topic", "group")
	lastCommitDesc  = newMetricDesc("group_last_commit_timestamp_seconds", "When a group last committed an offset in a partition led here.", "topic", "group")
	lagCompleteDesc = newMetricDesc("group_lag_complete", "Whether this scrape could work out all of this broker's share of the groups' lag.")
)

// collectLag reports each group's progress in the partitions that this broker leads.
func (e *Exporter) collectLag(ctx context.Context, out scrape, view *meta.View, topics []catalog.Topic) {
	if e.from.Health.member.CheckConnected() != nil {
		out.boolGauge(lagCompleteDesc, false)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lagTimeout)
	defer cancel()
	ledHere := func(t catalog.Topic) []int {
		return slices.DeleteFunc(catalog.AllPartitions(t), func(index int) bool {
			return view.Leader(view.Partition(meta.PartitionKey{TopicID: t.ID, Index: index})) != e.from.Health.member.ID
		})
	}
	complete := true
	for g, err := range e.from.Groups.ListGroups(ctx, consumer.GroupQuery{Topics: topics, Partitions: ledHere}) {
		if err != nil || !collectGroup(out, g) {
			complete = false
		}
	}
	out.boolGauge(lagCompleteDesc, complete)
}

// collectGroup reports what is known of a group, and returns whether that is everything.
func collectGroup(out scrape, g consumer.Group) (complete bool) {
	if at := g.LastCommit(); at != nil {
		out <- prometheus.MustNewConstMetric(lastCommitDesc, prometheus.GaugeValue, float64(*at)/1000, g.Topic, g.Name)
	}
	if lag := g.Lag(); lag != nil {
		out.gauge(lagDesc, *lag, g.Topic, g.Name)
	}
	oldest, known := g.OldestUnread()
	if known {
		var age time.Duration
		if oldest != nil {
			age = max(time.Since(time.UnixMilli(*oldest)), 0)
		}
		out <- prometheus.MustNewConstMetric(unreadAgeDesc, prometheus.GaugeValue, age.Seconds(), g.Topic, g.Name)
	}
	return known
}
