package handlers

import (
	"log/slog"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// withoutMessages checks that each skipped value has a message, and returns the list without them.
func withoutMessages(t *testing.T, skipped []openapi.SkippedLine) []openapi.SkippedLine {
	t.Helper()
	skipped = slices.Clone(skipped)
	for i := range skipped {
		if skipped[i].Message == "" {
			t.Errorf("line %d has no message", skipped[i].Line)
		}
		skipped[i].Message = ""
	}
	return skipped
}

func TestSkippingRefusesABodyThatCannotBeSplit(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	for body, want := range map[string]string{
		`[{"v":1},{"v":nan},{"v":3}]`:   "byte 16",
		"[ \"a\",\n  oops,\n  \"b\"\n]": "line 2",
		"name=Ada&city=Paris":           "looks like a form",
	} {
		g.run(want, func(g testServer) { g.post(topic+"/values?on_invalid=skip", body).fails(apierr.InvalidRequest, want) })
	}
	equal(t, g.values(topic+"/records"), "")
}

func TestSkippedValuesAreExplainedCountedAndLogged(t *testing.T) {
	logFile, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = logFile.Close() })
	g := newTestServer(t, Config{Logger: slog.New(slog.NewTextHandler(logFile, nil))})
	busy, quiet, longName := g.topic(), g.topic(), strings.Repeat("é", 600)

	skipped := as[openapi.ProduceReply](g.post(busy+"/values?on_invalid=skip&timestamp_field=at", strings.Repeat("{\"at\":\"2026-12-25\"}\n", 101))).Skipped
	equal(t, []any{len(skipped), strings.Contains(skipped[99].Message, "no time zone"), skipped[100].Message}, []any{101, true, ""})
	skipped = as[openapi.ProduceReply](g.post(busy+"/values?on_invalid=skip&key_field="+strings.Repeat("%C3%A9", 600), `{"`+longName+`":true}`)).Skipped
	equal(t, skipped[0].Message, longName[:500*len("é")])
	g.post(quiet+"/values?on_invalid=skip&key_field=id", "{\"id\":[\"a\"]}\n1\n").is(http.StatusOK)

	metrics := g.get("/metrics").body
	log, err := os.ReadFile(logFile.Name())
	for topic, count := range map[string]string{path.Base(busy): "102", path.Base(quiet): "1"} {
		if want := `millrace_skipped_records_total{topic="` + topic + `"} ` + count + "\n"; !strings.Contains(metrics, want) {
			t.Errorf("the metrics lack %s", want)
		}
		if err != nil || strings.Count(string(log), " topic="+topic+" skipped=") != 1 || !strings.Contains(string(log), "no time zone") {
			t.Errorf("want one line for %s, got %s and %v", topic, log, err)
		}
	}
}

func TestTheReplyCountsRecordsThatLackAField(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	const body = `{"id":1,"at":5} {"id":null,"at":5} {"id":3} "text" {"at":"skipped, so not counted"}`
	for query, want := range map[string][2]int{
		"key_field=.id":                   {5, 0},
		"key_field=id&timestamp_field=at": {2, 2},
		"key=k":                           {0, 0},
	} {
		reply := as[openapi.ProduceReply](g.post(topic+"/values?on_invalid=skip&"+query, body))
		equal(t, [2]int{reply.MissingKeyField, reply.MissingTimestampField}, want)
	}
}

func TestTheDocsStateWhenAReusedIdempotencyKeyIsNoticed(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	g.post(topic+"/values?partition=0", "1", "Idempotency-Key: k").is(http.StatusOK)
	g.post(topic+"/values?partition=0", "2", "Idempotency-Key: k").fails(apierr.IdempotencyMismatch)
	g.post(topic+"/values?partition=1", "2", "Idempotency-Key: k").is(http.StatusOK)
	const rule = "a reused key gets a 200 if all of its records go to other partitions"
	if page, err := os.ReadFile("../docs/reference/api.md"); !strings.Contains(strings.Join(strings.Fields(string(page)), " "), rule) {
		t.Errorf("docs/reference/api.md does not say that %s: %v", rule, err)
	}
}
