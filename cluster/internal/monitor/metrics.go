package monitor

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace-mq/millrace/cluster/internal/admin"
	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/consumer"
	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/queue"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
	"github.com/millrace-mq/millrace/store"
)

func newMetricDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("millrace_"+name, help, labels, nil)
}

// These metrics describe the whole cluster, and every broker reports them. Aggregate them with
// max, not sum.
var (
	brokersDesc         = newMetricDesc("cluster_brokers", "Known brokers, by whether they are alive.", "state")
	offlineDesc         = newMetricDesc("cluster_offline_partitions", "Partitions without a leader.")
	readOnlyDesc        = newMetricDesc("cluster_read_only_partitions", "Partitions with a leader, but too few live in-sync replicas to take writes.")
	underReplicatedDesc = newMetricDesc("cluster_under_replicated_partitions", "Partitions with a replica that is down or out of sync.")
	movesDesc           = newMetricDesc("cluster_moves", "Copies of partitions that are being added, moved or dropped.")
	clusterLevelDesc    = newMetricDesc("cluster_feature_level", "The cluster's feature level, which a broker must support to join.")
)

// These metrics describe only the broker that reports them.
var (
	brokerDesc        = newMetricDesc("broker_info", "This broker's id and its cluster's.", "broker", "cluster_id")
	controllerDesc    = newMetricDesc("controller", "Whether this broker is the controller.")
	etcdDesc          = newMetricDesc("etcd_connected", "Whether this broker's lease in etcd is running.")
	quotaRefusalsDesc = newMetricDesc("etcd_quota_refusals_total", "Writes of this broker that etcd has refused at its space quota.")
	outdatedDesc      = newMetricDesc("metadata_outdated", "Whether this broker has stopped serving because etcd holds older metadata than it has used.")
	diskFreeDesc      = newMetricDesc("disk_free_bytes", "Free space on the data folder's file system.")
	diskFullDesc      = newMetricDesc("disk_full", "Whether this broker refuses writes for lack of space.")
	brokerLevelDesc   = newMetricDesc("broker_feature_level", "The highest feature level that this broker supports.")
	forgottenKeysDesc = newMetricDesc("idempotency_keys_forgotten_early_total", "Idempotency keys that this broker's replicas have forgotten before the end of idempotency_window.")

	recordsInDesc      = newMetricDesc("produced_records_total", "Records that this broker has acknowledged to producers.", "topic")
	bytesInDesc        = newMetricDesc("produced_bytes_total", "Size as stored of the records that this broker has acknowledged.", "topic")
	recordsOutDesc     = newMetricDesc("consumed_records_total", "Records that this broker has sent to readers.", "topic")
	bytesOutDesc       = newMetricDesc("consumed_bytes_total", "Size as JSON, before compression, of the records that this broker has sent.", "topic")
	duplicatesDesc     = newMetricDesc("duplicate_records_total", "Records sent to this broker that were dropped because they were at or below their source's mark.", "topic")
	refusedDesc        = newMetricDesc("refused_records_total", "Records sent to this broker that did not satisfy the topic's require setting.", "topic")
	skippedRecordsDesc = newMetricDesc("skipped_records_total", "Values sent to this broker that were left out under on_invalid=skip.", "topic")

	sizeDesc      = newMetricDesc("replica_size_bytes", "Size of this broker's copy of a partition.", "topic", "partition")
	startDesc     = newMetricDesc("partition_start_offset", "Offset of the oldest record of a partition led here.", "topic", "partition")
	endDesc       = newMetricDesc("partition_end_offset", "Offset after the last committed record of a partition led here.", "topic", "partition")
	inSyncDesc    = newMetricDesc("partition_in_sync_replicas", "Live in-sync replicas of a partition led here.", "topic", "partition")
	minInSyncDesc = newMetricDesc("partition_min_in_sync_replicas", "In-sync replicas that a partition led here needs to take writes.", "topic", "partition")
)

// Instruments are the metrics that are updated when an event happens. All other metrics are
// computed for each scrape, so a deleted topic leaves no series behind.
type Instruments struct {
	syncs         prometheus.Histogram
	leaderChanges prometheus.Counter
	// EarlyRevocations counts the other brokers' registrations that this broker has decided to end, and
	// WrongRevocations counts its own that were ended early.
	EarlyRevocations, WrongRevocations prometheus.Counter
}

// NewInstruments returns Instruments that have counted nothing.
func NewInstruments() Instruments {
	return Instruments{
		syncs: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "millrace_fsync_duration_seconds", Help: "Time to write and sync appended batches, as leader or follower.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10},
		}),
		leaderChanges: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "millrace_leader_changes_total", Help: "Times that an existing partition's leadership has passed to this broker.",
		}),
		EarlyRevocations: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "millrace_early_revocations_total", Help: "Times that this broker has decided to end the etcd lease of another whose port refused connections.",
		}),
		WrongRevocations: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "millrace_wrong_revocations_total", Help: "Times that this broker's etcd lease was ended early while it was running.",
		}),
	}
}

// ObserveSync records how long one write and fsync took.
func (i Instruments) ObserveSync(d time.Duration) { i.syncs.Observe(d.Seconds()) }

// Sources are the parts of a broker that its metrics are read from.
type Sources struct {
	Instruments Instruments
	Health      *Health
	Dir         *store.Dir
	// Local is this broker's own Node.
	Local     peer.Node
	Groups    *consumer.Service
	Queues    *queue.Client
	Placement *admin.Placement
	Traffic   *traffic.Meter
	// CompactionDelay is replica.Set.CompactionDelay.
	CompactionDelay func(meta.PartitionKey) (_ time.Duration, held bool)
	// EtcdStats describes the broker's embedded etcd member, if it runs one.
	EtcdStats func() (_ embedded.Stats, running bool)
}

// Exporter produces a broker's Prometheus metrics.
type Exporter struct{ from Sources }

// NewExporter returns an Exporter that reads its metrics from the given parts of a broker.
func NewExporter(from Sources) *Exporter { return &Exporter{from: from} }

// Metrics returns a collector for one scrape. It reports on the given topics, and on the groups
// and queues of groupTopics. It calls other brokers only for the backlog of the queues that this
// one owns. If etcd is unreachable, it leaves out the groups' lag and the cluster-wide metrics.
func (e *Exporter) Metrics(ctx context.Context, topics, groupTopics []catalog.Topic) prometheus.Collector {
	return collector(func(out scrape) {
		view := e.from.Health.cache.View()
		e.collectBroker(out, view)
		e.collectRewrites(out)
		e.collectJournal(out)
		e.collectEmbeddedEtcd(out)
		for _, t := range topics {
			e.collectCompactionDelays(out, t)
			e.collectTraffic(out, t)
			e.collectPartitions(ctx, out, view, t)
		}
		for _, t := range groupTopics {
			e.collectQueueLogs(ctx, out, view, t)
		}
		// Both of these may wait for their timeouts, so they run at the same time.
		var queues sync.WaitGroup
		queues.Go(func() { e.collectOwnedAndOwnerlessQueues(ctx, out, view, groupTopics) })
		e.collectLag(ctx, out, view, groupTopics)
		queues.Wait()
	})
}

// collector is a prometheus.Collector whose Describe sends nothing, because listing the metrics
// in advance would cost as much as a scrape.
type collector func(scrape)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

type scrape chan<- prometheus.Metric

func (s scrape) gauge(d *prometheus.Desc, value int64, labels ...string) {
	s <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
}

func (s scrape) counter(d *prometheus.Desc, value int64, labels ...string) {
	s <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(value), labels...)
}

func (s scrape) boolGauge(d *prometheus.Desc, on bool, labels ...string) {
	if on {
		s.gauge(d, 1, labels...)
	} else {
		s.gauge(d, 0, labels...)
	}
}

func (e *Exporter) collectBroker(out scrape, view *meta.View) {
	out <- e.from.Instruments.syncs
	out <- e.from.Instruments.leaderChanges
	out <- e.from.Instruments.EarlyRevocations
	out <- e.from.Instruments.WrongRevocations
	status, connected := e.from.Health.Status(), e.from.Health.member.CheckConnected() == nil
	out.gauge(brokerDesc, 1, strconv.Itoa(e.from.Health.member.ID), e.from.Health.clusterID)
	out.gauge(brokerLevelDesc, int64(meta.SupportedLevel))
	out.boolGauge(etcdDesc, connected)
	out.counter(quotaRefusalsDesc, e.from.Health.member.Client.QuotaRefusals())
	out.boolGauge(outdatedDesc, e.from.Health.MetadataOutdated() != nil)
	out.boolGauge(controllerDesc, connected && status.Controller == e.from.Health.member.ID)
	out.boolGauge(diskFullDesc, e.from.Dir.Full())
	out.counter(forgottenKeysDesc, e.from.Dir.KeysForgottenEarly())
	if free, err := e.from.Dir.FreeBytes(); err == nil {
		out.gauge(diskFreeDesc, free)
	}
	// A broker that is cut off from etcd has an outdated view. It omits the cluster-wide
	// metrics, because its values could win the max over the correct ones.
	if connected {
		out.gauge(brokersDesc, int64(len(view.Live)), "alive")
		out.gauge(brokersDesc, int64(len(view.Brokers)-len(view.Live)), "down")
		out.gauge(liveVotersDesc, countLiveVoters(status))
		out.gauge(clusterLevelDesc, int64(status.FeatureLevel))
		out.gauge(offlineDesc, int64(status.OfflinePartitions))
		out.gauge(readOnlyDesc, int64(status.ReadOnlyPartitions))
		out.gauge(underReplicatedDesc, int64(status.UnderReplicatedPartitions))
		out.gauge(movesDesc, int64(len(e.from.Placement.Moves())))
	}
}

func (e *Exporter) collectTraffic(out scrape, t catalog.Topic) {
	total, dropped := e.from.Traffic.Total(t.ID), e.from.Traffic.TotalDropped(t.ID)
	out.counter(recordsInDesc, total.RecordsIn, t.Name)
	out.counter(bytesInDesc, total.BytesIn, t.Name)
	out.counter(recordsOutDesc, total.RecordsOut, t.Name)
	out.counter(bytesOutDesc, total.BytesOut, t.Name)
	out.counter(duplicatesDesc, dropped.Duplicates, t.Name)
	out.counter(refusedDesc, dropped.Refused, t.Name)
	out.counter(skippedRecordsDesc, dropped.Skipped, t.Name)
}

func (e *Exporter) collectPartitions(ctx context.Context, out scrape, view *meta.View, t catalog.Topic) {
	for index := range t.Partitions {
		key := meta.PartitionKey{TopicID: t.ID, Index: index}
		if size, held := e.replicaSize(ctx, key); held {
			out.gauge(sizeDesc, size, t.Name, strconv.Itoa(index))
		}
	}
	topic, _ := view.Topic(t.Name)
	for _, led := range e.boundsOfLedPartitions(ctx, view, t) {
		labels := []string{t.Name, strconv.Itoa(led.Partition)}
		p := meta.TopicPartition{Topic: topic, Partition: view.Partition(meta.PartitionKey{TopicID: t.ID, Index: led.Partition})}
		out.gauge(inSyncDesc, int64(view.CountLiveInSync(p.Partition)), labels...)
		out.gauge(minInSyncDesc, int64(p.MinInSync()), labels...)
		if led.Err == nil {
			out.gauge(startDesc, led.Start, labels...)
		}
		if led.EndKnown {
			out.gauge(endDesc, led.End, labels...)
		}
	}
}

// replicaSize returns the size of this broker's replica of a partition, if it holds one.
func (e *Exporter) replicaSize(ctx context.Context, key meta.PartitionKey) (bytes int64, held bool) {
	segments, err := e.from.Local.Segments(ctx, key)
	for _, s := range segments {
		bytes += s.SizeBytes
	}
	return bytes, err == nil
}

// boundsOfLedPartitions returns the bounds of the topic's partitions that this broker leads
// according to the view. An element has Err set if the broker has not taken up that leadership yet.
func (e *Exporter) boundsOfLedPartitions(ctx context.Context, view *meta.View, t catalog.Topic) (led []topicio.PartitionBounds) {
	var q peer.BoundsQuery
	for index := range t.Partitions {
		if key := (meta.PartitionKey{TopicID: t.ID, Index: index}); view.Leader(view.Partition(key)) == e.from.Health.member.ID {
			q.Positions = append(q.Positions, peer.PartitionOffset{Key: key})
		}
	}
	results, _ := e.from.Local.Bounds(ctx, q) // a local call reports errors only for single partitions
	for i, result := range results {
		led = append(led, topicio.PartitionBounds{Partition: q.Positions[i].Key.Index, Bounds: topicio.Bounds(result.Bounds)})
		if result.Err != nil {
			led[i].Err = result.Err
		}
	}
	return led
}
