package handlers

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// sourced returns a record whose value is its sequence. fields are further JSON members.
func sourced(source string, sequence int64, fields ...string) string {
	return "{" + strings.Join(append(fields, fmt.Sprintf(`"value":%d,"source":%q,"sequence":%[1]d`, sequence, source)), ",") + "}"
}

func TestRecordsAtOrBelowTheirSourcesMarkAreDropped(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	equal(t, g.post(topic+"/records", envelope(sourced("a", 0))).body, `{"count":1,"partitions":[{"partition":0,"first_offset":0,"count":1}]}`+"\n")
	equal(t, g.post(topic+"/records", `{"value":"other","source":"a","sequence":0}`, asNDJSON).body, `{"count":0,"duplicates":1,"partitions":[]}`+"\n")

	// Sequences may have gaps, and may repeat within a request.
	body := envelope(sourced("a", 0), sourced("b", 0), `{"value":"plain"}`, sourced("a", 5), sourced("a", 5))
	want := openapi.ProduceReply{
		Count: 4, Duplicates: 1, Partitions: []openapi.AppendedRange{{FirstOffset: 1, Count: 4}},
		Records: []openapi.RecordPosition{{Offset: -1, Duplicate: true}, {Offset: 1}, {Offset: 2}, {Offset: 3}, {Offset: 4}},
	}
	for range 2 { // The idempotency key is looked up before the marks, so the repeat gets the same reply.
		equal(t, as[openapi.ProduceReply](g.post(topic+"/partitions/0/records?detail=true", body, "Idempotency-Key: k")), want)
	}
	equal(t, as[openapi.ProduceReply](g.post(topic+"/records", envelope(sourced("a", 3), sourced("a", 5)))).Duplicates, 2)

	fetched := g.get(topic + "/records")
	equal(t, valuesOf(as[openapi.TopicRecords](fetched).Records), `0 0 "plain" 5 5`)
	equal(t, strings.Contains(fetched.body, "source") || strings.Contains(fetched.body, "sequence"), false)
	equal(t, sum(g.scrape(), "duplicate_records_total", `topic="`+path.Base(topic)+`"`), 5)
}

func TestASourcePicksThePartitionOfItsKeylessRecords(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":12`)
	// "abc" hashes to partition 3, and "21" to partition 0.
	g.post(topic+"/records", envelope(sourced("abc", 1), sourced("abc", 2, `"key":21`)), "Idempotency-Key: one").is(http.StatusOK)
	body := envelope(sourced("abc", 1), sourced("abc", 2, `"key":21`), sourced("abc", 3), sourced("abc", 4, `"partition":7`))
	equal(t, as[openapi.ProduceReply](g.post(topic+"/records?detail=true", body)), openapi.ProduceReply{
		Count: 2, Duplicates: 2,
		Partitions: []openapi.AppendedRange{{Partition: 3, FirstOffset: 1, Count: 1}, {Partition: 7, Count: 1}},
		Records: []openapi.RecordPosition{
			{Partition: 3, Offset: -1, Duplicate: true}, {Partition: 0, Offset: -1, Duplicate: true}, {Partition: 3, Offset: 1}, {Partition: 7},
		},
	})
}

func TestABadSourceOrSequenceStoresNothing(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":12`)
	for fields, cause := range map[string]string{
		`"source":"b"`:                                             "source needs sequence",
		`"source":"b","sequence":null`:                             "source needs sequence",
		`"sequence":0`:                                             "sequence needs source",
		`"source":7,"sequence":1`:                                  "source must be a string",
		`"source":"","sequence":1`:                                 "1 to 200 characters",
		`"source":"a/b","sequence":1`:                              "A-Z a-z 0-9 . _ -",
		`"source":"b","sequence":-1`:                               "from 0 to 9223372036854775807",
		`"source":"b","sequence":9223372036854775808`:              "from 0 to 9223372036854775807",
		`"source":"b","sequence":1.5`:                              "whole number",
		`"source":"b","sequence":"1"`:                              "whole number",
		`"source":"b","sequence":1,"sequence":2`:                   "given twice",
		`"source":"\u0061","sequence":4,"partition":2`:             `sequence 4 of source "a" follows 5`,
		`"source":"` + strings.Repeat("b", 201) + `","sequence":1`: "1 to 200 characters",
	} {
		g.post(topic+"/records", envelope(sourced("a", 5, `"partition":1`), `{"value":1,`+fields+`}`)).fails(apierr.InvalidRequest, "records[1]", cause)
	}
	equal(t, g.values(topic+"/records"), "")
	equal(t, g.get(topic+"/sources").body, `{"sources":[]}`+"\n")
}

func TestSourcesAreListedInPagesAndForgotten(t *testing.T) {
	g := newTestServer(t, Config{})
	topic, before := g.topic(`"partitions":12`), time.Now().UnixMilli()
	body := envelope(sourced("b", 1<<63-1, `"partition":0`), sourced("a", 0, `"partition":10`), sourced("a", 7, `"partition":2`))
	g.post(topic+"/records", body).is(http.StatusOK)
	list := func(limit string) (marks []string) {
		for page := range pagesOf(g, topic+"/sources?limit="+limit, func(p openapi.SourceList) string { return p.Next }) {
			for _, s := range page.Sources {
				marks = append(marks, fmt.Sprint(s.Source, " ", s.Partition, s.Sequence, s.Updated >= before))
			}
		}
		return marks
	}
	for _, limit := range []string{"1", "2", "9223372036854775807"} {
		equal(t, list(limit), []string{"a 2 7 true", "a 10 0 true", "b 0 9223372036854775807 true"})
	}
	g.get(topic+"/sources?after=a").fails(apierr.InvalidRequest, "after")

	g.call(http.MethodDelete, topic+"/sources/a", "").is(http.StatusNoContent)
	g.call(http.MethodDelete, topic+"/sources/a", "").fails(apierr.SourceNotFound, `"a"`)
	g.call(http.MethodDelete, topic+"/sources/a%20b", "").fails(apierr.InvalidRequest, "source")
	equal(t, len(list("5")), 1)
	reply := as[openapi.ProduceReply](g.post(topic+"/records", body))
	equal(t, []int{reply.Count, reply.Duplicates}, []int{2, 1})
}

func TestAPartitionRefusesANewSourceAtItsLimit(t *testing.T) {
	g := newTestServer(t, Config{})
	topic, records := g.topic(`"partitions":2`), make([]string, 10_000)
	for i := range records {
		records[i] = sourced(fmt.Sprint("s", i), 1)
	}
	g.post(topic+"/partitions/0/records", envelope(records...)).is(http.StatusOK)
	g.post(topic+"/partitions/1/records", envelope(sourced("new", 1))).is(http.StatusOK)
	failure := g.post(topic+"/records", envelope(sourced("new", 1, `"partition":0`), sourced("new", 1, `"partition":1`))).fails(apierr.Conflict, "10000 sources")
	equal(t, failure.Partitions, []openapi.PartitionOutcome{{Outcome: openapi.OutcomeRejected}, {Partition: 1, Outcome: openapi.OutcomeWritten}})
	equal(t, as[openapi.ProduceReply](g.post(topic+"/partitions/0/records", envelope(sourced("s0", 1), sourced("s0", 2)))).Count, 1)
}
