package handlers

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestTimestampFieldReadsWhatShippersWrite(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	for at, want := range map[string]int64{
		`999999999`:                    999999999,
		`1798192800`:                   1798192800000,
		`1798192800.123456`:            1798192800123,
		`1798192800123`:                1798192800123,
		`"1798192800123456"`:           1798192800123,
		`1798192800123456789`:          1798192800123,
		`"25/Dec/2026:10:00:00 +0000"`: 1798192800000,
		`"2026-12-25 10:00:00Z"`:       1798192800000,
		`"2026-12-25 11:00:00+01"`:     1798192800000,
	} {
		g.run(at, func(g testServer) {
			g.post(topic+"/values?timestamp_field=at", `{"at":`+at+`}`).is(http.StatusOK)
			equal(g.T, g.records(topic + "/records?offset=-1")[0].Timestamp, want)
		})
	}
	g.post(topic+"/values?timestamp_field=at", `{"at":"2026-12-25 10:00:00"}`).fails(apierr.InvalidRequest, "no time zone")
}

func TestEpochSecondsAreRefusedWhereverATimeIsAskedFor(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	for _, c := range []struct{ method, path, body string }{
		{http.MethodGet, "/records?since=1798192800", ""},
		{http.MethodGet, "/partitions/0/records?until=1798192800.0", ""},
		{http.MethodPost, "/groups/g/poll", `{"start":1798192800}`},
		{http.MethodPut, "/groups/g/offsets", `{"to":"1798192800"}`},
		{http.MethodPut, "/queues/new", `{"start":1798192800}`},
		{http.MethodPut, "/queues/new/offsets", `{"to":1798192800}`},
		{http.MethodPost, "/values?deliver_at=1798192800", "1"},
		{http.MethodPost, "/records", envelope(`{"value":1,"deliver_at":1798192800}`)},
	} {
		g.run(c.path, func(g testServer) {
			g.call(c.method, topic+c.path, c.body).fails(apierr.InvalidRequest, "looks like epoch seconds", "1798192800000")
		})
	}

	// A record's own timestamp is stored as given, and a date finds it.
	g.post(topic+"/records", envelope(`{"value":1,"timestamp":1798192800}`)).is(http.StatusOK)
	equal(t, g.records(topic + "/records?until=" + url.QueryEscape("1970-02-01 00:00:00+00"))[0].Timestamp, 1798192800)
}

func TestDaysAreAcceptedWhereverADurationIs(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"retention":"7d"`, `"idempotency_window":"1d12h"`)
	settings := as[openapi.Topic](g.get(topic))
	equal(t, []string{settings.Retention, settings.IdempotencyWindow}, []string{"168h", "36h"})
	g.topic(`"compact":true`, `"compact_within":"2d"`, `"tombstone_retention":"2d"`)

	g.post(topic+"/values?delay=1d&timeout=0.0005d", "1").is(http.StatusOK)
	g.post(topic+"/records", envelope(`{"value":2,"delay":"1d"}`)).is(http.StatusOK)
	records := g.records(topic + "/records?wait=0d")
	equal(t, []int64{*records[0].DeliverAt - records[0].Timestamp, *records[1].DeliverAt - records[1].Timestamp}, []int64{86_400_000, 86_400_000})

	g.post(topic+"/groups/g/poll", `{"wait":"0d","session_timeout":"0.001d"}`).is(http.StatusOK)
	queue := decode[openapi.Queue](t, g.call(http.MethodPut, topic+"/queues/q", `{"lease":"0.25d","backoff_max":"0.5d"}`).is(http.StatusCreated).body)
	equal(t, []string{queue.Lease, queue.BackoffMax}, []string{"6h", "12h"})
}
