package handlers

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// compactNow compacts a topic, and waits until all of its records are compacted.
func (g testServer) compactNow(topic string) {
	g.Helper()
	g.post(topic+"/compact", "").is(http.StatusAccepted)
	g.eventually("the topic is compacted", func() bool {
		return !slices.ContainsFunc(as[openapi.PartitionList](g.get(topic+"/partitions")).Partitions,
			func(p openapi.Partition) bool { return *p.CompactedOffset < *p.EndOffset })
	})
}

func TestCompactionSettingsHaveDefaultsAndLimits(t *testing.T) {
	g := newTestServer(t, Config{})
	table, plain := g.topic(compacted), g.topic()
	read := g.get(table)
	topic := as[openapi.Topic](read)
	equal(t, []any{topic.Compact, topic.Retention, topic.CompactWithin, topic.TombstoneRetention, topic.Compression}, []any{true, "forever", "24h", "24h", "none"})
	g.call(http.MethodPatch, table, read.body).is(http.StatusOK)
	g.call(http.MethodPatch, plain, g.get(plain).body).is(http.StatusOK)
	topic = as[openapi.Topic](g.call(http.MethodPatch, table, `{"compact_within":"1s","tombstone_retention":"90m","compression":"zstd"}`))
	equal(t, []string{topic.CompactWithin, topic.TombstoneRetention, topic.Compression}, []string{"1s", "1h30m", "zstd"})

	g.call(http.MethodPatch, table, `{"partitions":2}`).fails(apierr.Conflict, "compacted")
	g.call(http.MethodPatch, table, `{"compact":false}`).fails(apierr.Conflict, "fixed")
	g.call(http.MethodPatch, plain, `{"compact":true}`).fails(apierr.Conflict, "fixed")
	for _, change := range []string{`"compact_within":"999ms"`, `"compact_within":60`, `"tombstone_retention":"soon"`, `"compression":"gzip"`} {
		g.call(http.MethodPatch, table, "{"+change+"}").fails(apierr.InvalidRequest, strings.Split(change, `"`)[1])
	}
	g.call(http.MethodPatch, plain, `{"compact_within":"1h"}`).fails(apierr.InvalidRequest, "compact_within")
	g.post(plain+"/compact", "").fails(apierr.Conflict)
	equal(t, as[openapi.Partition](g.get(plain+"/partitions/0")).CompactedOffset, nil)
}

func TestACompactedTopicTakesOnlyRecordsInTheirKeysPartition(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(compacted, `"partitions":2`)
	own := as[openapi.ProduceReply](g.post(topic+"/values?key=k", "1")).Partitions[0].Partition
	g.post(topic+"/records", envelope(fmt.Sprintf(`{"key":"k","value":2,"partition":%d}`, own))).is(http.StatusOK)

	g.post(topic+"/records", envelope(`{"key":"k","value":0}`, `{"value":0}`)).fails(apierr.InvalidRequest, "records[1]", "needs a key")
	g.post(topic+"/values?format=binary", "0").fails(apierr.InvalidRequest, "needs a key")
	g.post(topic+"/records", envelope(fmt.Sprintf(`{"key":"k","value":0,"partition":%d}`, 1-own))).fails(apierr.InvalidRequest, "must go to partition")
	g.post(fmt.Sprintf("%s/partitions/%d/records", topic, 1-own), envelope(`{"key":"k","value":0}`)).fails(apierr.InvalidRequest, "must go to partition")
	g.post(fmt.Sprintf("%s/values?key=k&partition=%d", topic, 1-own), "0").fails(apierr.InvalidRequest, "must go to partition")
	equal(t, len(as[openapi.ProduceReply](g.post(topic+"/values?key_field=id&on_invalid=skip", `{"id":"k"} {}`)).Skipped), 1)
	equal(t, g.values(topic+"/records"), `1 2 {"id":"k"}`)
}

func TestATombstoneIsMarkedInEveryReply(t *testing.T) {
	g := newTestServer(t, Config{})
	for _, topic := range []string{g.topic(compacted), g.topic()} {
		for record, cause := range map[string]string{
			`{"deleted":true}`: "needs key", `{"key":"k","deleted":1}`: "true or false", `{"key":"k","deleted":false}`: "needs value",
			`{"key":"k","deleted":true,"value":0}`: "no value", `{"key":"k","deleted":true,"value_base64":""}`: "no value",
		} {
			g.post(topic+"/records", envelope(record)).fails(apierr.InvalidRequest, cause)
		}
		g.post(topic+"/records", envelope(`{"key":"a","deleted":true}`, `{"key":"b","value":null,"deleted":false}`)).is(http.StatusOK)
		const tombstone, null = `"key":"a","deleted":true,"value":null}`, `"key":"b","value":null}`
		events := g.stream(topic + "/records?format=sse")
		for _, text := range []string{
			g.get(topic + "/records").body, g.get(topic + "/records?format=ndjson").body, g.post(topic+"/poll", "").body,
			events.block() + events.block() + events.block(),
		} {
			if !strings.Contains(text, tombstone) || !strings.Contains(text, null) {
				t.Errorf("want a tombstone and a null in %s", text)
			}
		}
		for filter, want := range map[string]int{"deleted": 1, "!deleted": 1, "value == null": 2} {
			equal(t, len(g.records(topic+"/records?filter="+url.QueryEscape(filter))), want)
		}
	}
}

func TestReadsAndExportsWorkAcrossGaps(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(compacted)
	g.post(topic+"/records", envelope(`{"key":"kept","value":"first"}`, `{"key":"gone","value":0}`)).is(http.StatusOK)
	g.post(topic+"/values?key=busy", strings.Repeat("1 ", 999)+"2").is(http.StatusOK)
	g.post(topic+"/records", envelope(`{"key":"gone","deleted":true}`, `{"key_base64":"/w==","value_base64":"AA=="}`)).is(http.StatusOK)
	g.compactNow(topic)

	equal(t, as[openapi.Partition](g.get(topic+"/partitions/0")).SavedBytes > 0, true)
	g.get(topic + "/partitions/0/records/1").fails(apierr.RecordNotFound)
	page := as[openapi.PartitionRecords](g.get(topic + "/partitions/0/records?offset=1&limit=1"))
	equal(t, []int64{page.Records[0].Offset, page.NextOffset}, []int64{1001, 1002})

	export, complete := strings.CutSuffix(g.readAll(topic+"/records?format=ndjson", "Millrace-End-Marker: true"), `{"end":true}`+"\n")
	equal(t, []any{complete, strings.Count(export, "\n")}, []any{true, 4})
	other := g.topic(compacted, `"partitions":7`)
	g.putKey(other+"/keys/gone", "1")
	g.post(other+"/records", export, asNDJSON).is(http.StatusOK)
	equal(t, []string{g.valueOfKey(other + "/keys/kept"), g.valueOfKey(other + "/keys/busy")}, []string{`"first"`, "2"})
	equal(t, as[openapi.Record](g.get(other+"/keys/%FF")).ValueBase64, []byte{0})
	g.get(other + "/keys/gone").fails(apierr.KeyNotFound)
}

// readAll returns the body of a reply without checking it against the OpenAPI description.
func (g testServer) readAll(path string, headers ...string) string {
	var body strings.Builder
	if _, err := g.stream(path, headers...).lines.WriteTo(&body); err != nil {
		g.Fatal(err)
	}
	return body.String()
}

func TestReadersAreToldOfMissedDeletes(t *testing.T) {
	if testing.Short() {
		t.Skip("skipped with -short, because it waits for a tombstone to expire")
	}
	g := newTestServer(t, Config{})
	topic := g.topic(compacted, `"tombstone_retention":"1s"`)
	g.putKey(topic+"/keys/k", "1")
	cursor := "/records?cursor=" + as[openapi.TopicRecords](g.get(topic+"/records")).NextCursor
	ack := as[openapi.PollReply](g.post(topic+"/poll", "")).Ack
	ack = as[openapi.PollReply](g.post(topic+"/poll", fmt.Sprintf(`{"ack":%q}`, ack))).Ack
	g.call(http.MethodDelete, topic+"/keys/k", "").is(http.StatusNoContent)
	g.eventually("the tombstone is gone", func() bool {
		g.compactNow(topic)
		return len(g.records(topic+"/records")) == 0
	})

	page := as[openapi.TopicRecords](g.get(topic + cursor + "&wait=60s"))
	equal(t, page.MissedDeletes, []int{0})
	equal(t, as[openapi.TopicRecords](g.get(topic+"/records?cursor="+page.NextCursor)).MissedDeletes, nil)
	equal(t, as[openapi.PollReply](g.post(topic+"/poll", fmt.Sprintf(`{"ack":%q}`, ack))).MissedDeletes, []int{0})
	g.get(topic+cursor+"&format=ndjson").fails(apierr.Conflict, "tombstone")
	events := g.stream(topic + cursor + "&format=sse")
	events.block()
	equal(t, []string{events.line(), events.line()}, []string{"event: missed_deletes", `data: {"partition":0}`})

	// A new reader has missed nothing, and its export of a log without records is complete.
	equal(t, as[openapi.TopicRecords](g.get(topic+"/records")).MissedDeletes, nil)
	equal(t, g.readAll(topic+"/records?format=ndjson", "Millrace-End-Marker: true"), `{"end":true}`+"\n")
}
