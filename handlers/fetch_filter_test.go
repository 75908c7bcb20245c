package handlers

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func filtered(path, expression string) string {
	return path + "?filter=" + url.QueryEscape(expression)
}

// costlyFilter matches the value "found". On a record of 10 KB its computed cost is about a
// tenth of a request's limit, although it runs quickly.
var costlyFilter = fmt.Sprintf(`text.indexOf("%s") < 0 && value == "found"`, strings.Repeat("y", 1200))

func TestFilterPicksRecordsOnEveryRouteAndCountsFailures(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	g.put(topic, 0, `{"n":1} {"n":2.5} "text" {"n":90071992547409931} {"m":3} {"n":0}`)
	const expression, want = "value.n > 1", `{"n":2.5} {"n":90071992547409931}`

	page := as[openapi.PartitionRecords](g.get(filtered(topic+"/partitions/0/records", expression)))
	equal(t, []any{valuesOf(page.Records), page.NextOffset, page.FilterErrors}, []any{want, 6, 2})
	page = as[openapi.PartitionRecords](g.get(filtered(topic+"/partitions/0/records", expression) + "&max_bytes=100"))
	equal(t, []any{valuesOf(page.Records), page.NextOffset, page.FilterErrors}, []any{`{"n":2.5}`, 3, 1})
	whole := as[openapi.TopicRecords](g.get(filtered(topic+"/records", expression)))
	equal(t, []any{valuesOf(whole.Records), whole.FilterErrors}, []any{want, 2})
	equal(t, g.values(topic+"/records?cursor="+whole.NextCursor), "")
	equal(t, as[openapi.TopicRecords](g.get(topic+"/records")).FilterErrors, nil)

	for _, format := range []string{"ndjson", "sse"} {
		s := g.stream(filtered(topic+"/records", expression) + "&format=" + format)
		equal(t, s.nextValue()+" "+s.nextValue(), want)
		g.get(filtered(topic+"/records", "value.n >")+"&format="+format).fails(apierr.InvalidFilter, "column 10", "^")
	}
	g.get(filtered(topic+"/records", "")).fails(apierr.InvalidFilter, "empty")
}

func TestFilteredFetchBoundsItsWorkAndLosesNothing(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	for partition := range 2 {
		g.put(topic, partition, strings.Repeat(quoted(10_000)+" ", 30)+`"found"`)
	}
	page := as[openapi.PartitionRecords](g.get(filtered(topic+"/partitions/0/records", costlyFilter)))
	if len(page.Records) > 0 || page.NextOffset == 0 || page.NextOffset >= 30 || *page.FilterErrors > 0 {
		t.Errorf("one request got %+v", page)
	}

	var found []openapi.Record
	for cursor, previous := "", "none"; cursor != previous; {
		whole := as[openapi.TopicRecords](g.get(filtered(topic+"/records", costlyFilter) + "&cursor=" + cursor))
		found, cursor, previous = append(found, whole.Records...), whole.NextCursor, cursor
	}
	equal(t, valuesOf(found), `"found" "found"`)
	equal(t, g.values(filtered(topic+"/partitions/1/records", costlyFilter)+"&wait=60s"), `"found"`)
	equal(t, strings.Count(g.get(filtered(topic+"/records", costlyFilter)+"&format=ndjson").body, "\n"), 2)
}

func TestFilteredFetchWaitsForAMatch(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	g.put(topic, 0, "1")
	page := as[openapi.TopicRecords](g.whileWaiting(filtered(topic+"/records", "value == 3")+"&wait=60s", func() {
		g.put(topic, 1, "2")
		g.put(topic, 0, "3")
	}))
	equal(t, valuesOf(page.Records), "3")
	equal(t, as[openapi.PartitionRecords](g.get(filtered(topic+"/partitions/0/records", "false")+"&wait=10ms")).NextOffset, 2)
}

func TestFilteredEventStreamAdvancesItsIDWithoutAMatch(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	g.put(topic, 0, "1 2")
	s := g.stream(filtered(topic+"/records", "value == 0") + "&format=sse")
	equal(t, []string{s.block(), s.block()}, []string{"", ""})
	g.put(topic, 0, "3")
	equal(t, g.stream(topic+"/records?format=sse", "Last-Event-ID: "+s.lastID).nextValue(), "3")
}

func TestFilteredStreamEndsWithItsClientOrTheBroker(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	g.put(topic, 0, strings.Repeat("0 ", 100_000))
	// The filter reaches its cost limit on every record, so reading them all would take many
	// minutes.
	path := filtered(topic+"/records", strings.Repeat(`[1,2,3,4,5,6,7,8,9].all(n, `, 9)+"true"+strings.Repeat(")", 9)) + "&format=ndjson"
	_ = g.open(http.MethodGet, path, "").Body.Close()
	g.eventually("the handler has returned", func() bool { return g.serving.Load() == 0 })
	s := g.stream(path)
	g.server.Drain()
	s.requireEnd(io.ErrUnexpectedEOF)
}
