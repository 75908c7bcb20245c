package handlers

import (
	"net/http"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestEveryProduceRouteTakesADelayAndARepeatIsTheSameRequest(t *testing.T) {
	g := newTestServer(t, Config{})
	const key, delayMS = "Idempotency-Key: job-1", 90_000
	for _, c := range []struct{ route, body, contentType string }{
		{"/records", envelope(`{"value":1,"delay":"90s"}`), "Content-Type: application/json"},
		{"/records?deliver_at=5", `{"value":1,"delay":"90s"}`, asNDJSON},
		{"/records?delay=90s", `{"value":1}`, asNDJSON},
		{"/partitions/0/records?delay=90s", `{"value":1}`, asNDJSON},
		{"/values?delay=90s", `1`, asNDJSON},
		{"/values?delay=90s", `1`, asLines},
		{"/values?delay=90s", `1`, asBinary},
	} {
		topic := g.topic()
		for range 2 {
			g.post(topic+c.route, c.body, c.contentType, key).is(http.StatusOK)
		}
		records := g.records(topic + "/records")
		equal(t, len(records), 1)
		equal(t, records[0].DeliverAt, new(records[0].Timestamp+delayMS))
	}
	topic := g.topic()
	g.post(topic+"/values?delay=90s", "1", key).is(http.StatusOK)
	g.post(topic+"/values?delay=1m30s", "1", key).is(http.StatusOK)
	g.post(topic+"/values?delay=91s", "1", key).fails(apierr.IdempotencyMismatch)
}

func TestEveryWayOfReadingShowsADelayedRecordAtOnce(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	// The delay counts from the append, not from the record's own timestamp.
	g.post(topic+"/records", envelope(`{"value":1,"timestamp":5,"delay":"1h"}`, `{"value":2}`)).is(http.StatusOK)
	want := g.records(topic + "/records")
	equal(t, want[0].DeliverAt, new(want[1].Timestamp+3_600_000))
	equal(t, want[1].DeliverAt, nil)

	equal(t, as[openapi.Record](g.get(topic+"/partitions/0/records/0")), want[0])
	equal(t, as[openapi.PollReply](g.post(topic+"/groups/g/poll", "")).Records, want)
	equal(t, decode[openapi.Record](t, g.stream(topic+"/records?format=ndjson").line()), want[0])
}

func TestARefusedDeliveryTimeStoresNothing(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"retention":"2h"`)
	g.post(topic+"/records", envelope(`{"value":1}`, `{"value":2,"delay":"61m"}`)).fails(apierr.InvalidRequest, "records[1]", "raise the topic's retention to at least 2h2m")
	g.post(topic+"/records", envelope(`{"value":1,"delay":"1s","deliver_at":1}`)).fails(apierr.InvalidRequest, "not both")
	g.post(topic+"/values?delay=61m&on_invalid=skip", "1").fails(apierr.InvalidRequest, "retention")
	g.post(topic+"/values?delay=-1s", "1").fails(apierr.InvalidRequest, "negative")
	equal(t, g.values(topic+"/records"), "")
}
