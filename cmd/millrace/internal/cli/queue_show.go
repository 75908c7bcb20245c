package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/openapi"
)

// addQueues adds a heading, and a row with the counts of each queue. If any of them pushes, the last
// column has the endpoints.
func (t *table) addQueues(queues ...openapi.Queue) {
	heading := []any{"TOPIC", "QUEUE", "STATE", "BACKLOG", "LEASED", "WAITING", "DEAD", "DONE", "OLDEST DUE"}
	if slices.ContainsFunc(queues, func(q openapi.Queue) bool { return q.Push != nil }) {
		heading = append(heading, "PUSHES TO")
	}
	t.addRow(heading...)
	for _, q := range queues {
		endpoint := "-"
		if q.Push != nil {
			endpoint = q.Push.URL
		}
		row := []any{q.Topic, q.Queue, q.State, orDash(q.Backlog), orDash(q.Leased), orDash(q.Waiting), orDash(q.Dead), orDash(q.Done), timeAgoCell(q.OldestDue), endpoint}
		t.addRow(row[:len(heading)]...)
	}
}

// timeAgoCell says how long ago a time in epoch milliseconds was, or returns "-" for nil.
func timeAgoCell(epochMS *int64) string {
	if epochMS == nil {
		return "-"
	}
	return max(time.Since(time.UnixMilli(*epochMS)), 0).Round(time.Second).String() + " ago"
}

// timeCell formats a time in epoch milliseconds as RFC 3339, or returns "-" for nil.
func timeCell(epochMS *int64) string {
	if epochMS == nil {
		return "-"
	}
	return time.UnixMilli(*epochMS).UTC().Format(time.RFC3339)
}

// limitCell returns the cell for a setting in which 0 means no limit.
func limitCell[T int | float64](limit T) any {
	if limit == 0 {
		return "no limit"
	}
	return limit
}

// showQueue prints everything that is known about one queue.
func (r *clientFlags) showQueue(q openapi.Queue) error {
	printQueueWarnings(q)
	return r.printJSONOrTable(q, func(t *table) {
		t.addQueues(q)
		t.addRow()
		heading := []any{"LEASE", "MAX ATTEMPTS", "BACKOFF MIN", "BACKOFF MAX", "ORDERING", "MAX IN FLIGHT", "FILTER"}
		row := []any{q.Lease, limitCell(q.MaxAttempts), q.BackoffMin, q.BackoffMax, q.Ordering, q.MaxInFlight, cmp.Or(q.Filter, "-")}
		if q.Push != nil { // The push timeout takes the place of the lease.
			heading, row = heading[1:], row[1:]
		}
		t.addRow(heading...)
		t.addRow(row...)
		t.addRow()
		t.addRow("OWNER", "REPLICAS", "IN SYNC", "EXPIRED", "FILTER ERRORS")
		t.addRow(orDash(q.Owner), brokerIDsCell(q.Replicas), brokerIDsCell(q.ISR), orDash(q.Expired), orDash(q.FilterErrors))
		if q.Push != nil {
			t.addPush(*q.Push, q.PushStatus)
		}
	})
}

// addPush adds the push settings, the endpoint's status unless it is nil, and the secret if the
// broker has just made it.
func (t *table) addPush(p openapi.Push, status *openapi.PushStatus) {
	t.addRow()
	t.addRow("PUSH BODY", "TIMEOUT", "CONCURRENCY", "RATE", "HEADERS")
	t.addRow(p.Body, p.Timeout, p.Concurrency, limitCell(p.Rate), cmp.Or(strings.Join(slices.Sorted(maps.Keys(p.Headers)), ","), "-"))
	if status != nil {
		latency := "-"
		if status.LatencyMS != nil {
			latency = fmt.Sprintf("%.1fms", *status.LatencyMS)
		}
		t.addRow()
		t.addRow("IN FLIGHT", "LATENCY", "PREVIOUS SECRET UNTIL", "LAST SUCCESS", "LAST FAILURE", "LAST ERROR")
		t.addRow(status.InFlight, latency, timeCell(status.PreviousSecretExpires), timeAgoCell(status.LastSuccessAt), timeAgoCell(status.LastErrorAt), orDash(status.LastError))
	}
	if p.Secret != "" {
		t.addRow()
		t.addRow("SECRET (SHOWN ONLY NOW)")
		t.addRow(p.Secret)
	}
}

// printQueueWarnings says why a queue is offline or has paused itself, and which partitions its
// counts leave out.
func printQueueWarnings(q openapi.Queue) {
	if q.Reason != "" {
		printToStderr("warning: queue %q of topic %q is %s: %s", q.Queue, q.Topic, q.State, q.Reason)
	}
	for _, e := range q.Errors {
		printToStderr("warning: the backlog of queue %q of topic %q leaves out partition %d: %s", q.Queue, q.Topic, e.Partition, e.Message)
	}
}
