package handlers

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestAWorkerCanBeOneReceiveInALoop(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		equal(t, q.post(q.path+"/receive", "").is(http.StatusOK).body, "{\"records\":[]}\n")
		q.add("1 2 3")
		var held leases
		for i, c := range []struct {
			field string
			lease time.Duration
		}{{`null`, 30 * time.Second}, {`"1m"`, time.Minute}, {`"12h"`, 12 * time.Hour}} {
			start := nowMS()
			held = q.gives(`{"lease":`+c.field+`,"ack":`+receiptList(held)+`}`, fmt.Sprint(i+1))
			equal(t, []int{held[0].Partition, int(held[0].Offset), held[0].Attempt}, []int{0, i, 1})
			liesAfter(t, held[0].LeaseExpires, start, c.lease)
		}
		q.gives(`{"wait":"20ms","ack":`+receiptList(held)+`}`, "")
		q.hasCounts("done=3")

		// The records stay in the topic for other queues, fetches and groups, even a group with the queue's name.
		q.queue(q.topicPath, "").offers("1 2 3")
		equal(t, q.values(q.topicPath+"/records"), "1 2 3")
		q.get(strings.Replace(q.path, "/queues/", "/groups/", 1)).fails(apierr.GroupNotFound)
		equal(t, valuesOf(as[openapi.PollReply](q.post(strings.Replace(q.path, "/queues/", "/groups/", 1)+"/poll", `{"wait":"20s"}`)).Records), "1 2 3")
	})
}

func TestAQueueGivesEachRecordTheBytesThatAFetchDoes(t *testing.T) {
	directAndForwarded(t, `{"ordering":"none"}`, func(t *testing.T, q testQueue) {
		q.post(q.topicPath+"/partitions/1/records", envelope(
			`{"value":{"b":1e400,"a":12345678901234567890.10,"a":-0},"key":42}`,
			`{"value":"\u00e9\ud83d\ude00 é <&> \" \/","key":"\"\n<é>","headers":{"z":"\u0000","":"é"}}`,
			`{"value":null,"key":"","timestamp":0}`,
			`{"value_base64":"AP8=","key_base64":"/wA=","timestamp":5,"deliver_at":7}`,
			`{"value_base64":"","key_base64":""}`,
			`{"value":[],"headers":{}}`,
		)).is(http.StatusOK)
		want, _, _ := strings.Cut(q.get(q.topicPath+"/records").body, `,"next_cursor"`)
		queueFields := regexp.MustCompile(`,"(receipt|attempt|lease_expires|error|failed_at)":[^,}]*`)
		check := func(a testReply) testReply {
			t.Helper()
			equal(t, queueFields.ReplaceAllString(a.is(http.StatusOK).body, ""), want+"}\n")
			return a
		}
		// The first delivery comes from memory. The second one and the lists read the topic again.
		q.report("release", as[openapi.ReceiveReply](check(q.post(q.path+"/receive", `{"limit":9}`))).Records)
		held := as[openapi.ReceiveReply](check(q.post(q.path+"/receive", `{"limit":9}`))).Records
		check(q.get(q.path + "/records?state=leased"))
		q.report("reject", held)
		check(q.get(q.path + "/records?state=dead"))
	})
}

func TestOneCallTakesTenThousandRecordsOrReceipts(t *testing.T) {
	directAndForwarded(t, `{"max_in_flight":20000}`, func(t *testing.T, q testQueue) {
		q.add(strings.Repeat("1 ", 10_001))
		// The owner may answer before it has read everything, so only the later receive is sure to be full.
		var held leases
		for len(held) < 10_001 {
			held = append(held, q.receive(`{"limit":10000}`)...)
		}
		q.send("ack", held).fails(apierr.InvalidRequest, "receipts", "10000", "10001")
		q.post(q.path+"/receive", `{"ack":`+receiptList(held)+`}`).fails(apierr.InvalidRequest, "ack", "10000", "10001")
		q.report("release", held[:10_000])
		held = q.receive(`{"limit":10000}`)
		equal(t, len(held), 10_000)

		q.report("reject", held)
		positions := make([]string, len(held))
		for i, r := range held {
			positions[i] = fmt.Sprintf("\n    {\n      \"partition\": 0,\n      \"offset\": %d\n    }", r.Offset)
		}
		q.post(q.path+"/redrive", envelope(append(positions, positions[0])...)).fails(apierr.InvalidRequest, "records", "10000")
		equal(t, q.changeDead("redrive", envelope(positions...)), 10_000)
		q.gives(`{"ack":`+receiptList(held)+`}`, "")
		q.hasCounts("leased=1 done=10000")
	})
}

func TestMaxBytesBoundsAReplyExceptForItsFirstRecord(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		small, large := quoted(1000), quoted(900_000)
		q.add(strings.Join([]string{large, small, small, small, large, "1"}, " "))
		q.gives(`{"limit":9,"max_bytes":1}`, large)
		reply := q.post(q.path+"/receive", `{"limit":9,"max_bytes":3000}`)
		reply.carries(small + " " + small)
		equal(t, len(reply.body) <= 3000, true)
		q.gives(`{"limit":9,"max_bytes":3000}`, small)
		q.gives(`{"limit":9,"max_bytes":3000}`, large)
		q.hasCounts("backlog=1 leased=5")
	})
}

func TestARepeatedReceiveReturnsTheSameLeasesWhileTheyLast(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		const key, two = "Idempotency-Key: first", `{"limit":2}`
		q.gives(two, "", key) // An empty reply is not remembered.
		q.add("1 2 3 4 5")
		held := q.gives(two, "1 2", key)
		equal(t, q.receive(two, key), held)
		q.gives(two, "3 4", "Idempotency-Key: second")
		q.queue(q.topicPath, "").gives("", "1", key)

		q.report("ack", held[:1])
		q.alter(`{"paused":true}`)
		equal(t, q.receive(two, key), held[1:])
		q.alter(`{"paused":false}`)

		// A worker's next call acknowledges the rest, and is repeated as a whole.
		next := `{"ack":` + receiptList(held[1:]) + `}`
		equal(t, q.gives(next, "5", key), q.receive(next, key))
		q.hasCounts("leased=3 done=2")
	})
}

func TestRecordsWithOneKeyAreDeliveredOneAtATimeInOrder(t *testing.T) {
	q := newTestQueue(t, "")
	q.add("1 2 3 4", "key=a")
	q.add("5 6", "key=")
	q.add("7 8")
	held := q.offers("1 5 7 8")
	q.post(q.topicPath+"/values?partition=1&key=a", "9").is(http.StatusOK)
	q.offers("9") // The same key in another partition does not wait.
	q.hasCounts("backlog=4 leased=5")
	equal(t, len(q.queue(q.topicPath, `{"ordering":"none"}`).receive(`{"limit":100}`)), 9)

	q.report("release", held[:1])
	q.report("retry", q.offers("1"), `"delay":"0s"`)
	q.report("reject", q.offers("1")) // A dead record does not hold up its key.
	second := q.offers("2")
	equal(t, q.changeDead("redrive", `{"all":true}`), 1) // A redriven record joins the end of the line.
	q.offers("")
	q.report("ack", second)
	for _, value := range []string{"3", "4", "1"} {
		q.report("ack", q.offers(value))
	}

	q.report("retry", held[1:2], `"delay":"1h"`) // A record that waits for a retry holds up its key.
	q.offers("")
	q.report("ack", held[1:2])
	q.offers("6")
}

func TestADelayedRecordJoinsItsKeysLineWhenItIsDue(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		q.add("1", "key=a", "delay=1h")
		q.add("2", "key=a", "deliver_at=2020-01-01T00:00:00Z")
		held := q.offers("2")
		q.add("3", "key=a")
		q.add("4", "key=a", "delay=100ms")
		q.add("5", "delay=200ms")
		last := q.gives(`{"wait":"20s","limit":9}`, "5")[0]
		if leasedAt := last.LeaseExpires - 30_000; leasedAt < *last.DeliverAt {
			t.Errorf("delivered %d ms early", *last.DeliverAt-leasedAt)
		}
		q.add("6", "key=a")
		for _, value := range []string{"3", "4", "6"} {
			q.report("ack", held)
			held = q.offers(value)
		}
		waiting := q.list("waiting")
		equal(t, []any{len(waiting), waiting[0].Due, waiting[0].Attempt, waiting[0].Error}, []any{1, waiting[0].Timestamp + 3_600_000, 0, nil})
	})
}
