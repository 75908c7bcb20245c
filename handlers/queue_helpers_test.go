package handlers

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// noBackoff holds the settings that make a failed record return at once.
const noBackoff = `{"backoff_min":"0s","backoff_max":"0s"}`

// testQueue is a queue, and the test server through which a test calls it.
type testQueue struct {
	testServer
	topicPath, path string
}

// leases are the records of one receive.
type leases = []openapi.LeasedRecord

// newTestQueue creates a queue on a new topic of the shared broker. The topic has two partitions.
func newTestQueue(t *testing.T, settings string) testQueue {
	t.Helper()
	g := newTestServer(t, Config{})
	return g.queue(g.topic(`"partitions":2`), settings)
}

// directAndForwarded runs a test twice, each time on a queue like newTestQueue's: through the
// queue's owner, and through a broker that must forward to the owner.
func directAndForwarded(t *testing.T, settings string, test func(t *testing.T, q testQueue)) {
	t.Parallel()
	t.Run("direct", func(t *testing.T) { test(t, newTestQueue(t, settings)) })
	t.Run("forwarded", func(t *testing.T) {
		t.Parallel()
		pair := sharedPair()
		g := testServerOn(t, pair[0], Config{})
		q := g.queue(g.topic(`"partitions":2`), settings)
		if *q.describe().Owner == 1 {
			q.testServer = testServerOn(t, pair[1], Config{})
		}
		test(t, q)
	})
}

// queue creates a queue with a new name on the topic.
func (g testServer) queue(topic, settings string) testQueue {
	g.Helper()
	q := testQueue{testServer: g, topicPath: topic, path: topic + "/queues/" + freshName()}
	g.call(http.MethodPut, q.path, settings).is(http.StatusCreated)
	return q
}

func (q testQueue) describe() openapi.Queue {
	q.Helper()
	return as[openapi.Queue](q.get(q.path))
}

func (q testQueue) alter(settings string) openapi.Queue {
	q.Helper()
	return as[openapi.Queue](q.call(http.MethodPatch, q.path, settings))
}

// counts returns those of the queue's counts that are not 0, as in "backlog=2 done=1".
func (q testQueue) counts() string {
	q.Helper()
	fields := as[map[string]any](q.get(q.path))
	var counts []string
	for _, name := range []string{"backlog", "leased", "waiting", "dead", "done", "expired", "filter_errors"} {
		if fields[name] != 0.0 {
			counts = append(counts, fmt.Sprint(name, "=", fields[name]))
		}
	}
	return strings.Join(counts, " ")
}

func (q testQueue) hasCounts(want string) {
	q.Helper()
	equal(q.T, q.counts(), want)
}

func (q testQueue) awaitCounts(want string) {
	q.Helper()
	q.eventually("the counts are "+want, func() bool { return q.counts() == want })
}

// add appends JSON values, separated by spaces, to partition 0. Each option is a query
// parameter, such as "key=a".
func (q testQueue) add(values string, options ...string) {
	q.Helper()
	q.post(q.topicPath+"/values?"+strings.Join(append(options, "partition=0"), "&"), values).is(http.StatusOK)
}

func (q testQueue) receive(body string, headers ...string) leases {
	q.Helper()
	return as[openapi.ReceiveReply](q.post(q.path+"/receive", body, headers...)).Records
}

// gives makes a receive, and stops the test unless it returns the values, separated by spaces.
func (q testQueue) gives(body, values string, headers ...string) leases {
	q.Helper()
	received := q.receive(body, headers...)
	if got := leasedValues(received); got != values {
		q.Fatalf("a receive with %.100s gave %.200q, want %.200q", body, got, values)
	}
	return received
}

// offers receives every record that is ready, and expects the values.
func (q testQueue) offers(values string) leases {
	q.Helper()
	return q.gives(`{"limit":100}`, values)
}

func leasedValues(received leases) string {
	return valuesOf(endpoint.Map(received, func(r openapi.LeasedRecord) openapi.Record { return r.Record }))
}

func receiptsOf(received leases) []string {
	return endpoint.Map(received, func(r openapi.LeasedRecord) string { return r.Receipt })
}

// receiptList returns the receipts as a JSON list.
func receiptList(received leases) string {
	list, _ := json.Marshal(receiptsOf(received))
	return string(list)
}

// send posts an outcome, such as "ack", for the leases. Further fields are given as JSON members.
func (q testQueue) send(outcome string, held leases, fields ...string) testReply {
	q.Helper()
	return q.post(q.path+"/"+outcome, "{"+strings.Join(append(fields, `"receipts":`+receiptList(held)), ",")+"}")
}

// report is send for an outcome that must succeed.
func (q testQueue) report(outcome string, held leases, fields ...string) {
	q.Helper()
	q.send(outcome, held, fields...).is(http.StatusNoContent)
}

// listsStale checks that the reply refuses exactly these leases as stale.
func (a testReply) listsStale(stale leases) {
	a.t.Helper()
	equal(a.t, a.fails(apierr.StaleReceipt).Stale, receiptsOf(stale))
}

func (q testQueue) list(state string) []openapi.QueueRecord {
	q.Helper()
	return as[openapi.QueueRecordList](q.get(q.path + "/records?state=" + state)).Records
}

// changeDead posts to "redrive" or "discard", and returns the count in the reply.
func (q testQueue) changeDead(route, body string) int {
	q.Helper()
	return as[openapi.CountReply](q.post(q.path+"/"+route, body)).Count
}

// hold adds n records to an idle queue and leases them, for use with startWaiting.
func (q testQueue) hold(n int) leases {
	q.Helper()
	values := strings.TrimSpace(strings.Repeat("0 ", n))
	q.add(values)
	return q.offers(values)
}

// startWaiting starts a receive with a long wait, and returns a function that returns its reply.
// It returns once the receive is in line, which it can tell because the receive acknowledges held.
func (q testQueue) startWaiting(held openapi.LeasedRecord, headers ...string) func() testReply {
	q.Helper()
	answered := make(chan testReply, 1)
	q.untilOneMoreIsDone(func() {
		defer close(answered)
		answered <- q.post(q.path+"/receive", waitingReceive(held), headers...)
	})
	return func() testReply {
		q.Helper()
		select {
		case a, ok := <-answered:
			if ok {
				return a
			}
		case <-time.After(testTimeout):
		}
		q.Fatal("no answer to the waiting receive")
		return testReply{}
	}
}

func waitingReceive(held openapi.LeasedRecord) string {
	return fmt.Sprintf(`{"wait":"60s","ack":[%q]}`, held.Receipt)
}

// untilOneMoreIsDone starts send in the background, and waits until the queue's count of done records has risen.
func (q testQueue) untilOneMoreIsDone(send func()) {
	q.Helper()
	before := *q.describe().Done
	go send()
	q.eventually("the receive is in line", func() bool { return *q.describe().Done > before })
}

// carries checks that the reply to a receive has the values, and returns its leases.
func (a testReply) carries(values string) leases {
	a.t.Helper()
	received := as[openapi.ReceiveReply](a).Records
	equal(a.t, leasedValues(received), values)
	return received
}

func nowMS() int64 { return time.Now().UnixMilli() }

// liesAfter checks that a time lies d after some moment between start and now.
func liesAfter(t *testing.T, got, start int64, d time.Duration) {
	t.Helper()
	if moment := got - d.Milliseconds(); moment < start || moment > nowMS() {
		t.Errorf("the time is %d ms after the start, want %s after a moment of the call", got-start, d)
	}
}
