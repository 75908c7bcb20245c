package handlers

import (
	"fmt"
	"net/http"
	"path"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const customSettings = `{"lease":"12h","max_attempts":0,"backoff_min":"0s","backoff_max":"168h","ordering":"none",
	"filter":"value > 1","start":"2026-01-02T15:04:05Z","max_in_flight":1000000,"paused":true}`

// settingsOf returns a queue's settings on one line.
func settingsOf(q openapi.Queue) string {
	return fmt.Sprintf("%s %d %s-%s %s %q %d %t", q.Lease, q.MaxAttempts, q.BackoffMin, q.BackoffMax, q.Ordering, q.Filter, q.MaxInFlight, q.Paused)
}

func TestANewQueueHasTheDefaults(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	const nulls = `{"lease":null,"max_attempts":null,"backoff_min":null,"backoff_max":null,"ordering":null,"filter":null,"start":null,"max_in_flight":null,"paused":null}`
	for _, body := range []string{"", "{}", "null", nulls} {
		name := freshName()
		created := g.call(http.MethodPut, topic+"/queues/"+name, body).is(http.StatusCreated).body
		equal(t, decode[map[string]any](t, created), decode[map[string]any](t, fmt.Sprintf(`{
			"queue":%q,"topic":%q,"owner":1,"replicas":[1],"isr":[1],"state":"running",
			"backlog":0,"leased":0,"waiting":0,"dead":0,"done":0,"expired":0,"filter_errors":0,"oldest_due":null,
			"lease":"30s","max_attempts":20,"backoff_min":"1s","backoff_max":"5m","ordering":"key","start":"earliest",
			"max_in_flight":10000,"paused":false}`, name, path.Base(topic))))
		equal(t, g.get(topic+"/queues/"+name).body, created)
	}
}

func TestPutReplacesAQueuesSettingsAndPatchChangesSome(t *testing.T) {
	q := newTestQueue(t, customSettings)
	equal(t, settingsOf(q.alter("")), `12h 0 0s-168h none "value > 1" 1000000 true`)
	equal(t, settingsOf(q.alter(`{"lease":"1s","paused":null}`)), `1s 0 0s-168h none "value > 1" 1000000 true`)
	equal(t, settingsOf(q.alter(`{"filter":""}`)), `1s 0 0s-168h none "" 1000000 true`)
	q.alter(`{"filter":"true"}`)
	equal(t, settingsOf(as[openapi.Queue](q.call(http.MethodPut, q.path, `{"max_attempts":3}`))), `30s 3 1s-5m none "" 10000 false`)

	// If only one end of the backoff is given, the other end moves where it must.
	equal(t, q.alter(`{"backoff_min":"1h"}`).BackoffMax, "1h")
	equal(t, q.alter(`{"backoff_max":"0s"}`).BackoffMin, "0s")

	for _, method := range []string{http.MethodPut, http.MethodPatch} {
		q.call(method, q.path, `{"ordering":"key","lease":"5s"}`).fails(apierr.Conflict, "ordering", "fixed at creation")
	}
	q.call(http.MethodPut, q.path+"?create_only=true", `{"lease":"5s"}`).fails(apierr.QueueExists)
	equal(t, q.describe().Lease, "30s")
	q.call(http.MethodPut, q.path+"-new?create_only=true", "").is(http.StatusCreated)
}

func TestAQueueCanBeReadEditedAndSentBack(t *testing.T) {
	q := newTestQueue(t, customSettings)
	q.add("2")
	read := q.get(q.path).body
	for _, method := range []string{http.MethodPut, http.MethodPatch} {
		equal(t, q.call(method, q.path, read).is(http.StatusOK).body, read)
		edited := `{"queue":"other","topic":"other","owner":9,"replicas":[9],"state":"stalled","backlog":7,"done":7,"oldest_due":null,` + customSettings[1:]
		equal(t, q.call(method, q.path, edited).is(http.StatusOK).body, read)
	}
	equal(t, settingsOf(q.queue(q.topicPath, read).describe()), settingsOf(q.describe()))
}

func TestStartCountsOnlyWhenAQueueIsCreated(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	g.post(topic+"/records", envelope(`{"value":1,"timestamp":"2020-01-01T00:00:00Z"}`, `{"value":2,"timestamp":"2022-01-01T00:00:00Z"}`)).is(http.StatusOK)
	latest := g.queue(topic, `{"start":"latest"}`)
	g.put(topic, 0, "3")
	equal(t, as[openapi.Queue](g.call(http.MethodPut, latest.path, `{"start":"earliest"}`)).Start, "latest")
	latest.offers("3")
	g.queue(topic, "").offers("1 2 3")
	g.queue(topic, `{"start":"2021-01-01T00:00:00Z"}`).offers("2 3")
	g.queue(topic, `{"start":1609459200000}`).offers("2 3")
}

func TestAFilterPassesOverRecordsAndAChangeAppliesToUnreadOnes(t *testing.T) {
	q := newTestQueue(t, `{"filter":"value.n % 2 == 1"}`)
	q.add(`{"n":0} "text" {"n":1} {"n":2} {"n":3} {"n":4} {"n":5}`)
	first := q.gives("", `{"n":1}`)
	q.hasCounts("backlog=4 leased=1 filter_errors=1")
	q.report("release", first)
	q.alter(`{"filter":"value.n % 2 == 0"}`)
	q.report("ack", q.offers(`{"n":1} {"n":2} {"n":4}`))
	q.hasCounts("done=3 filter_errors=1")

	q.add(`"text"`)
	q.offers("")
	q.hasCounts("done=3 filter_errors=2")
	q.alter(`{"filter":""}`)
	q.add(`"more text"`)
	q.offers(`"more text"`)
}

func TestAPausedQueueHandsOutNothingButAcceptsOutcomes(t *testing.T) {
	q := newTestQueue(t, "")
	held := q.hold(3)
	equal(t, q.alter(`{"paused":true}`).State, openapi.QueuePaused)
	q.add("1")
	q.offers("")
	q.report("extend", held)
	q.report("ack", held[:1])
	q.report("reject", held[1:2])
	reply := q.startWaiting(held[2])
	q.hasCounts("backlog=1 dead=1 done=2")
	equal(t, q.alter(`{"paused":false}`).State, openapi.QueueRunning)
	reply().carries("1")
}

func TestMaxInFlightCountsOnlyLeasedRecords(t *testing.T) {
	q := newTestQueue(t, `{"max_in_flight":2}`)
	q.add("0 0", "delay=1h")
	q.add("1 2 3 4 5 6")
	held := q.offers("1 2")
	q.offers("")
	q.report("retry", held[:1], `"delay":"1h"`)
	q.offers("3")
	q.report("reject", held[1:])
	q.offers("4")
	q.alter(`{"max_in_flight":3}`)
	q.offers("5")
	q.hasCounts("backlog=1 leased=3 waiting=3 dead=1")
}

func TestTheLimitsOnQueuesAndOpenRecords(t *testing.T) {
	t.Parallel()
	g, _ := testServerWithOwnBroker(t, cluster.Config{DataDir: t.TempDir(), MaxQueues: 2, MaxOpenPerQueue: 3, MaxOpenPerBroker: 4})
	topic := g.topic()
	first, second := g.queue(topic, ""), g.queue(topic, "")
	g.call(http.MethodPut, topic+"/queues/third", "").fails(apierr.Conflict, "2 queues", "--max-queues")
	g.call(http.MethodPut, second.path, "").is(http.StatusOK)
	g.queue(g.topic(), "")

	first.add("1 2 3 4 5")
	held := first.offers("1 2 3")
	first.report("reject", held[:1]) // A dead record is still open.
	first.offers("")
	second.offers("1")
	equal(t, []string{first.describe().State, second.describe().State}, []string{openapi.QueueStalled, openapi.QueueStalled})
	first.report("ack", held[1:2])
	equal(t, first.describe().State, openapi.QueueRunning)
	first.offers("4")

	g.call(http.MethodDelete, first.path, "").is(http.StatusNoContent)
	g.eventually("the deleted queue has made room", func() bool { return second.describe().State == openapi.QueueRunning })
	second.offers("2 3")
	g.queue(topic, "")
}
