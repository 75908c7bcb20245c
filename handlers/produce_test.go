package handlers

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	asNDJSON = "Content-Type: " + endpoint.TypeNDJSON
	asLines  = "Content-Type: " + endpoint.TypeText
	asBinary = "Content-Type: " + endpoint.TypeBinary
)

func TestValuesComeBackWithTheSameCharacters(t *testing.T) {
	g := newTestServer(t, Config{})
	values := []string{
		`90071992547409931`, `250118340.10`, `1e400`, `-0.0`, `{"b":1,"a":2}`, `{"a":1,"a":2}`, `"\u00e9é\/<\ud83d"`,
		`null`, `""`, `"null"`, `"dGVzdA=="`,
	}
	records := endpoint.Map(values, func(v string) string { return `{"value":` + v + `}` })
	for route, body := range map[string]string{"/records": envelope(records...), "/values": strings.Join(values, "\n")} {
		topic := g.topic()
		g.post(topic+route, body).is(http.StatusOK)
		equal(t, g.values(topic+"/records"), strings.Join(values, " "))
	}
}

func TestOneFetchReturnsJSONAndBinaryRecords(t *testing.T) {
	g := newTestServer(t, Config{})
	topic, before := g.topic(), time.Now().UnixMilli()
	g.post(topic+"/records", envelope(
		`{"key":42,"value":{"a": 1},"headers":{"trace":"ab12"},"timestamp":1}`,
		`{"key_base64":"/w==","value_base64":"AP8=","timestamp":"1970-01-01T00:00:02Z"}`,
		`{"value":3,"headers":{},"timestamp":3}`,
		`{"key":"","value":4}`,
	)).is(http.StatusOK)
	equal(t, g.get(topic+"/partitions/0/records?limit=3").body, `{"records":[`+
		`{"partition":0,"offset":0,"timestamp":1,"key":"42","value":{"a":1},"headers":{"trace":"ab12"}},`+
		`{"partition":0,"offset":1,"timestamp":2000,"key_base64":"/w==","value_base64":"AP8="},`+
		`{"partition":0,"offset":2,"timestamp":3,"key":null,"value":3}],"next_offset":3,"start_offset":0,"end_offset":4,`+
		`"topic_id":"`+as[openapi.Topic](g.get(topic)).ID+`","generation":0}`+"\n")
	last := as[openapi.Record](g.get(topic + "/partitions/0/records/3"))
	equal(t, []any{last.Key, last.Timestamp >= before}, []any{"", true})
}

func TestKeysLandWhereKafkaPutsThem(t *testing.T) {
	g := newTestServer(t, Config{})
	keys := []string{`21`, `"foobar"`, `"abc"`, `"kafka"`, `"1234"`, `"234"`, `""`}
	records := endpoint.Map(keys, func(key string) string { return `{"value":1,"key":` + key + `}` })
	reply := as[openapi.ProduceReply](g.post(g.topic(`"partitions":12`)+"/records?detail=true", envelope(records...)))
	positions := endpoint.Map(reply.Records, func(p openapi.RecordPosition) string { return fmt.Sprint(p.Partition, ":", p.Offset) })
	equal(t, strings.Join(positions, " "), "0:0 6:0 3:0 4:0 0:1 2:0 9:0")
	equal(t, fmt.Sprint(reply.Count, reply.Partitions), "7 [{0 0 2} {2 0 1} {3 0 1} {4 0 1} {6 0 1} {9 0 1}]")
}

func TestKeylessRecordsStayTogetherAndRotate(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":3`)
	var partitions []int
	for range 3 {
		reply := as[openapi.ProduceReply](g.post(topic+"/values", "1 2 3"))
		equal(t, len(reply.Partitions), 1)
		partitions = append(partitions, reply.Partitions[0].Partition)
	}
	equal(t, slices.Sorted(slices.Values(partitions)), []int{0, 1, 2})
}

func TestProduceWithoutRecordsReportsACountOfZero(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	for _, a := range []testReply{
		g.post(topic+"/records", envelope()), g.post(topic+"/records", ""), g.post(topic+"/records", `{"records":null}`),
		g.post(topic+"/records", "\n", asNDJSON), g.post(topic+"/values", "[]"), g.post(topic+"/values", "\r\n", asLines),
	} {
		equal(t, a.body, `{"count":0,"partitions":[]}`+"\n")
	}
}

func TestFileEncodingAndLineEndingsDoNotChangeTheRecords(t *testing.T) {
	g := newTestServer(t, Config{})
	for _, c := range []struct{ route, header, first, second, want string }{
		{"/records", asNDJSON, `{"value":1}`, `{"value":"é"}`, `1 "é"`},
		{"/values", asNDJSON, `[1]`, `"é"`, `[1] "é"`},
		{"/values", asLines, `1`, `é`, `"1" "é"`},
	} {
		saved := "\ufeff" + c.first + "\r\n\r\n\n" + c.second
		var utf16 []byte
		for _, r := range saved {
			utf16 = append(utf16, byte(r), byte(r>>8))
		}
		for _, body := range []string{c.first + "\n" + c.second + "\n", saved, string(utf16)} {
			topic := g.topic()
			g.post(topic+c.route, body, c.header).is(http.StatusOK)
			equal(t, g.values(topic+"/records"), c.want)
		}
	}
}

func TestExportIsValidInput(t *testing.T) {
	g := newTestServer(t, Config{})
	source, twin, narrow := g.topic(`"partitions":2`), g.topic(`"partitions":2`), g.topic()
	g.post(source+"/records", envelope(`{"value":null,"partition":0}`, `{"key_base64":"AA==","value_base64":"","headers":{"a":"b"},"partition":1}`)).is(http.StatusOK)
	export := g.get(source + "/records?format=ndjson").body
	g.post(twin+"/records", export, asNDJSON).is(http.StatusOK)
	equal(t, g.get(twin+"/records?format=ndjson").body, export)
	equal(t, fmt.Sprint(as[openapi.ProduceReply](g.post(narrow+"/partitions/0/records", export, asNDJSON)).Partitions), "[{0 0 2}]")
}

func TestBareValuesFollowTheirFormatAndOptions(t *testing.T) {
	g := newTestServer(t, Config{})
	for _, c := range []struct{ query, header, body, want string }{
		{"", "Content-Type: application/x-www-form-urlencoded", `[1, {"a": 2}]`, `1 {"a":2}`},
		{"", "Content-Type: application/cloudevents+json", `{"a":1}`, `{"a":1}`},
		{"?split=false", "Content-Type: application/json", `[1,2]`, `[1,2]`},
		{"", "Content-Type: application/jsonl", `[1,2]`, `[1,2]`},
		{"?format=json", asLines, `1 2`, `1 2`},
		{"?format=lines", "Content-Type: text/csv", "a,\"b\"\n", `"a,\"b\""`},
	} {
		topic := g.topic()
		g.post(topic+"/values"+c.query, c.body, c.header).is(http.StatusOK)
		equal(t, g.values(topic+"/records"), c.want)
	}

	topic, bytes := g.topic(), "\xff\xfe\x00\r\n"
	g.post(topic+"/values?key=", bytes, asBinary).is(http.StatusOK)
	g.post(topic+"/values?key=other&key_field=user.id&timestamp_field=at", `{"user":{"id":7},"at":"1970-01-01T00:00:01Z"} {"at":5}`).is(http.StatusOK)
	r := g.records(topic + "/records")
	equal(t, []any{r[0].Key, r[0].ValueBase64, r[1].Key, r[1].Timestamp, r[2].Key, r[2].Timestamp}, []any{"", []byte(bytes), "7", 1000, "other", 5})
}

func TestSkippingStoresTheGoodLinesAndListsTheOthers(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"max_record_bytes":20`)
	reply := as[openapi.ProduceReply](g.post(topic+"/values?on_invalid=skip", "1\n{broken\n"+quoted(21)+"\n"+quoted(20), asNDJSON))
	equal(t, reply.Count, 2)
	equal(t, reply.Skipped, []openapi.SkippedLine{
		{Line: 2, Code: apierr.InvalidRequest, Message: "not valid JSON: invalid character 'b' at start of string (expecting '\"') (byte 2 of the line)"},
		{Line: 3, Code: apierr.RecordTooLarge, Message: "the record takes 21 bytes, over the topic's max_record_bytes of 20"},
	})
	equal(t, g.values(topic+"/records"), "1 "+quoted(20))
}

func TestExpectedOffsetGuardsAnAppend(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	route, body := topic+"/partitions/0/records?expected_offset=", envelope(`{"value":1}`)
	first := g.post(route+"0", body, "Idempotency-Key: a").is(http.StatusOK)
	failure := g.post(route+"0", body).fails(apierr.OffsetConflict)
	equal(t, failure.Partitions, []openapi.PartitionOutcome{{Outcome: openapi.OutcomeRejected}})
	equal(t, g.post(route+"0", body, "Idempotency-Key: a").body, first.body)
	g.post(topic+"/values?partition=0&expected_offset=1", "2").is(http.StatusOK)
	equal(t, g.values(topic+"/records"), "1 2")
}

func TestRetryAcrossARestartWritesNothingTwice(t *testing.T) {
	t.Parallel()
	config := cluster.Config{DataDir: t.TempDir()}
	g, stop := testServerWithOwnBroker(t, config)
	topic := g.topic(`"partitions":5`)
	send := func(g testServer) string {
		body := envelope(`{"key":"a","value":1}`, `{"key":"b","value":2}`, `{"value":3}`)
		return g.post(topic+"/records?detail=true", body, "Idempotency-Key: k").is(http.StatusOK).body
	}
	first := send(g)
	equal(t, send(g), first)
	page := as[openapi.TopicRecords](g.get(topic + "/records?limit=1"))
	stop()

	g, _ = testServerWithOwnBroker(t, config)
	equal(t, send(g), first)
	equal(t, len(g.records(topic+"/records")), 3)
	equal(t, len(g.records(topic+"/records?cursor="+page.NextCursor)), 2)
}

func TestFailedProduceReportsEachPartitionsOutcome(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	g.post(topic+"/records", envelope(`{"partition":1,"value":1}`), "Idempotency-Key: k").is(http.StatusOK)
	failure := g.post(topic+"/records", envelope(`{"partition":1,"value":2}`, `{"partition":0,"value":3}`), "Idempotency-Key: k").fails(apierr.IdempotencyMismatch)
	equal(t, failure.Partitions, []openapi.PartitionOutcome{
		{Partition: 0, Outcome: openapi.OutcomeWritten, FirstOffset: new(int64)},
		{Partition: 1, Outcome: openapi.OutcomeRejected},
	})
}

func TestFullDiskRefusesWritesButNotReadsOrDeletion(t *testing.T) {
	t.Parallel()
	config := cluster.Config{DataDir: t.TempDir()}
	g, stop := testServerWithOwnBroker(t, config)
	topic := g.topic()
	g.put(topic, 0, "1")
	stop()

	config.MinFreeBytes = math.MaxInt64
	g, _ = testServerWithOwnBroker(t, config)
	equal(t, g.values(topic+"/records"), "1")
	failure := g.post(topic+"/values?timeout=2s", "2").fails(apierr.StorageFull)
	equal(t, failure.Partitions, []openapi.PartitionOutcome{{Outcome: openapi.OutcomeRejected}})
	g.call(http.MethodDelete, topic, "").is(http.StatusNoContent)
}

func TestProduceCreatesATopicOnlyIfAskedAndOnlyForAGoodBody(t *testing.T) {
	g := newTestServer(t, Config{AutoCreateTopics: true})
	topic := "/v1/topics/" + freshName()
	testServerOn(t, sharedBroker, Config{}).post(topic+"/values", "1").fails(apierr.TopicNotFound, "POST /v1/topics")
	g.post(topic+"/values", "{").fails(apierr.InvalidRequest)
	g.post(topic+"/values?partition=1", "1").fails(apierr.PartitionNotFound)
	g.post(topic+"/records", envelope(`{"partition":1,"value":1}`)).fails(apierr.PartitionNotFound)
	g.post(topic+"/values", quoted(2<<20)).fails(apierr.RecordTooLarge)
	g.get(topic + "/records").fails(apierr.TopicNotFound)
	g.post("/v1/topics/_bad/values", "1").fails(apierr.InvalidRequest, "letter or digit")
	g.post(topic+"/values", "1").is(http.StatusOK)
	equal(t, g.values(topic+"/records"), "1")
}
