package handlers

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func (p pushed) verifiesWith(secret string) bool {
	verifier, err := standardwebhooks.NewWebhook(secret)
	return err == nil && verifier.Verify(p.body, p.Header) == nil
}

func TestStandardWebhooksVerifiesRequestsAlsoDuringAChangeOfSecret(t *testing.T) {
	q := newPushServer(t).pushQueue(`{"push":{"url":"URL"}}`, answerOK)
	const given = "whsec_MDEyMzQ1Njc4OWFiY2RlZmdoaWprbG1u"
	before := q.deliver()
	equal(t, q.describe().PushStatus.PreviousSecretExpires, nil)
	start := nowMS()
	rotated := as[openapi.PushSecret](q.post(q.path+"/push/secret", ""))
	liesAfter(t, *rotated.PreviousSecretExpires, start, 24*time.Hour)
	equal(t, q.describe().PushStatus.PreviousSecretExpires, rotated.PreviousSecretExpires)
	during := q.deliver()
	equal(t, q.alter(`{"push":{"secret":"`+given+`"}}`).Push.Secret, "")
	after := q.deliver()

	for i, secret := range []string{q.secret, rotated.Secret, given} {
		equal(t, []bool{before.verifiesWith(secret), during.verifiesWith(secret), after.verifiesWith(secret)}, []bool{i < 1, i < 2, true})
	}
}

func TestAPushedBodyIsTheRecordOrItsValue(t *testing.T) {
	q := newPushServer(t).pushQueue(`{"push":{"url":"URL/hook?a=b%2F"}}`, answerOK)
	q.post(q.topicPath+"/records", envelope(`{"key":"k","value":{"n":1e400},"headers":{"h":"é"}}`)).is(http.StatusOK)
	fetched := strings.TrimSuffix(q.get(q.topicPath+"/records?format=ndjson").body, "}\n")
	record := q.awaitRequests(1)[0]
	equal(t, string(record.body), fmt.Sprintf(`%s,"topic":%q,"attempt":1}`, fetched, path.Base(q.topicPath)))
	equal(t, record.Method+" "+record.RequestURI+" "+record.Header.Get("Content-Type"), "POST /hook?a=b%2F application/json")

	q.alter(`{"push":{"body":"value"}}`)
	q.post(q.topicPath+"/records", envelope(`{"key":"k","value":"a"}`, `{"key":"k","value_base64":"/wA="}`, `{"key":"k","value_base64":""}`)).is(http.StatusOK)
	for i, want := range []string{`application/json "a"`, "application/octet-stream \xff\x00", "application/octet-stream "} {
		if p := q.awaitRequests(4)[i+1]; p.Header.Get("Content-Type")+" "+string(p.body) != want || !p.verifiesWith(q.secret) {
			t.Errorf("got %v and %q, want %q", p.Header, p.body, want)
		}
	}
	q.awaitCounts("done=4")
	status := q.describe().PushStatus
	equal(t, []bool{status.LastSuccessAt != nil, *status.LatencyMS > 0, status.LastError == nil, status.InFlight == 0}, []bool{true, true, true, true})
}

func TestOnlyTheRecordsThatNeverGetA2xxDie(t *testing.T) {
	q := newPushServer(t).pushQueue(`{"max_attempts":3,"backoff_min":"0s","push":{"url":"URL"}}`, func(w http.ResponseWriter, p pushed) int {
		if p.is("500") {
			http.Error(w, "no such user", http.StatusInternalServerError)
		} else if p.is("307") && p.URL.Path == "/" {
			http.Redirect(w, p.Request, "/elsewhere", http.StatusTemporaryRedirect)
		}
		return 0
	})
	q.add("1 500 2 307 3", "key=k")
	q.awaitCounts("dead=2 done=3")
	dead := q.list("dead")
	equal(t, []string{*dead[0].Error, *dead[1].Error}, []string{"500 Internal Server Error: no such user", "307 Temporary Redirect"})
	equal(t, q.attemptsAt("500"), []int{1, 2, 3})
	ids := map[string]bool{}
	for _, p := range q.requests() {
		ids[p.Header.Get("webhook-id")] = true
	}
	equal(t, len(ids), 5)
	equal(t, q.describe().PushStatus.LastError, dead[1].Error)
}

func TestGonePausesTheQueueAndCostsNoAttempt(t *testing.T) {
	var back atomic.Bool
	q := newPushServer(t).pushQueue(`{"max_attempts":1,"push":{"url":"URL","concurrency":1}}`, func(http.ResponseWriter, pushed) int {
		return map[bool]int{false: http.StatusGone, true: http.StatusOK}[back.Load()]
	})
	q.add("1 2 3")
	q.awaitState(openapi.QueuePaused)
	equal(t, q.describe().Reason, "the push endpoint answered 410 Gone")
	equal(t, len(q.requests()), 1)
	back.Store(true)
	equal(t, q.alter(`{"paused":false}`).Reason, "")
	q.awaitCounts("done=3")
}

func TestAnOutageCostsNeitherAttemptsNorOrder(t *testing.T) {
	const keys, perKey, concurrency = 20, 10, 8
	var up atomic.Bool
	var mu sync.Mutex
	var failedAt []time.Time
	tried, arrived := map[string]bool{}, map[string]string{}
	q := newPushServer(t).pushQueue(`{"max_attempts":1,"backoff_max":"0s","push":{"url":"URL","concurrency":8}}`, func(_ http.ResponseWriter, p pushed) int {
		mu.Lock()
		defer mu.Unlock()
		if up.Load() {
			arrived[p.Key] += string(p.Value)
			return http.StatusOK
		}
		failedAt, tried[p.Key] = append(failedAt, time.Now()), true
		if len(failedAt)%5 == 0 {
			panic(http.ErrAbortHandler)
		}
		return []int{429, 502, 503, 504}[len(failedAt)%5-1]
	})
	var records []string
	for i := range keys * perKey {
		records = append(records, fmt.Sprintf(`{"key":"%d","value":%d}`, i%keys, i/keys))
	}
	q.post(q.topicPath+"/records", envelope(records...)).is(http.StatusOK)
	q.awaitRequests(concurrency + 6)
	equal(t, q.describe().State, openapi.QueueBackingOff)
	up.Store(true)
	q.awaitCounts("done=200")
	equal(t, q.describe().State, openapi.QueueRunning)

	mu.Lock()
	defer mu.Unlock()
	for key := range keys {
		equal(t, arrived[strconv.Itoa(key)], "0123456789")
	}
	for i := concurrency + 1; i < len(failedAt); i++ {
		if gap := failedAt[i].Sub(failedAt[i-1]); gap < 100*time.Millisecond {
			t.Errorf("request %d came %s after the one before it", i, gap)
		}
	}
	if len(tried) < concurrency+4 {
		t.Errorf("%d requests tried only %d different records", len(failedAt), len(tried))
	}
}

func TestUnavailableCostsAnAttemptOnlyAfterAnotherRecordHasSucceeded(t *testing.T) {
	q := newPushServer(t).pushQueue(`{"max_attempts":2,"backoff_max":"0s","push":{"url":"URL"}}`, func(_ http.ResponseWriter, p pushed) int {
		status, _ := strconv.Atoi(string(p.Value))
		return status
	})
	q.add("200")
	q.awaitCounts("done=1")
	q.add("503")
	q.awaitRequests(4)
	equal(t, slices.Max(q.attemptsAt("503")), 1)

	q.add("200")
	q.eventually("the second attempt has been tried three times", func() bool {
		attempts := q.attemptsAt("503")
		return attempts[len(attempts)-3] == 2
	})
	q.add("200")
	q.awaitCounts("dead=1 done=3")
	equal(t, q.describe().State, openapi.QueueRunning)
}

func TestAHangingEndpointHoldsBoundedMemoryAndSlowsNoOtherQueue(t *testing.T) {
	g := newPushServer(t)
	hang := func(_ http.ResponseWriter, p pushed) int { <-p.Context().Done(); return 0 }
	const hanging = `{"push":{"url":"URL","timeout":"15m","concurrency":%d,"body":"value"}}`
	small, large := g.pushQueue(fmt.Sprintf(hanging, 40), hang), g.pushQueue(fmt.Sprintf(hanging, 1024), hang)
	small.add(strings.Repeat("1 ", 100))
	for range 24 {
		large.add(quoted(1_000_000))
	}
	small.awaitRequests(40)
	large.awaitRequests(16)

	other := g.pushQueue(`{"push":{"url":"URL"}}`, answerOK)
	other.add(strings.Repeat("1 ", 500))
	other.awaitCounts("done=500")
	small.hasCounts("backlog=60 leased=40")
	equal(t, small.describe().PushStatus.InFlight, 40)
	if leased := *large.describe().Leased; leased > 17 {
		t.Errorf("the queue holds %d records of 1 MB", leased)
	}
}

func TestRateLimitsTheRequests(t *testing.T) {
	q := newPushServer(t).pushQueue(`{"push":{"url":"URL","rate":40}}`, answerOK)
	start := time.Now()
	q.add(strings.Repeat("1 ", 21))
	q.awaitRequests(21)
	if took := time.Since(start); took < 490*time.Millisecond {
		t.Errorf("21 requests took only %s", took)
	}
}

func TestAQueueServesEitherItsEndpointOrWorkers(t *testing.T) {
	q := newPushServer(t).pushQueue(`{}`, answerOK)
	q.post(q.path+"/push/secret", "").fails(apierr.Conflict, "does not push")
	waiting := q.startWaiting(q.hold(1)[0])
	secret := q.alter(q.withURL(`{"push":{"url":"URL"}}`)).Push.Secret
	waiting().fails(apierr.Conflict, "pushes")
	q.post(q.path+"/receive", "").fails(apierr.Conflict, "pushes")
	equal(t, q.deliver().verifiesWith(secret), true)

	off := q.alter(`{"push":{}}`)
	equal(t, []bool{off.Push == nil, off.PushStatus == nil}, []bool{true, true})
	q.add("2")
	q.gives(`{"wait":"20s"}`, "2")
}

func TestARecreatedQueueGivesARecordAnotherID(t *testing.T) {
	const settings = `{"push":{"url":"URL"}}`
	q := newPushServer(t).pushQueue(settings, answerOK)
	first := q.deliver()
	q.call(http.MethodDelete, q.path, "").is(http.StatusNoContent)
	q.call(http.MethodPut, q.path, q.withURL(settings)).is(http.StatusCreated)
	if id := q.awaitRequests(2)[1].Header.Get("webhook-id"); id == first.Header.Get("webhook-id") || strings.Contains(id, ".") {
		t.Errorf("the ids are %s and %s", first.Header.Get("webhook-id"), id)
	}
}

func TestLeasingAheadDoesNotOpenAWholeBacklogThatHasFewKeys(t *testing.T) {
	t.Parallel()
	g, _ := testServerWithOwnBroker(t, cluster.Config{DataDir: t.TempDir(), PushAllow: allowLoopback(), MaxOpenPerQueue: 10_000})
	q := g.pushQueue(`{"push":{"url":"URL","concurrency":1}}`, answerOK)
	var records []string
	for i := range 20_000 {
		records = append(records, fmt.Sprintf(`{"key":"%d","value":0}`, i%4))
	}
	q.post(q.topicPath+"/records", envelope(records...)).is(http.StatusOK)
	q.awaitRequests(200)
	for range 10 {
		equal(t, q.describe().State, openapi.QueueRunning)
	}
}
