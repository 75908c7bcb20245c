package handlers

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

var outcomes = []string{"ack", "retry", "release", "extend", "reject"}

func TestEachOutcomeHasItsEffect(t *testing.T) {
	directAndForwarded(t, `{"max_attempts":2}`, func(t *testing.T, q testQueue) {
		q.add("1 2 3 4 5")
		held, start := q.offers("1 2 3 4 5"), nowMS()
		for range 2 { // Every outcome can be repeated.
			q.report("ack", held[0:1])
			q.report("retry", held[1:2], `"delay":"168h"`, `"error":"busy"`)
			q.report("release", held[2:3])
			q.report("extend", held[3:4], `"lease":"12h"`)
			q.report("reject", held[4:5], `"error":"bad \"address\"\n"`)
			q.hasCounts("backlog=1 leased=1 waiting=1 dead=1 done=1")
		}
		waiting, dead := q.list("waiting")[0], q.list("dead")[0]
		equal(t, []any{waiting.Value, waiting.Attempt, waiting.Error, waiting.Due - *waiting.FailedAt}, []any{2, 1, "busy", 168 * 3_600_000})
		equal(t, []any{dead.Value, dead.Attempt, dead.Error}, []any{5, 1, "bad \"address\"\n"})
		liesAfter(t, *dead.FailedAt, start, 0)
		liesAfter(t, q.list("leased")[0].LeaseExpires, start, 12*time.Hour)
		q.report("extend", held[3:4]) // The default is the queue's lease, even if that shortens this one.
		liesAfter(t, q.list("leased")[0].LeaseExpires, start, 30*time.Second)

		for attempt := 1; attempt <= 2; attempt++ { // The release was not counted.
			again := q.offers("3")
			equal(t, again[0].Attempt, attempt)
			q.report("retry", again, `"delay":"0s"`, `"error":"again"`)
		}
		dead = q.list("dead")[0]
		equal(t, []any{dead.Value, dead.Attempt, dead.Error}, []any{3, 2, "again"})
	})
}

func TestTheBackoffDoublesUpToItsMaximum(t *testing.T) {
	q := newTestQueue(t, `{"backoff_min":"1h","backoff_max":"5h","max_attempts":0}`)
	for failures, hours := range []int64{1, 2, 4, 5, 5} {
		q.add("1")
		for range failures {
			q.report("retry", q.offers("1"), `"delay":"0s"`)
		}
		q.report("retry", q.offers("1"))
		r := q.list("waiting")[failures]
		if wait, least := r.Due-*r.FailedAt, hours*3_600_000; wait < least || wait > least+least/5 {
			t.Errorf("failure %d waits %d ms, want %d h and up to a fifth more", failures+1, wait, hours)
		}
	}
}

func TestMaxAttemptsOfZeroMeansNoLimit(t *testing.T) {
	q := newTestQueue(t, noBackoff)
	q.add("1")
	for range 19 {
		q.report("retry", q.offers("1"))
	}
	q.alter(`{"max_attempts":0}`)
	q.report("retry", q.offers("1"))
	q.alter(`{"max_attempts":20}`)
	q.report("retry", q.offers("1"))
	equal(t, q.list("dead")[0].Attempt, 21)
}

func TestAnErrorIsCutAtACharacterBoundary(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		x := func(n int) string { return strings.Repeat("x", n) }
		cases := [][2]string{{"", ""}, {x(1024), x(1024)}, {x(100_000), x(1024)}, {x(1020) + "😀x", x(1020) + "😀"}, {x(1021) + "😀", x(1021)}}
		held := q.hold(2 * len(cases))
		for i, c := range cases {
			q.report("reject", held[2*i:][:1], `"error":"`+c[0]+`"`)
			q.report("retry", held[2*i+1:][:1], `"error":"`+c[0]+`"`, `"delay":"1h"`)
			equal(t, []string{*q.list("dead")[i].Error, *q.list("waiting")[i].Error}, []string{c[1], c[1]})
		}
	})
}

func TestALeaseThatRunsOutFailsAndItsRecordReturnsAlone(t *testing.T) {
	q := newTestQueue(t, `{"backoff_min":"0s","max_attempts":2}`)
	q.add("1")
	q.report("retry", q.offers("1"))
	q.add("2 3")
	expired := q.gives(`{"limit":3,"lease":"1s"}`, "1 2 3")
	q.awaitCounts("backlog=2 dead=1")
	dead := q.list("dead")[0]
	equal(t, []any{dead.Value, dead.Attempt, dead.Error, *dead.FailedAt >= expired[0].LeaseExpires}, []any{1, 2, "lease expired", true})

	q.add("4 5")
	again := slices.Concat(q.offers("2"), q.offers("3"), q.offers("4 5"))
	equal(t, []int{again[0].Attempt, again[1].Attempt, again[2].Attempt}, []int{2, 2, 1})

	for _, outcome := range []string{"retry", "release", "reject"} {
		q.report(outcome, expired)
	}
	q.send("extend", expired).listsStale(expired)
	q.hasCounts("leased=4 dead=1")
	q.report("ack", expired)
	q.hasCounts("leased=2 done=3")
}

func TestALateAckCountsUnlessAnotherWorkerHoldsTheKey(t *testing.T) {
	directAndForwarded(t, noBackoff, func(t *testing.T, q testQueue) {
		q.add("1 2", "key=a")
		q.add("3")
		late := q.offers("1 3")
		q.report("retry", late)
		current := q.offers("1 3")
		q.send("ack", late).listsStale(late[:1])
		q.hasCounts("backlog=1 leased=1 done=1")
		reply := as[openapi.ReceiveReply](q.post(q.path+"/receive", `{"ack":`+receiptList(late)+`}`))
		equal(t, reply, openapi.ReceiveReply{Records: leases{}, Stale: receiptsOf(late[:1])})
		q.send("extend", current).listsStale(current[1:])
		q.report("ack", current[1:])

		// The record dies and is redriven behind the next one. Its late ack must not free the key.
		q.report("reject", current[:1])
		second := q.offers("2")
		q.changeDead("redrive", `{"all":true}`)
		q.add("4", "key=a")
		q.offers("")
		q.report("ack", late)
		q.offers("")
		q.report("ack", second)
		q.offers("4")
		q.hasCounts("leased=1 done=3")
	})
}

func TestALateAckAlwaysCountsWithoutOrdering(t *testing.T) {
	q := newTestQueue(t, `{"ordering":"none"}`)
	q.add("1", "key=a")
	late := q.offers("1")
	q.report("release", late)
	q.offers("1")
	q.report("ack", slices.Concat(late, late))
	q.hasCounts("done=1")
}

func TestAlteredAndForeignReceiptsAreStaleAndTheOthersTakeEffect(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		held := q.hold(6)
		stale := q.queue(q.topicPath, "").gives("", "0") // The same record under another queue's first lease.
		for i := range held[0].Receipt {
			altered := []byte(held[0].Receipt)
			if altered[i] = 'A'; string(altered) == held[0].Receipt {
				altered[i] = 'B'
			}
			stale = append(stale, openapi.LeasedRecord{Receipt: string(altered)})
		}
		for i, outcome := range outcomes {
			fields := map[string][]string{"retry": {`"delay":"1h"`}}[outcome]
			q.send(outcome, slices.Concat(stale[:1], held[i+1:][:1], stale[1:]), fields...).listsStale(stale)
		}
		q.hasCounts("backlog=1 leased=2 waiting=1 dead=1 done=1")
		reply := q.post(q.path+"/receive", `{"ack":`+receiptList(append(stale, held[0]))+`}`)
		reply.carries("0")
		equal(t, as[openapi.ReceiveReply](reply).Stale, receiptsOf(stale))
		q.hasCounts("leased=2 waiting=1 dead=1 done=2")
	})
}

func TestNothingTakesEffectBesideAMalformedReceipt(t *testing.T) {
	q := newTestQueue(t, "")
	held := q.hold(1)
	q.add("1")
	good := held[0].Receipt
	for _, bad := range []string{"", "null", "0/0", good[1:], good + "A", good + "\n", good[:35] + "=", good[:32] + "\r\n\r\n", `"` + good + `"`, strings.Repeat("é", 18)} {
		mixed := leases{held[0], {Receipt: bad}}
		for _, outcome := range outcomes {
			q.send(outcome, mixed).fails(apierr.InvalidRequest, "receipts[1] is not a receipt")
		}
		q.post(q.path+"/receive", `{"ack":`+receiptList(mixed)+`}`).fails(apierr.InvalidRequest, "ack[1] is not a receipt")
	}
	for _, outcome := range outcomes {
		q.post(q.path+"/"+outcome, `{"receipts":[]}`).is(http.StatusNoContent)
	}
	q.hasCounts("backlog=1 leased=1")
}
