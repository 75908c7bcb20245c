package handlers

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/output"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestFetchHonoursOffsetAndLimit(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	g.put(topic, 0, "0 1 2 3 4 5 6 7 8 9")
	for _, c := range []struct {
		query, values string
		next          int64
	}{
		{"offset=1&limit=1", "1", 2},
		{"offset=1&limit=1", "1", 2},
		{"limit=2", "0 1", 2},
		{"offset=-2", "8 9", 10},
		{"offset=-50&limit=1", "0", 1},
		{"offset=latest", "", 10},
		{"offset=10&wait=10ms", "", 10},
		{"max_bytes=160", "0 1", 2},
	} {
		page := as[openapi.PartitionRecords](g.get(topic + "/partitions/0/records?" + c.query))
		equal(t, []any{valuesOf(page.Records), page.NextOffset, page.StartOffset, page.EndOffset}, []any{c.values, c.next, 0, 10})
	}
	for _, path := range []string{"/partitions/0/records?offset=11", "/partitions/0/records?offset=11&format=ndjson", "/records?offsets=0:11&wait=60s"} {
		failure := g.get(topic + path).fails(apierr.OffsetOutOfRange)
		equal(t, []any{failure.StartOffset, failure.EndOffset}, []any{0, 10})
	}
	equal(t, string(as[openapi.Record](g.get(topic+"/partitions/0/records/9")).Value), "9")
	g.get(topic+"/partitions/0/records/10").fails(apierr.RecordNotFound, "10")
	g.get(topic+"/partitions/0/records/99").fails(apierr.RecordNotFound, "99")
}

func TestFirstRecordIsReturnedWhateverItsSize(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	g.put(topic, 0, quoted(5000)+" 2")
	equal(t, g.values(topic+"/partitions/0/records?max_bytes=10"), quoted(5000))
}

func TestDefaultLimitsBoundAFetchButNotAStream(t *testing.T) {
	g := newTestServer(t, Config{})
	many, large := g.topic(), g.topic()
	g.put(many, 0, strings.Repeat("1 ", 700))
	g.put(large, 0, strings.Repeat(quoted(300_000)+" ", 9))
	equal(t, len(g.records(many+"/records")), 500)
	equal(t, len(g.records(large+"/records")), 3)
	equal(t, len(g.records(large+"/records?max_bytes=67108864")), 9)
	equal(t, strings.Count(g.get(many+"/records?format=ndjson").body, "\n"), 700)
	equal(t, strings.Count(g.get(large+"/records", "Accept: "+endpoint.TypeNDJSON).body, "\n"), 9)
	equal(t, strings.Count(g.get(many+"/records?format=ndjson&limit=600").body, "\n"), 600)
}

func TestSinceAndUntilSelectByTimestamp(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	for partition := range 2 {
		for _, batch := range []string{`{"t":1000} {"t":3000}`, `{"t":9000}`, `{"t":2000} {"t":4000}`} {
			g.post(fmt.Sprintf("%s/values?timestamp_field=t&partition=%d", topic, partition), batch).is(http.StatusOK)
		}
	}
	page := as[openapi.PartitionRecords](g.get(topic + "/partitions/0/records?since=1970-01-01T01:00:02+01:00&until=4000"))
	equal(t, []any{valuesOf(page.Records), page.NextOffset}, []any{`{"t":3000} {"t":2000}`, 5})
	equal(t, as[openapi.PartitionRecords](g.get(topic+"/partitions/0/records?since=10000")).NextOffset, 5)

	first := as[openapi.TopicRecords](g.get(topic + "/records?since=9000&limit=1"))
	// The cursor carries the since parameter.
	equal(t, g.values(topic+"/records?cursor="+first.NextCursor), `{"t":9000}`)
}

func TestWaitingFetchAnswersWhenARecordArrives(t *testing.T) {
	g := newTestServer(t, Config{})
	for _, route := range []string{"/partitions/1/records?wait=60s", "/records?wait=60s"} {
		topic := g.topic(`"partitions":2`)
		a := g.whileWaiting(topic+route, func() { g.put(topic, 1, "7") })
		equal(t, valuesOf(as[openapi.TopicRecords](a).Records), "7")
	}
	topic := g.topic()
	a := g.whileWaiting(topic+"/records?wait=60s&format=ndjson", func() { g.put(topic, 0, "7") })
	equal(t, string(as[openapi.Record](a).Value), "7")
}

func TestWaitingFetchSeesChangesToItsTopic(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	grown := g.whileWaiting(topic+"/records?wait=60s", func() {
		g.call(http.MethodPatch, topic, `{"partitions":2}`).is(http.StatusOK)
		g.put(topic, 1, "7")
	})
	equal(t, valuesOf(as[openapi.TopicRecords](grown).Records), "7")
	g.whileWaiting(topic+"/partitions/0/records?wait=60s", func() {
		g.call(http.MethodDelete, topic, "").is(http.StatusNoContent)
	}).fails(apierr.TopicNotFound)
}

func TestCursorReadsEveryRecordOnceAndFairly(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":3`)
	g.put(topic, 0, "10 11 12 13")
	g.put(topic, 1, "20")
	g.put(topic, 2, "30 31")
	equal(t, g.values(topic+"/records?offset=-1"), "13 20 31")
	equal(t, g.values(topic+"/records?offsets=0:3,2:1"), "13 20 31")
	equal(t, g.values(topic+"/records?offsets=0:3&offset=latest"), "13")

	var cursor string
	next := func() string {
		page := as[openapi.TopicRecords](g.get(topic + "/records?limit=1&cursor=" + cursor))
		cursor = page.NextCursor
		return valuesOf(page.Records)
	}
	for _, want := range []string{"10", "20", "30", "11", "31", "12", "13", ""} {
		equal(t, next(), want)
	}
	g.call(http.MethodPatch, topic, `{"partitions":4}`).is(http.StatusOK)
	g.put(topic, 3, "40")
	equal(t, next(), "40")
	g.recreateTopic(topic)
	g.get(topic + "/records?cursor=" + cursor).fails(apierr.TopicReplaced)
}

func TestReadersLearnWhatRetentionRemoved(t *testing.T) {
	g := newTestServer(t, Config{})
	topic, cursor, start := g.expiredTopic()

	page := as[openapi.PartitionRecords](g.get(topic + "/partitions/0/records?offset=earliest"))
	equal(t, []int64{page.StartOffset, page.Records[0].Offset}, []int64{start, start})
	for _, path := range []string{"/partitions/0/records?offset=0", "/records?offsets=0:0", "/records?format=ndjson&cursor=" + cursor} {
		equal(t, *g.get(topic + path).fails(apierr.OffsetOutOfRange).StartOffset, start)
	}
	g.get(topic + "/partitions/0/records/0").fails(apierr.RecordNotFound)

	passed := as[openapi.TopicRecords](g.get(topic + "/records?cursor=" + cursor))
	equal(t, []any{valuesOf(passed.Records), passed.Skipped}, []any{`"kept"`, []openapi.SkippedRange{{To: start}}})
	events := g.get(topic+"/records?format=sse&limit=1", "Last-Event-ID: "+cursor).body
	if !strings.Contains(events, `"kept"`) || !strings.Contains(events, "event: skipped\n"+`data: {"partition":0,"from":0,"to":4}`+"\n\n") {
		t.Error(events)
	}
}

func TestRecordStampedInTheFarFutureStillExpires(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"retention":"1ms"`)
	g.post(topic+"/records", envelope(`{"value":1,"timestamp":"2100-01-01T00:00:00Z"}`)).is(http.StatusOK)
	g.eventually("it has expired", func() bool { return g.values(topic+"/records") == "" })
	equal(t, as[openapi.ProduceReply](g.post(topic+"/values", "2")).Partitions[0].FirstOffset, 1)
}

func TestDamageIsReportedAndTheRestIsServed(t *testing.T) {
	t.Parallel()
	config := cluster.Config{DataDir: t.TempDir()}
	g, stop := testServerWithOwnBroker(t, config)
	topic := g.namedTopic("t", `"partitions":2`)
	for _, value := range []string{`"before"`, `"damaged"`, `"after"`} {
		g.put(topic, 0, value)
	}
	g.put(topic, 1, `"other"`)
	stop()
	path := filepath.Join(config.DataDir, "t-0", "00000000000000000000.log")
	data, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path, bytes.Replace(data, []byte("damaged"), []byte("dameged"), 1), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}

	g, _ = testServerWithOwnBroker(t, config)
	equal(t, g.values(topic+"/partitions/0/records"), `"before"`)
	failure := g.get(topic + "/partitions/0/records?offset=1").fails(apierr.CorruptRecord)
	equal(t, []any{failure.StartOffset, failure.EndOffset}, []any{1, 2})
	equal(t, g.values(topic+"/partitions/0/records?offset=2"), `"after"`)

	page := as[openapi.TopicRecords](g.get(topic + "/records"))
	equal(t, []any{valuesOf(page.Records), len(page.Errors), page.Errors[0].Code}, []any{`"before" "other"`, 1, apierr.CorruptRecord})
	g.get(topic + "/records?cursor=" + page.NextCursor).fails(apierr.CorruptRecord)

	export := g.stream(topic + "/partitions/0/records?format=ndjson")
	equal(t, export.nextValue(), `"before"`)
	export.requireEnd(io.ErrUnexpectedEOF)
}

func TestTopicDeletedUnderLoadGivesClearErrors(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":3`)
	var clients sync.WaitGroup
	for range 4 {
		for _, call := range []func() testReply{
			func() testReply { return g.post(topic+"/values", "1 2 3") },
			func() testReply { return g.get(topic + "/records?offset=-1") },
		} {
			clients.Go(func() {
				a := call()
				for a.status == http.StatusOK {
					a = call()
				}
				a.fails(apierr.TopicNotFound)
			})
		}
	}
	g.eventually("the load has begun", func() bool { return len(g.records(topic+"/records")) > 50 })
	g.call(http.MethodDelete, topic, "").is(http.StatusNoContent)
	clients.Wait()
}

func TestLargeRepliesHonourAcceptEncoding(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	g.put(topic, 0, "1 "+quoted(10_000)+" "+quoted(2*output.FlushBytes))
	equal(t, g.get(topic+"/records?limit=1", "Accept-Encoding: gzip").header.Get("Content-Encoding"), "")
	for _, query := range []string{"?limit=2", "?limit=3", "?format=ndjson"} {
		plain := g.get(topic+"/records"+query, "Accept-Encoding: identity").body
		for encoding, inflate := range map[string]func(io.Reader) (io.Reader, error){
			"gzip": func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
			"zstd": func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) },
		} {
			a := g.get(topic+"/records"+query, "Accept-Encoding: "+encoding)
			equal(t, a.header.Get("Content-Encoding"), encoding)
			r, err := inflate(strings.NewReader(a.body))
			if err != nil {
				t.Fatal(err)
			}
			if got, err := io.ReadAll(r); err != nil || string(got) != plain {
				t.Errorf("%s as %s: %d bytes and %v, want %d", query, encoding, len(got), err, len(plain))
			}
		}
	}
}
