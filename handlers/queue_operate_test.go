package handlers

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestAQueuesRecordsAreListedInPages(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		pages := func(query string) (places []string) {
			for page := range pagesOf(q.testServer, q.path+"/records?"+query, func(l openapi.QueueRecordList) string { return l.Next }) {
				places = append(places, strings.Join(endpoint.Map(page.Records, func(r openapi.QueueRecord) string { return fmt.Sprint(r.Partition, "/", r.Offset) }), " "))
			}
			return places
		}
		equal(t, q.get(q.path+"/records").is(http.StatusOK).body, "{\"records\":[]}\n")
		q.put(q.topicPath, 1, "1 2 3")
		held := q.offers("1 2 3")
		held = append(held, q.hold(3)...)
		equal(t, pages("state=leased&limit=2"), []string{"0/0 0/1", "0/2 1/0", "1/1 1/2"})
		q.report("reject", held[1:5])
		equal(t, pages("limit=3"), []string{"0/0 0/1 1/1", "1/2"})
		equal(t, pages("state=leased&limit=1000000"), []string{"0/2 1/0"})
		equal(t, as[openapi.QueueRecordList](q.get(q.path+"/records?after=7/0")).Records, []openapi.QueueRecord{})

		// A page of large records ends at about 4 MiB.
		q.add(strings.Repeat(quoted(1_000_000)+" ", 5), "delay=1h")
		q.eventually("the queue has read them", func() bool { return len(q.receive("")) == 0 && *q.describe().Waiting == 5 })
		equal(t, pages("state=waiting"), []string{"0/3 0/4 0/5 0/6", "0/7"})
	})
}

func TestRedriveAndDiscardChangeOnlyThisQueuesDeadRecords(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		q.add("1 2 3 4 5")
		other := q.queue(q.topicPath, "")
		other.report("reject", other.offers("1 2 3 4 5"))
		q.report("reject", q.offers("1 2 3 4 5")[:4], `"error":"bad"`)
		at := func(offset int) string { return fmt.Sprintf(`{"partition":0,"offset":%d}`, offset) }

		equal(t, q.changeDead("redrive", envelope()), 0)
		equal(t, q.changeDead("redrive", envelope(at(1), at(1), at(4), at(99))), 1)
		redriven := q.offers("2")
		equal(t, []any{redriven[0].Attempt, q.list("leased")[0].Error}, []any{1, nil})
		equal(t, q.changeDead("discard", envelope(at(0), at(1))), 1)
		equal(t, q.changeDead("redrive", `{"all":true}`), 2)
		q.report("reject", q.offers("3 4"))
		equal(t, []int{q.changeDead("discard", `{"all":true}`), q.changeDead("discard", `{"all":true}`)}, []int{2, 0})
		q.hasCounts("leased=2")
		other.hasCounts("dead=5")
		equal(t, q.values(q.topicPath+"/records"), "1 2 3 4 5")
	})
}

func TestAResetForgetsOpenRecordsAndMakesReceiptsStale(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		reset := func(body string) []openapi.OffsetChange {
			return as[openapi.ResetReply](q.call(http.MethodPut, q.path+"/offsets", body)).Partitions
		}
		q.add("1 2 3 4 5")
		old := q.gives(`{"limit":4}`, "1 2 3 4")
		q.report("ack", old[:1])
		q.report("reject", old[1:2])
		q.report("retry", old[2:3], `"delay":"1h"`)
		// Of the four records that were read, only the first is finished.
		equal(t, reset(`{"offsets":{"0":0},"dry_run":true}`), []openapi.OffsetChange{{Before: new(int64(4)), Replayed: 1}})
		equal(t, reset(`{"offsets":{"0":3},"dry_run":true}`), []openapi.OffsetChange{{Before: new(int64(4)), After: 3, Skipped: 2}})
		toLatest := []openapi.OffsetChange{{Before: new(int64(4)), After: 5, Skipped: 4}, {Partition: 1, Before: new(int64(0))}}
		equal(t, reset(`{"to":"latest","dry_run":true}`), toLatest)
		q.hasCounts("backlog=1 leased=1 waiting=1 dead=1 done=1")
		equal(t, reset(`{"to":"latest"}`), toLatest)
		q.hasCounts("done=1")
		q.offers("")

		reset(`{"to":"earliest"}`)
		replayed := q.offers("1 2 3 4 5")
		equal(t, replayed[2].Attempt, 1)
		for _, outcome := range outcomes {
			q.send(outcome, old).listsStale(old)
		}

		// A reset of one partition leaves the leases in the other alone, and wakes a waiting receive.
		q.put(q.topicPath, 1, "6 7")
		kept := q.offers("6 7")
		reply := q.startWaiting(kept[0])
		reset(`{"offsets":{"0":4}}`)
		reply().carries("5")
		q.send("ack", append(kept, replayed...)).listsStale(replayed)
		q.hasCounts("leased=1 done=3")
	})
}

func TestElectingAnOwnerKeepsTheLeases(t *testing.T) {
	t.Parallel()
	g := testServerOn(t, sharedPair()[0], Config{})
	q := g.queue(g.topic(`"replicas":2`), "")
	q.add("1 2 3")
	const key = "Idempotency-Key: worker-1"
	held := q.gives(`{"limit":2}`, "1 2", key)
	for range 2 {
		g.eventually("both replicas are in sync", func() bool { return len(q.describe().ISR) == 2 })
		next := 3 - *q.describe().Owner
		equal(t, *as[openapi.Queue](g.post(q.path+"/elect", fmt.Sprintf(`{"broker":%d}`, next))).Owner, next)
		equal(t, receiptsOf(q.receive(`{"limit":2}`, key)), receiptsOf(held))
	}
	g.post(q.path+"/elect", `{"broker":3}`).fails(apierr.BrokerNotFound)
	single := g.queue(g.topic(), "")
	g.post(single.path+"/elect", fmt.Sprintf(`{"broker":%d}`, 3-*single.describe().Owner)).fails(apierr.Conflict, "no replica", fmt.Sprintf("queue %q", path.Base(single.path)))
	q.report("ack", held)
	q.offers("3")
}

func TestOldestDueIsThatOfTheOldestUnfinishedRecordThatIsDue(t *testing.T) {
	q := newTestQueue(t, "")
	oldestIs := func(want *int64) {
		t.Helper()
		equal(t, q.describe().OldestDue, want)
	}
	q.add("0", "delay=1h")
	oldestIs(nil)
	for range 3 {
		q.add(quoted(600_000), "delay=1h")
	}
	// The time of append counts, and not the record's own timestamp or a delivery time before it.
	start := nowMS()
	q.post(q.topicPath+"/partitions/0/records", envelope(`{"value":1,"key":"a","timestamp":5,"deliver_at":5}`)).is(http.StatusOK)
	first := q.describe().OldestDue
	if first == nil {
		t.Fatal("an unread record behind a delayed one is not seen")
	}
	liesAfter(t, *first, start, 0)
	q.eventually("the clock has moved on", func() bool { return nowMS() > *first })
	q.add("2", "key=a")
	held := q.offers("1")
	oldestIs(first)
	q.report("retry", held, `"delay":"1h"`)
	oldestIs(&q.records(q.topicPath + "/records?offset=-1")[0].Timestamp) // It is behind its key.
	q.report("ack", held)
	q.report("reject", q.offers("2"))
	oldestIs(nil)
}

func TestRecordsThatRetentionRemovesAreCountedAsExpired(t *testing.T) {
	g := newTestServer(t, Config{})
	q := g.queue(g.topic(`"segment_bytes":4096`), "")
	for range 6 {
		q.add(quoted(5000))
	}
	held := q.receive(`{"limit":5}`)
	q.report("ack", held[:1])
	q.report("reject", held[1:2])
	q.report("retry", held[2:3], `"delay":"1h"`)
	g.call(http.MethodPatch, q.topicPath, `{"retention":"1ms"}`).is(http.StatusOK)
	q.awaitCounts("leased=2 done=1 expired=3")
	g.call(http.MethodPatch, q.topicPath, `{"retention":"forever"}`).is(http.StatusOK)

	// A worker may still finish a record that it holds, but nobody else can get it.
	q.report("ack", held[3:4])
	q.report("release", held[4:])
	q.add("1")
	q.offers("1")
	q.hasCounts("leased=1 done=2 expired=4")
	g.queue(q.topicPath, "").hasCounts("backlog=1")
}

func TestAQueueReadsPartitionsThatAreAddedLater(t *testing.T) {
	directAndForwarded(t, `{"start":"latest"}`, func(t *testing.T, q testQueue) {
		reply := q.startWaiting(q.hold(1)[0])
		q.call(http.MethodPatch, q.topicPath, `{"partitions":4}`).is(http.StatusOK)
		q.put(q.topicPath, 3, "1 2")
		held := reply().carries("1")
		equal(t, held[0].Partition, 3)
		q.report("ack", held)
		q.hasCounts("backlog=1 done=2")
	})
}
