package cluster

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace-mq/millrace/cluster/internal/queue"
)

// queueMetrics scrapes a broker, and returns the sum of each metric whose name begins with millrace_queue_, under the rest of its name.
func (tc *testCluster) queueMetrics(id int) map[string]float64 {
	tc.Helper()
	return tc.metricsWithPrefix(tc.nodes[id].Broker, "millrace_queue_")
}

func (tc *testCluster) metricsWithPrefix(b *Broker, prefix string) map[string]float64 {
	tc.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(b.Metrics(tc.ctx(), b.Topics(), b.Topics()))
	families, err := registry.Gather()
	must(tc.TB, err)
	sums := map[string]float64{}
	for _, family := range families {
		if name, ok := strings.CutPrefix(family.GetName(), prefix); ok {
			for _, m := range family.GetMetric() {
				sums[name] += m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	return sums
}

func (tc *testCluster) awaitQueueMetrics(id int, want map[string]float64) {
	tc.Helper()
	tc.eventually(fmt.Sprint("broker ", id, " reports ", want), func() bool {
		got := tc.queueMetrics(id)
		for name, value := range want {
			if sum, ok := got[name]; !ok || sum != value {
				return false
			}
		}
		return true
	})
}

func TestQueueMetricsMoveWithTheOwnerAndShowAQueueWithoutOne(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 2)
	q := tc.operateQueue(topic, "mail")
	tc.produceEach(topic, "a", "b", "c", "d", "e")
	q.finish("a")
	q.report(queue.Reject, 0, q.take("b")...)
	q.take("c")
	tc.awaitInSync()
	first := tc.state(1, q.hidden).Leader
	second := 3 - first
	counts := map[string]float64{"backlog_records": 2, "leased_records": 1, "dead_records": 1, "done_records_total": 1, "offline": 0, "min_in_sync_replicas": 2}
	tc.awaitQueueMetrics(first, counts)
	if got := tc.queueMetrics(second); len(got) != 1 || got["log_size_bytes"] == 0 || tc.queueMetrics(first)["oldest_due_age_seconds"] <= 0 {
		t.Errorf("the follower reports %v and the owner %v", got, tc.queueMetrics(first))
	}
	tc.eventually("the queue has another owner", func() bool { return q.client().ElectQueueOwner(tc.ctx(), topic, q.name, second, false) == nil })
	tc.awaitQueueMetrics(second, counts)

	tc.join(0, 3)
	tc.stop(first)
	tc.awaitQueueMetrics(second, map[string]float64{"in_sync_replicas": 1})
	tc.eventually("the log counts as read-only", func() bool {
		status := tc.nodes[3].Status()
		return status.UnderReplicatedPartitions == 2 && status.ReadOnlyPartitions == 2
	})
	tc.stop(second)
	tc.awaitQueueMetrics(3, map[string]float64{"offline": 1})
	if status := tc.nodes[3].Status(); status.OfflinePartitions != 2 {
		t.Errorf("the status is %+v", status)
	}
}

// If each queue waited in turn for the leader, the scrape's time would run out and most would look offline.
func TestAScrapeReportsEveryQueueWhileTheTopicsLeaderHangs(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	tc := startTestCluster(t, 2, slog.DiscardHandler)
	topic := tc.create("orders", 1, 1)
	tc.produceEach(topic, "a")
	var owned float64
	for i := 0; owned < 40; i++ {
		if q := tc.operateQueue(topic, fmt.Sprint("q", i)); tc.state(2, q.hidden).Leader == 2 {
			owned++
		}
	}
	tc.awaitQueueMetrics(2, map[string]float64{"offline": 0, "backlog_records": owned})
	tc.nodes[1].intercept.Store(new(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body) // The server notices that a caller has gone only after the body is read.
		<-r.Context().Done()
	}))
	tc.awaitQueueMetrics(2, map[string]float64{"offline": 0, "backlog_records": 0})
}
