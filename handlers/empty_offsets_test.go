package handlers

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestReadsPassOverOffsetsWithoutARecord(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	records := topic + "/partitions/0/records"
	// Each round stores a record and forgets its source, which leaves the next offset empty.
	round := func(value int64) {
		g.post(records, envelope(sourced("a", value))).is(http.StatusOK)
		g.call(http.MethodDelete, topic+"/sources/a", "").is(http.StatusNoContent)
	}
	round(5)
	lines, events := g.stream(topic+"/records?format=ndjson&follow=true&offset=latest"), g.stream(topic+"/records?format=sse&offset=latest")
	round(4)
	round(3)
	equal(t, []string{lines.nextValue(), lines.nextValue(), events.nextValue(), events.nextValue()}, []string{"4", "3", "4", "3"})

	equal(t, g.values(records+"?offset=1&limit=1"), "4")
	equal(t, as[openapi.PartitionRecords](g.get(records+"?offset=5")).NextOffset, 6)
	g.get(records + "/1").fails(apierr.RecordNotFound)
	equal(t, string(as[openapi.Record](g.get(records+"/2")).Value), "4")

	cursor := as[openapi.TopicRecords](g.get(topic + "/records?limit=1")).NextCursor
	equal(t, g.values(topic+"/records?limit=1&cursor="+cursor), "4")
	export, err := io.ReadAll(g.stream(topic + "/records?format=ndjson").lines)
	equal(t, []any{strings.Count(string(export), "\n"), err == nil}, []any{3, true})
}
