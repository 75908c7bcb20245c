package monitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace-mq/millrace/cluster/internal/push"
)

// The owner of a queue that pushes reports these metrics. The counts start from 0 at each new owner.
var (
	pushRequestsDesc   = newMetricDesc("queue_push_requests_total", "Requests to the queue's endpoint, by how they ended.", "topic", "queue", "result")
	pushInFlightDesc   = newQueueMetricDesc("push_in_flight_requests", "Requests to the queue's endpoint that await their replies.")
	pushBackingOffDesc = newQueueMetricDesc("push_backing_off", "Whether the queue's endpoint is unavailable, so that it gets one request at a time.")
	pushDurationDesc   = newQueueMetricDesc("push_reply_duration_seconds", "Time that the queue's endpoint took for each reply.")
)

var pushResults = [...]string{push.Success: "success", push.Failure: "failure", push.Unavailable: "unavailable", push.Gone: "gone"}

func collectPush(out scrape, s *push.Status, topic, queue string) {
	for kind, count := range s.Requests {
		out.counter(pushRequestsDesc, count, topic, queue, pushResults[kind])
	}
	out.gauge(pushInFlightDesc, int64(s.InFlight), topic, queue)
	out.boolGauge(pushBackingOffDesc, s.BackingOff, topic, queue)
	buckets := map[float64]uint64{}
	for i, bound := range push.LatencyBuckets {
		buckets[bound] = s.RepliesWithin[i]
	}
	out <- prometheus.MustNewConstHistogram(pushDurationDesc, uint64(s.Replies), s.TotalSeconds, buckets, topic, queue)
}
