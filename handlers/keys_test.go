package handlers

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const compacted = `"compact":true`

// putKey writes a key, and returns its new ETag.
func (g testServer) putKey(path, value string, headers ...string) string {
	g.Helper()
	return g.call(http.MethodPut, path, value, headers...).is(http.StatusOK).header.Get("ETag")
}

func (g testServer) valueOfKey(path string) string {
	g.Helper()
	return string(as[openapi.Record](g.get(path)).Value)
}

func TestAKeyIsWrittenReadAndDeleted(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(compacted, `"partitions":3`)
	key := topic + "/keys/u7"
	g.get(key).fails(apierr.KeyNotFound, `"u7"`)
	g.post(topic+"/records", envelope(`{"key":"u7","value":1,"headers":{"a":"b"}}`)).is(http.StatusOK)
	first := as[openapi.Record](g.get(key))
	equal(t, first.Headers, map[string]string{"a": "b"})

	written := g.call(http.MethodPut, key, "\ufeff [ 90071992547409931, 1.10 ]\r\n")
	equal(t, as[openapi.RecordPosition](written), openapi.RecordPosition{Partition: first.Partition, Offset: 1})
	equal(t, g.valueOfKey(key), `[90071992547409931,1.10]`)
	equal(t, g.get(key).header.Get("ETag"), written.header.Get("ETag"))

	g.putKey(key, "null")
	equal(t, g.valueOfKey(key), "null")
	for _, value := range []string{"\xef\xbb\xbf\x00\xff\n", ""} {
		g.putKey(key, value, "Content-Type: application/octet-stream")
		equal(t, as[openapi.Record](g.get(key)).ValueBase64, []byte(value))
	}
	for range 2 {
		g.call(http.MethodDelete, key, "").is(http.StatusNoContent)
		g.get(key).fails(apierr.KeyNotFound)
	}
}

func TestAKeyMayHoldAnyBytes(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(compacted, `"partitions":3`)
	keys := []string{"", "/", "a/b", "a//b/", "a%2Fb", "%", ".", "..", "../..", " ", "a b+c?d#e&f=g", "*", "é", "\x00", "\xff\xfe", strings.Repeat("\xff", 8192)}
	for i, key := range keys {
		path := topic + "/keys/" + url.PathEscape(key)
		if *throughNginx && key == "\x00" { // nginx refuses a zero byte in a path.
			path = topic + "/keys/?key=%00"
		}
		g.putKey(path, fmt.Sprint(i))
	}
	for i, key := range keys {
		record := as[openapi.Record](g.get(topic + "/keys/?key=" + url.QueryEscape(key)))
		if equal(t, string(record.Value), fmt.Sprint(i)); record.Key != nil {
			record.KeyBase64 = []byte(*record.Key)
		}
		equal(t, record.KeyBase64, []byte(key))
	}
	for path, want := range map[string]string{"a/b": "2", "a//b/": "3", "a%252Fb": "4", "%2E%2E": "7"} {
		equal(t, g.valueOfKey(topic+"/keys/"+path), want)
	}
	g.post(topic+"/records", envelope(`{"key_base64":"w6k=","value":"as bytes"}`)).is(http.StatusOK)
	equal(t, g.valueOfKey(topic+"/keys/é"), `"as bytes"`)

	g.get(topic+"/keys/"+strings.Repeat("k", 8193)).fails(apierr.InvalidRequest, "8193", "8192")
	g.get(topic+"/keys/a?key=b").fails(apierr.InvalidRequest, "not both")
	g.call(http.MethodDelete, topic+"/keys", "").fails(apierr.NotFound)
	equal(t, g.post(topic+"/keys/a", "1").is(http.StatusMethodNotAllowed).header.Get("Allow"), "GET, PUT, DELETE")
}

func TestConditionsFollowRFC9110(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(compacted)
	const ok, notModified, failed, malformed, missing = 200, 304, 412, 400, 404
	for i, c := range []struct {
		headers                string // NOW and OLD stand for the key's ETag and for its previous one.
		get, put, putIfDeleted int
	}{
		{"If-Match: NOW", ok, ok, failed},
		{"If-Match: OLD", failed, failed, failed},
		{"If-Match: *", ok, ok, failed},
		{`If-Match: "*"`, failed, failed, failed},
		{"If-Match: W/NOW", failed, failed, failed},
		{`If-Match: , "a,b",OLD , NOW,`, ok, ok, failed},
		{"If-Match: OLD\nIf-Match: NOW", ok, ok, failed},
		{"If-None-Match: NOW", notModified, failed, ok},
		{"If-None-Match: OLD", ok, ok, ok},
		{"If-None-Match: *", notModified, failed, ok},
		{`If-None-Match: "*"`, ok, ok, ok},
		{"If-None-Match: OLD, W/NOW", notModified, failed, ok},
		{"If-Match: OLD\nIf-None-Match: NOW", failed, failed, failed},
		{"If-Match: abc", malformed, malformed, malformed},
		{"If-Match: ", malformed, malformed, malformed},
		{"If-Match: OLD NOW", malformed, malformed, malformed},
		{"If-None-Match: *, NOW", malformed, malformed, malformed},
	} {
		g.run(c.headers, func(g testServer) {
			if strings.Count(c.headers, "If-Match:") > 1 {
				g.skipThroughNginx("a repeated If-Match header")
			}
			key := fmt.Sprintf("%s/keys/%d", topic, i)
			old, now := g.putKey(key, "1"), g.putKey(key, "1")
			headers := strings.Split(strings.NewReplacer("OLD", old, "NOW", now).Replace(c.headers), "\n")
			if read := g.get(key, headers...).is(c.get); c.get == notModified {
				equal(g.T, read.header.Get("ETag"), now)
			}
			g.call(http.MethodPut, key, "2", headers...).is(c.put)
			equal(g.T, g.valueOfKey(key) == "2", c.put == ok)
			g.call(http.MethodDelete, key, "").is(http.StatusNoContent)
			if c.get != malformed {
				g.get(key, headers...).is(missing)
			}
			g.call(http.MethodPut, key, "3", headers...).is(c.putIfDeleted)
		})
	}
	key := topic + "/keys/deleted"
	old, now := g.putKey(key, "1"), g.putKey(key, "2")
	failure := g.call(http.MethodDelete, key, "", "If-Match: "+old).fails(apierr.PreconditionFailed)
	equal(t, failure.Partitions, []openapi.PartitionOutcome{{Outcome: openapi.OutcomeRejected}})
	g.call(http.MethodDelete, key, "", "If-Match: "+now).is(http.StatusNoContent)
}

func TestARepeatedConditionalWriteGetsItsFirstReply(t *testing.T) {
	g := newTestServer(t, Config{})
	key := g.topic(compacted) + "/keys/lock"
	create := []string{"If-None-Match: *", "Idempotency-Key: one"}
	first := g.putKey(key, "1", create...)
	second := g.putKey(key, "2")
	equal(t, g.putKey(key, "1", create...), first)
	equal(t, g.valueOfKey(key), "2")
	g.call(http.MethodPut, key, "3", create...).fails(apierr.IdempotencyMismatch)
	for range 2 {
		g.call(http.MethodDelete, key, "", "If-Match: "+second, "Idempotency-Key: two").is(http.StatusNoContent)
	}
}

func TestAReadByKeyWaitsForAChange(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(compacted)
	key := topic + "/keys/k"
	g.get(key + "?wait=10ms").fails(apierr.KeyNotFound)
	etag := g.whileWaiting(key+"?wait=60s", func() { g.putKey(key, "1") }).is(http.StatusOK).header.Get("ETag")
	g.get(key+"?wait=10ms", "If-None-Match: "+etag).is(http.StatusNotModified)
	g.get(key+"?wait=1s", "If-Match: "+etag).fails(apierr.InvalidRequest, "If-Match")

	changed := g.whileWaiting(key+"?wait=60s", func() { g.putKey(topic+"/keys/other", "2"); g.putKey(key, "3") }, "If-None-Match: "+etag)
	equal(t, string(as[openapi.Record](changed).Value), "3")
	g.whileWaiting(key+"?wait=60s", func() { g.call(http.MethodDelete, key, "") }, "If-None-Match: *").fails(apierr.KeyNotFound)
	etag = g.putKey(key, "4")
	g.whileWaiting(key+"?wait=60s", g.server.Drain, "If-None-Match: "+etag).is(http.StatusNotModified)
}

func TestABadWriteToAKeyStoresNothing(t *testing.T) {
	g := newTestServer(t, Config{AutoCreateTopics: true})
	topic := g.topic(compacted, `"max_record_bytes":100`, `"require":"value.n > 0"`)
	key := topic + "/keys/k"
	for body, cause := range map[string]string{"": "empty", "pro": "not valid JSON", `{"n":1} {"n":2}`: "more after", `{"n":1`: "ends in the middle", "\"\xff\"": "UTF-8"} {
		g.call(http.MethodPut, key, body).fails(apierr.InvalidRequest, cause)
	}
	g.call(http.MethodPut, key, quoted(101)).fails(apierr.RecordTooLarge)
	g.call(http.MethodPut, key, `{"n":0}`).fails(apierr.RecordInvalid)
	g.call(http.MethodPut, key, `{"n":1}`, "Content-Type: image/png").fails(apierr.UnsupportedMediaType, "octet-stream")
	equal(t, len(g.records(topic+"/records")), 0)
	g.call(http.MethodDelete, key, "").is(http.StatusNoContent) // require does not apply to a tombstone

	plain := g.topic()
	for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodDelete} {
		g.call(method, plain+"/keys/k", "").fails(apierr.Conflict, "not compacted")
		g.call(method, "/v1/topics/"+freshName()+"/keys/k", "1").fails(apierr.TopicNotFound)
	}
}
