package handlers

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestFormatTextKeepsEveryByteUnderAnyContentType(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"max_record_bytes":100`)
	for i, c := range []struct{ contentType, body string }{
		{"application/json", "\ufeff{ \"a\": \"\\u00e9é<\" }\r\n"},
		{"application/x-www-form-urlencoded", "a=1&b=%20+x"},
		{"text/xml; charset=utf-8", "<a>\r\x00\u2028\ufffd</a>\n\n"},
		{"", ""},
	} {
		g.post(topic+"/values?format=text", c.body, "Content-Type: "+c.contentType).is(http.StatusOK)
		stored := as[openapi.Record](g.get(fmt.Sprint(topic, "/partitions/0/records/", i)))
		equal(t, decode[string](t, string(stored.Value)), c.body)
	}
	g.post(topic+"/values?format=text", "caf\xe9").fails(apierr.InvalidRequest, "UTF-8", "format=binary")
	g.post(topic+"/values?format=text", "\xff\xfea\x00").fails(apierr.InvalidRequest, "UTF-8")
	g.post(topic+"/values?format=text", "\x1f\x8b\x08").fails(apierr.InvalidRequest, "Content-Encoding")
	g.post(topic+"/values?format=text", strings.Repeat("x", 101)).fails(apierr.RecordTooLarge, "103 bytes")
	g.post(topic+"/values?format=text", strings.Repeat("\n", 50)).fails(apierr.RecordTooLarge, "102 bytes")
	g.post(topic+"/values?format=text&key_field=a", "{}").fails(apierr.InvalidRequest, "format=json")
	g.post(topic+"/values", "a=1&b=2").fails(apierr.InvalidRequest, "looks like a form", "format=text")
	skipped := as[openapi.ProduceReply](g.post(topic+"/values?format=text&on_invalid=skip", "\xff")).Skipped
	equal(t, withoutMessages(t, skipped), []openapi.SkippedLine{{Line: 1, Code: apierr.InvalidRequest}})
	equal(t, len(g.records(topic+"/records")), 4)
}

func TestNamedHeadersAreCopiedIntoEachRecord(t *testing.T) {
	g := newTestServer(t, Config{})
	sent := []string{`X-Event: "é\`, "X-Twice: a", "x-twice: b", "X-Latin: caf\xe9", "X-Empty: ", "X-Other: 1", "Host: hooks.example"}
	want := map[string]string{"x-event": `"é\`, "x-twice": "a, b", "x-latin": "café", "x-empty": "", "host": "hooks.example"}
	for format, count := range map[string]int{"json": 2, "lines": 2, "text": 1, "binary": 1} {
		topic := g.topic()
		for range 2 { // The repeat shows that the headers encode to the same bytes each time.
			g.post(topic+"/values?headers=X-EVENT,+x-twice,X-Latin,X-Empty,X-Absent,Host,X-Event&format="+format, "1\n2", append(sent, "Idempotency-Key: k")...).is(http.StatusOK)
		}
		g.post(topic+"/values?headers=X-Absent", "3").is(http.StatusOK)
		records := g.records(topic + "/records")
		equal(t, len(records), count+1)
		equal(t, []any{records[0].Headers, records[count-1].Headers, records[count].Headers}, []any{want, want, nil})
	}
	g.post(g.topic(`"max_record_bytes":10`)+"/values?headers=X-Event", "1", sent...).fails(apierr.RecordTooLarge)
}

func TestBadWebhookOptionsStoreNothing(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	for options, cause := range map[string]string{
		"headers=X-Event,AUTHORIZATION":    "may not name authorization",
		"headers=+Cookie":                  "may not name cookie",
		"headers=Proxy-Authorization":      "may not name proxy-authorization",
		"headers=":                         "must name request headers",
		"headers=X-Event,":                 "must name request headers",
		"headers=X-Event:+push":            "must name request headers",
		"idempotency_header=Authorization": "may not name authorization",
		"idempotency_header=":              "must name request headers",
		"idempotency_header=X-Absent":      "lacks the header x-absent",
		"idempotency_header=X-Empty":       "one X-Empty of 1 to 256 bytes",
		"idempotency_header=X-Twice":       "one X-Twice of 1 to 256 bytes",
		"idempotency_header=X-Long":        "one X-Long of 1 to 256 bytes",
	} {
		g.post(topic+"/values?"+options, "1", "Idempotency-Key: k", "X-Empty: ", "X-Twice: a", "X-Twice: b", "X-Long: "+strings.Repeat("x", 257)).
			fails(apierr.InvalidRequest, cause)
	}
	equal(t, g.values(topic+"/records"), "")
}

func TestARepeatedDeliveryGetsTheFirstOffsetsWhateverItHolds(t *testing.T) {
	g := newTestServer(t, Config{})
	for _, options := range []string{"", "&key=k", "&key_field=id&timestamp_field=at", "&key_field=id&partition=5"} {
		topic := g.topic(`"partitions":12`, `"require":"!has(value.bad)"`)
		deliver := func(id, body string) testReply {
			return g.post(topic+"/values?detail=true&headers=X-Signature&idempotency_header=x-delivery"+options, body,
				"X-Delivery: "+id, "X-Signature: "+freshName(), "Idempotency-Key: "+freshName())
		}
		first := as[openapi.ProduceReply](deliver("d1", `{"id":"abc","at":1}`))
		// The keys "abc" and 21 belong in different partitions.
		for _, body := range []string{`{"id":"abc","at":2}`, `{"id":21}`, `{}`, `[{"id":21},{"id":21}]`, `{"bad":1}`, `not JSON`, ``} {
			repeat := as[openapi.ProduceReply](deliver("d1", body))
			repeat.MissingKeyField, repeat.MissingTimestampField = 0, 0 // These describe the body that was sent.
			equal(t, repeat, first)
		}
		deliver("d2", `{"bad":1}`).fails(apierr.RecordInvalid)
		equal(t, as[openapi.ProduceReply](deliver("d2", "")).Count, 0)
		equal(t, g.values(topic+"/records"), `{"id":"abc","at":1}`)

		// Another delivery with the same key is stored, and where its key belongs.
		second := as[openapi.ProduceReply](deliver("d2", `{"id":"abc"}`))
		equal(t, len(g.records(topic+"/records")), 2)
		if options != "" {
			equal(t, second.Records, []openapi.RecordPosition{{Partition: first.Records[0].Partition, Offset: 1}})
		}
	}
}

func TestARepeatedDeliveryCompletesAPartlyStoredOne(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":12`)
	// Sending only the first record has the same effect as a failure of the other one's partition.
	for _, body := range []string{`[{"id":21}]`, `[{"id":21},{"id":"abc"}]`, `[{"id":21},{"id":"abc"}]`} {
		g.post(topic+"/values?key_field=id&idempotency_header=X-Delivery", body, "X-Delivery: d").is(http.StatusOK)
	}
	equal(t, g.values(topic+"/records"), `{"id":21} {"id":"abc"}`)
}

func TestASenderWithAnOriginNeedsToBeAllowed(t *testing.T) {
	g := newTestServer(t, Config{CORSOrigins: []string{"events.example"}})
	topic := g.topic()
	g.post(topic+"/values?format=text", "a", "Origin: events.example").is(http.StatusOK)
	g.post(topic+"/values?format=text", "b", "Origin: other.example").fails(apierr.Forbidden, "--cors-origin")
}

func TestAKeyIsForgottenAfterTheTopicsIdempotencyWindow(t *testing.T) {
	g := newTestServer(t, Config{})
	short, usual := g.topic(`"idempotency_window":"1s"`), g.topic()
	offsetIn := func(topic string) int64 {
		return as[openapi.ProduceReply](g.post(topic+"/values", "1", "Idempotency-Key: k")).Partitions[0].FirstOffset
	}
	offsetIn(usual)
	g.eventually("the key is forgotten", func() bool { return offsetIn(short) > 0 })
	equal(t, offsetIn(usual), 0)
}

func TestRepeatsAreRecognisedThroughEveryBroker(t *testing.T) {
	c := startThreeBrokers(t)
	g := c.servers[0]
	topic := g.topic(`"partitions":12`, `"replicas":1`)
	deliver := func(g testServer, body string) testReply {
		return g.post(topic+"/values?key_field=id&idempotency_header=X-Delivery", body, "X-Delivery: d")
	}
	first := deliver(g, `[{"id":"abc"},{"id":"abc"}]`).is(http.StatusOK).body
	for i, g := range c.servers {
		equal(t, deliver(g, `{"id":21}`).body, first)
		reply := as[openapi.ProduceReply](g.post(topic+"/records?detail=true", envelope(sourced("21", int64(i)), sourced("21", int64(i+1)))))
		equal(t, reply.Records[0].Duplicate, i > 0)
		equal(t, reply.Records[1].Offset, int64(i+1))
		equal(t, as[openapi.SourceList](g.get(topic + "/sources")).Sources[0].Sequence, int64(i+1))
	}

	// A new delivery has to wait, because the stopped broker's partitions might know its id.
	c.stops[2]()
	for key := range 3 {
		g.post(topic+"/values?key_field=id&idempotency_header=X-Delivery&timeout=100ms", fmt.Sprintf(`{"id":%d}`, key), "X-Delivery: new").is(http.StatusServiceUnavailable)
	}
}
