package monitor

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/queue"
)

func newQueueMetricDesc(name, help string) *prometheus.Desc {
	return newMetricDesc("queue_"+name, help, "topic", "queue")
}

// A queue's owner reports these metrics, except where the help says otherwise. The totals are
// stored in the queue's log, so they go on at the next owner. Aggregate them with max, not sum.
var (
	queueBacklogDesc = newQueueMetricDesc("backlog_records", "Records that are unread, ready, or behind another record with their key.")
	queueLeasedDesc  = newQueueMetricDesc("leased_records", "Records that workers hold.")
	queueWaitingDesc = newQueueMetricDesc("waiting_records", "Records that are delayed or backing off.")
	queueDeadDesc    = newQueueMetricDesc("dead_records", "Dead records that have been neither redriven nor discarded.")
	queueAgeDesc     = newQueueMetricDesc("oldest_due_age_seconds", "Time since the oldest record that is due and not finished became due, or 0.")
	queueStalledDesc = newQueueMetricDesc("stalled", "Whether the queue has stopped reading its topic because of a limit on open records.")
	queuePausedDesc  = newQueueMetricDesc("paused", "Whether the queue is paused.")
	queueOfflineDesc = newQueueMetricDesc("offline", "Whether the queue's owner did not answer. Every broker reports 1 for a queue that has no owner.")

	queueDoneDesc         = newQueueMetricDesc("done_records_total", "Records that workers have acknowledged.")
	queueExpiredDesc      = newQueueMetricDesc("expired_records_total", "Records that retention removed before they were done.")
	queueFilterErrorsDesc = newQueueMetricDesc("filter_errors_total", "Records that were passed over because the filter could not be evaluated.")

	queueInSyncDesc    = newQueueMetricDesc("in_sync_replicas", "Live in-sync replicas of the queue's log.")
	queueMinInSyncDesc = newQueueMetricDesc("min_in_sync_replicas", "In-sync replicas that the queue's log needs to take receives and outcomes.")
	queueLogSizeDesc   = newQueueMetricDesc("log_size_bytes", "Size of this broker's copy of the queue's log, whether or not it is the owner.")
)

// collectQueueLogs reports what the view and the data folder say about a topic's queues.
func (e *Exporter) collectQueueLogs(ctx context.Context, out scrape, view *meta.View, t catalog.Topic) {
	topic, _ := view.Topic(t.Name)
	for _, q := range view.Queues(t.ID) {
		key := q.LogKey(t.ID)
		if size, held := e.replicaSize(ctx, key); held {
			out.gauge(queueLogSizeDesc, size, t.Name, q.Name)
		}
		log := meta.TopicPartition{Topic: q.LogTopic(topic), Partition: view.Partition(key)}
		if view.Leader(log.Partition) == e.from.Health.member.ID {
			out.gauge(queueInSyncDesc, int64(view.CountLiveInSync(log.Partition)), t.Name, q.Name)
			out.gauge(queueMinInSyncDesc, int64(log.MinInSync()), t.Name, q.Name)
		}
	}
}

// collectOwnedAndOwnerlessQueues reports the queues that this broker owns, and those that have no owner.
func (e *Exporter) collectOwnedAndOwnerlessQueues(ctx context.Context, out scrape, view *meta.View, topics []catalog.Topic) {
	// ListOwned may use a newer view than this function, so a queue could appear both as owned and
	// as having no owner. Remember which queues were reported, because a duplicate series fails the
	// scrape.
	reported := map[[2]string]bool{}
	for _, d := range e.from.Queues.ListOwned(ctx, topics) {
		collectOwnedQueue(out, d)
		reported[[2]string{d.Topic, d.Settings.Name}] = true
	}
	if e.from.Health.member.CheckConnected() != nil {
		return // The view is outdated, so the other queues may have owners by now.
	}
	for _, t := range topics {
		for _, q := range view.Queues(t.ID) {
			if view.Leader(view.Partition(q.LogKey(t.ID))) == 0 && !reported[[2]string{t.Name, q.Name}] {
				out.boolGauge(queueOfflineDesc, true, t.Name, q.Name)
			}
		}
	}
}

func collectOwnedQueue(out scrape, d queue.Description) {
	labels, c := []string{d.Topic, d.Settings.Name}, d.Counts
	out.boolGauge(queuePausedDesc, d.Settings.Paused, labels...)
	if out.boolGauge(queueOfflineDesc, c == nil, labels...); c == nil {
		return
	}
	var age time.Duration
	if c.OldestDue != 0 {
		age = max(time.Since(time.UnixMilli(c.OldestDue)), 0)
	}
	out <- prometheus.MustNewConstMetric(queueAgeDesc, prometheus.GaugeValue, age.Seconds(), labels...)
	out.gauge(queueBacklogDesc, c.Backlog(), labels...)
	out.gauge(queueLeasedDesc, c.Leased, labels...)
	out.gauge(queueWaitingDesc, c.Waiting, labels...)
	out.gauge(queueDeadDesc, c.Dead, labels...)
	out.boolGauge(queueStalledDesc, c.Stalled, labels...)
	out.counter(queueDoneDesc, c.Done, labels...)
	out.counter(queueExpiredDesc, c.Expired, labels...)
	out.counter(queueFilterErrorsDesc, c.FilterErrors, labels...)
	if c.Push != nil {
		collectPush(out, c.Push, d.Topic, d.Settings.Name)
	}
}
