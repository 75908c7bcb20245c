package monitor

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// These metrics describe the background job that compacts, compresses and checks this broker's logs.
var (
	compactionDelayDesc = newMetricDesc("compaction_delay_seconds", "By how much the compaction of this broker's copy of a partition has exceeded compact_within, or 0.", "topic", "partition")
	rewrittenDesc       = newMetricDesc("rewritten_bytes_total", "Size of the segments that compaction and compression have replaced.")
	savedDesc           = newMetricDesc("rewrite_saved_bytes_total", "By how much compaction and compression have made segments smaller.")
	rewriteFailuresDesc = newMetricDesc("rewrite_failures_total", "Times that compacting, compressing or checking a log has failed, to be tried again.")
	checkedDesc         = newMetricDesc("checked_bytes_total", "Size of the batches whose checksums the background check has verified.")
)

func (e *Exporter) collectRewrites(out scrape) {
	stats := e.from.Dir.RewriteStats()
	out.counter(rewrittenDesc, stats.RewrittenBytes)
	out.counter(savedDesc, stats.SavedBytes)
	out.counter(rewriteFailuresDesc, stats.Failures)
	out.counter(checkedDesc, stats.CheckedBytes)
}

func (e *Exporter) collectCompactionDelays(out scrape, t catalog.Topic) {
	for index := 0; t.Compact && index < t.Partitions; index++ {
		if delay, held := e.from.CompactionDelay(meta.PartitionKey{TopicID: t.ID, Index: index}); held {
			out <- prometheus.MustNewConstMetric(compactionDelayDesc, prometheus.GaugeValue, delay.Seconds(), t.Name, strconv.Itoa(index))
		}
	}
}
