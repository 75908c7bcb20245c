package handlers

import (
	"net/http"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// exhaustBudget reserves all of a budget, including its overflow, until release is called.
func (g testServer) exhaustBudget(b *memory.Budget) (release func()) {
	limits := g.server.config.Limits
	most, overflow := b.NewReservation(), b.NewReservation()
	equal(g.T, most.GrowTo(g.Context(), int(limits.InFlightBytes-limits.RequestBytes)) == nil && overflow.GrowTo(g.Context(), 1) == nil, true)
	return func() {
		most.Release()
		overflow.Release()
	}
}

func TestFullReplyBudgetRefusesLargeBatchesButServesSmallOnes(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	g.put(topic, 0, "1")
	g.put(topic, 0, "2 "+strings.Repeat(quoted(1<<20)+" ", 5))
	g.put(topic, 0, "3")
	records := topic + "/partitions/0/records?limit=1&offset="

	release := g.exhaustBudget(g.server.env.ReplyBudget)
	g.get(records + "1").fails(apierr.Overloaded)
	equal(t, g.values(records+"7"), "3")
	release()
	equal(t, g.values(records+"1"), "2")
}

func TestFullRequestBudgetFailsAProduceInsteadOfSkippingRecords(t *testing.T) {
	g := newTestServer(t, Config{Limits: Limits{RequestBytes: 1 << 20, InFlightBytes: 2 << 20}})
	topic := g.topic()
	path, body := topic+"/values?on_invalid=skip&key="+strings.Repeat("k", 1000), strings.Repeat("1\n", 2000)
	overflow := g.server.env.RequestBudget.NewReservation()
	equal(t, overflow.GrowTo(t.Context(), 2<<20) == nil, true)
	g.post(path, body).fails(apierr.Overloaded)
	equal(t, g.values(topic+"/records"), "")
	overflow.Release()
	equal(t, g.post(path, body).is(http.StatusOK).body[:14], `{"count":2000,`)
}

func TestAnEventStreamOverTheRequestLimitIsToldToRetry(t *testing.T) {
	g := newTestServer(t, Config{Limits: Limits{Requests: 1}})
	events := testServerOn(t, sharedBroker, Config{}).topic() + "/records?format=sse"
	g.open(http.MethodGet, events, "") //nolint:bodyclose // open closes it when the test ends
	equal(t, g.get(events).is(http.StatusOK).body, "retry: 1000\n: overloaded\n\n")
	g.get("/v1/topics").fails(apierr.Overloaded, "1 requests")
	g.get("/healthz").is(http.StatusOK)
}
