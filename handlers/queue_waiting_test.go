package handlers

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestWaitingReceivesAreServedInOrderOfArrival(t *testing.T) {
	directAndForwarded(t, "", func(_ *testing.T, q testQueue) {
		var replies []func() testReply
		for _, held := range q.hold(4) {
			replies = append(replies, q.startWaiting(held))
		}
		q.add("1 2")
		first := replies[0]().carries("1")
		replies[1]().carries("2")
		q.report("release", first)
		replies[2]().carries("1")
		q.put(q.topicPath, 1, "3")
		replies[3]().carries("3")
	})
}

func TestACallerThatHasGoneGetsNothing(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, q.web.URL+q.path+"/receive", strings.NewReader(waitingReceive(q.hold(1)[0])))
		if err != nil {
			t.Fatal(err)
		}
		q.untilOneMoreIsDone(func() {
			if response, err := q.web.Client().Do(request); err == nil {
				_ = response.Body.Close()
			}
		})
		hangUp()
		q.eventually("the receive has ended", func() bool { return q.serving.Load() == 0 })
		q.add("1")
		equal(t, q.offers("1")[0].Attempt, 1)
	})
}

func TestShutdownEndsAWaitingReceive(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		held := q.hold(2)
		reply := q.startWaiting(held[0])
		q.server.Drain()
		equal(t, reply().is(http.StatusOK).body, "{\"records\":[]}\n")
		q.startWaiting(held[1])().carries("")
		q.hasCounts("done=2")
	})
}

func TestRevokingATokenEndsItsWaitingReceive(t *testing.T) {
	g := newServerWithTokens(t, Config{})
	q := g.withoutTokens.queue(g.withoutTokens.topic(), "")
	name, secret := g.create("consume:*")
	g.reload()
	body, answered := waitingReceive(q.hold(1)[0]), make(chan testReply, 1)
	q.untilOneMoreIsDone(func() { answered <- g.post(q.path+"/receive", body, bearer+secret) })
	equal(t, access.Revoke(t.Context(), g.file, name), nil)
	g.reload()
	(<-answered).fails(apierr.Unauthorized, "revoked")
}

func TestAWaitingReceiveGetsARecordHoweverItBecomesReady(t *testing.T) {
	q := newTestQueue(t, "")
	spare := q.hold(5)
	q.add("1 2", "key=a")
	held := q.offers("1")

	reply := q.startWaiting(spare[0])
	q.report("retry", held, `"delay":"10ms"`)
	held = reply().carries("1")

	reply = q.startWaiting(spare[1])
	q.report("reject", held)
	q.report("ack", reply().carries("2"))

	reply = q.startWaiting(spare[2])
	q.changeDead("redrive", `{"all":true}`)
	held = reply().carries("1")

	q.alter(`{"max_in_flight":2}`)
	q.add("3")
	reply = q.startWaiting(spare[3])
	q.hasCounts("backlog=1 leased=2 done=5")
	q.report("ack", held)
	reply().carries("3")
}

func TestARepeatOfAWaitingReceiveSharesItsLeases(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		const key = "Idempotency-Key: worker-1"
		held := q.hold(2)
		first, repeat := q.startWaiting(held[0], key), q.startWaiting(held[1], key)
		q.add("1 2")
		equal(t, repeat().carries("1"), first().carries("1"))
		q.hasCounts("backlog=1 leased=1 done=2")
	})
}

// closedConnection is a ResponseWriter whose client has gone.
type closedConnection struct{ http.ResponseWriter }

func (closedConnection) Write([]byte) (int, error) { return 0, net.ErrClosed }

func TestTheLeasesOfAReplyThatCannotBeSentAreReleased(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		q.add("1 2")
		for _, key := range []string{"", "worker-1"} {
			request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, q.web.URL+q.path+"/receive", strings.NewReader(`{"limit":2}`))
			if key != "" {
				request.Header.Set("Idempotency-Key", key)
			}
			func() {
				defer func() {
					if r := recover(); r != nil && r != any(http.ErrAbortHandler) {
						panic(r)
					}
				}()
				q.server.ServeHTTP(closedConnection{httptest.NewRecorder()}, request)
			}()
			q.hasCounts("backlog=2")
		}
		// The queue has read both records, which shows that the receives got that far.
		dryRun := as[openapi.ResetReply](q.call(http.MethodPut, q.path+"/offsets", `{"to":"latest","dry_run":true}`))
		equal(t, *dryRun.Partitions[0].Before, 2)
		equal(t, q.offers("1 2")[0].Attempt, 1)
	})
}
