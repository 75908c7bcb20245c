package handlers

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestBadProduceNamesItsCauseAndWritesNothing(t *testing.T) {
	g := newTestServer(t, Config{Limits: Limits{RequestBytes: 10_000, RecordsPerRequest: 100, JSONDepth: 4}})
	topic := g.topic(`"partitions":2`, `"max_record_bytes":100`)
	const good, invalid = `{"value":1}`, apierr.InvalidRequest
	second := func(record string) string { return envelope(good, record) }
	for _, c := range []struct {
		route, header, body string
		code                apierr.Code
		cause               string // The error message must contain each of these phrases, which are separated by |.
	}{
		{"/records", "", `{"event":"x"}`, invalid, `"event"|{"records":[|/values`},
		{"/records", "", `[{"value":1}]`, invalid, `{"records":[|/values`},
		{"/records", "", `{"records":{}}`, invalid, "not an array"},
		{"/records", "", `{"records":[` + good + `],"extra":1}`, invalid, `"extra"`},
		{"/records", "", envelope(good) + "\n" + envelope(good), invalid, "line 2|more after"},
		{"/records", "", `{"records":[` + good, invalid, "ends in the middle"},
		{"/records", "", "{\"records\":[\n" + good + ",\n{\"value\":tru}]}", invalid, "records[1]|line 3|not valid JSON"},
		{"/records", "", second(`7`), invalid, "records[1]|not a JSON object"},
		{"/records", "", second(`{"key":"k"}`), invalid, "records[1]|needs value or value_base64"},
		{"/records", "", second(`{"value_base64":null}`), invalid, "needs value or value_base64"},
		{"/records", "", second(`{"value":1,"value_base64":"AA=="}`), invalid, "not both"},
		{"/records", "", second(`{"value":1,"key":"k","key_base64":"AA=="}`), invalid, "not both"},
		{"/records", "", second(`{"value":1,"value":2}`), invalid, `"value" is given twice`},
		{"/records", "", second(`{"value":1,"Key":"k"}`), invalid, `unknown field "Key"`},
		{"/records", "", second(`{"value_base64":"%%"}`), invalid, "value_base64|base64"},
		{"/records", "", second(`{"value":"` + "\xe9" + `"}`), invalid, "UTF-8"},
		{"/records", "", second(`{"value":1,"key":"\ud83d"}`), invalid, "key|UTF-8"},
		{"/records", "", second(`{"value":1,"key":true}`), invalid, "key must be a string or a number"},
		{"/records", "", second(`{"value":1,"headers":{"n":1}}`), invalid, `header "n" must be a string`},
		{"/records", "", second(`{"value":1,"headers":{"n":"a","n":"b"}}`), invalid, `headers|"n" is given twice`},
		{"/records", "", second(`{"value":1,"timestamp":"yesterday"}`), invalid, "timestamp|RFC 3339"},
		{"/records", "", second(`{"value":1,"partition":-1}`), invalid, "partition"},
		{"/records", "", second(`{"value":[[[[[1]]]]]}`), invalid, "limit of 4 levels"},
		{"/records", "", second(`{"value":1,"partition":2}`), apierr.PartitionNotFound, "records[1]|0 to 1"},
		{"/records", "", envelope(append(slices.Repeat([]string{good}, 99), `{"value":`+quoted(101)+`}`)...), apierr.RecordTooLarge, "records[99]|100"},
		{"/records", "", envelope(slices.Repeat([]string{good}, 101)...), apierr.RequestTooLarge, "100 records"},
		{"/records", "", envelope(good) + strings.Repeat(" ", 10_000), apierr.RequestTooLarge, "10000 bytes"},
		{"/records", asNDJSON, good + "\n\n{\"value\":\n", invalid, "line 3"},
		{"/records", asNDJSON, good + "\n{\"event\":1}", invalid, `line 2|"event"|/values`},
		{"/records", asBinary, envelope(good), apierr.UnsupportedMediaType, endpoint.TypeBinary + "|/values"},
		{"/records", "Content-Encoding: br", envelope(good), apierr.UnsupportedMediaType, `"br"|gzip`},
		{"/records", "Content-Encoding: gzip", envelope(good), invalid, "gzip"},
		{"/records", "Idempotency-Key: " + strings.Repeat("k", 257), envelope(good), invalid, "Idempotency-Key|256"},
		{"/records?timeout=10", "", envelope(good), invalid, `timeout|"30s"`},
		{"/records?timeout=61s", "", envelope(good), invalid, "timeout|60s"},
		{"/records?detail=yes", "", envelope(good), invalid, "detail"},
		{"/records?expected_offset=0", "", envelope(good), invalid, "expected_offset"},
		{"/partitions/0/records", "", second(`{"value":1,"partition":1}`), invalid, "route names partition 0"},
		{"/partitions/2/records", "", envelope(good), apierr.PartitionNotFound, "0 to 1"},
		{"/partitions/x/records", "", envelope(good), invalid, "partition"},
		{"/values", "", "1\nplain text", invalid, "line 2|format=lines|format=binary"},
		{"/values", "", "2024-01-02", invalid, "line 1|format=lines"},
		{"/values", "", "[\n1,\n2,\n]", invalid, "not valid JSON"},
		{"/values", asLines, "ok\ncaf\xe9", invalid, "line 2|UTF-8|format=binary"},
		{"/values", asLines, "one\rtwo\r", invalid, "CR but no LF"},
		{"/values", asBinary, quoted(101), apierr.RecordTooLarge, "101 bytes|100"},
		{"/values", "Content-Type: text/csv", "a,b", apierr.UnsupportedMediaType, "text/csv|format=lines"},
		{"/values?format=csv", "", "1", invalid, "json, lines, text, binary"},
		{"/values?key_field=id", asLines, "a", invalid, "key_field|format=json"},
		{"/values?key_field=id", "", "{\"id\":1}\n{\"id\":{}}", invalid, "line 2|id must be"},
		{"/values?timestamp_field=at", "", `{"at":"noon"}`, invalid, "at must be|epoch number"},
		{"/values?key=%FF", "", "1", invalid, "key|UTF-8"},
		{"/values?key=a&key=b", "", "1", invalid, "key is given 2 times"},
		{"/values?key=%", "", "1", invalid, "query string"},
		{"/values?partition=2", "", "1", apierr.PartitionNotFound, "0 to 1"},
		{"/values?expected_offset=0", "", "1", invalid, "needs partition"},
	} {
		g.run(c.cause, func(g testServer) {
			headers := slices.DeleteFunc([]string{c.header}, func(h string) bool { return h == "" })
			g.post(topic+c.route, c.body, headers...).fails(c.code, strings.Split(c.cause, "|")...)
			equal(g.T, g.values(topic+"/records"), "")
		})
	}
}

func TestBadFetchNamesItsCause(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	cursor := as[openapi.TopicRecords](g.get(topic + "/records")).NextCursor
	for path, cause := range map[string]string{
		"/records?limit=0":                     "limit",
		"/records?limit=100001":                "100000",
		"/records?max_bytes=67108865":          "67108864",
		"/records?wait=30":                     `"30s"`,
		"/records?wait=2m":                     "60s",
		"/records?since=yesterday":             "RFC 3339",
		"/records?since=2&until=1":             "later than until",
		"/records?follow=true":                 "format=ndjson",
		"/records?format=xml":                  "json, ndjson, sse",
		"/records?offset=5":                    "offsets=0:5",
		"/records?offsets=0:1,0:2":             "each partition once",
		"/records?offsets=0":                   "0:41,2:9",
		"/records?cursor=" + cursor[1:]:        "cursor",
		"/records?offset=-1&cursor=" + cursor:  "leave out offset",
		"/partitions/0/records?offset=first":   "earliest",
		"/partitions/0/records?offset=--1":     "earliest",
		"/partitions/0/records/latest":         "offset in the path",
		"/partitions/-1/records?format=ndjson": "partition in the path",
	} {
		g.run(cause, func(g testServer) { g.get(topic+path).fails(apierr.InvalidRequest, cause) })
	}
	g.get(topic+"/records?offsets=2:0").fails(apierr.PartitionNotFound, "0 to 1")
	g.get(topic+"/partitions/2/records").fails(apierr.PartitionNotFound, "0 to 1")
	g.get(g.topic()+"/records?cursor="+cursor).fails(apierr.InvalidRequest, "not from topic")
}

func compress(t *testing.T, encoding string, data []byte) string {
	t.Helper()
	var buf bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&buf)
	if encoding == "zstd" {
		w, _ = zstd.NewWriter(&buf)
	}
	if _, err := w.Write(data); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return buf.String()
}

func TestCompressedBodyIsTakenUnlessItInflatesPastTheLimit(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	for _, encoding := range []string{"gzip", "zstd"} {
		header := "Content-Encoding: " + encoding
		g.post(topic+"/values", compress(t, encoding, []byte(`"`+encoding+`"`)), header).is(http.StatusOK)
		tenGigabytes := strings.Repeat(compress(t, encoding, make([]byte, 10_000_000)), 1000)
		if len(tenGigabytes) > 16<<20 {
			t.Fatal("the body is over the limit even as sent")
		}
		g.post(topic+"/values", tenGigabytes, header).fails(apierr.RequestTooLarge, "16777216")
	}
	equal(t, g.values(topic+"/records"), `"gzip" "zstd"`)
}

func TestFullBudgetRefusesRequestsUntilMemoryIsReleased(t *testing.T) {
	g := newTestServer(t, Config{Limits: Limits{InFlightBytes: 64 << 10}})
	topic := g.topic()
	var senders []net.Conn
	for range 2 {
		conn, err := net.Dial("tcp", g.web.Listener.Addr().String()) // A proxy would keep the unfinished body to itself.
		if err == nil {
			_, err = fmt.Fprintf(conn, "POST %s/values HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n1 ", topic)
		}
		if err != nil {
			t.Fatal(err)
		}
		senders = append(senders, conn)
	}
	var last testReply
	g.eventually("the budget is full", func() bool {
		last = g.post(topic+"/values", "[]")
		return last.status != http.StatusOK
	})
	last.fails(apierr.Overloaded, "65536")
	g.get(topic + "/records").is(http.StatusOK)
	for _, conn := range senders {
		_ = conn.Close()
	}
	g.eventually("there is room", func() bool { return g.post(topic+"/values", "2").status == http.StatusOK })
	equal(t, g.values(topic+"/records"), "2")
}

func FuzzDocument(f *testing.F) {
	f.Add([]byte(`{"name":"orders","partitions":3,"retention":"1h","segment_bytes":null}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var got openapi.NewTopic
		err := endpoint.ParseDocument(data, &got)
		if err == nil && got.Retention != nil {
			_, err = endpoint.RetentionField(*got.Retention)
		}
		if err != nil && !apierr.Is(err, apierr.InvalidRequest) {
			t.Fatal(err)
		}
		if err == nil && data[0] == '{' {
			equal(t, got, decode[openapi.NewTopic](t, string(data)))
		}
	})
}

func FuzzQuery(f *testing.F) {
	f.Add("offsets=0:0,1:1&limit=2&since=2026-01-02T15:04:05+01:00&max_bytes=9")
	f.Add("offset=-1&format=ndjson&until=5")
	f.Add("key=k&key_field=a.b&timestamp_field=t&partition=1&expected_offset=9&on_invalid=skip&detail=true&split=false")
	name := freshName()
	if _, err := sharedBroker.CreateTopic(f.Context(), name, cluster.TopicSettings{Partitions: new(2)}); err != nil {
		f.Fatal(err)
	}
	server := New(sharedBroker, Config{})
	server.Drain() // After Drain, a fuzzed wait parameter cannot make the test wait.
	f.Fuzz(func(t *testing.T, query string) {
		for route, method := range map[string]string{"/records": http.MethodGet, "/partitions/1/records": http.MethodGet, "/partitions": http.MethodGet, "/values": http.MethodPost} {
			r, w := httptest.NewRequest(method, "/", nil), httptest.NewRecorder()
			r.URL = &url.URL{Path: "/v1/topics/" + name + route, RawQuery: query}
			if server.ServeHTTP(w, r); w.Code == http.StatusInternalServerError {
				t.Fatal(w.Body)
			}
			if w.Code != http.StatusOK {
				checkSchema(t, "ErrorReply", w.Body.String())
			}
		}
	})
}
