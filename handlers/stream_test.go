package handlers

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// stream reads an NDJSON stream, or reads server-sent events the way an EventSource does.
type stream struct {
	t      *testing.T
	lines  *bufio.Reader
	events bool
	lastID string
}

func (g testServer) stream(path string, headers ...string) *stream {
	g.Helper()
	response := g.open(http.MethodGet, path, "", append(headers, "Accept-Encoding: identity")...) //nolint:bodyclose // open closes it when the test ends
	equal(g.T, response.StatusCode, http.StatusOK)
	return &stream{t: g.T, lines: bufio.NewReader(response.Body), events: response.Header.Get("Content-Type") == endpoint.TypeEvents}
}

func (s *stream) line() string {
	s.t.Helper()
	line, err := s.lines.ReadString('\n')
	if err != nil {
		s.t.Fatal(err)
	}
	return strings.TrimSuffix(line, "\n")
}

// block reads one server-sent event, up to its blank line, and returns its data field or "".
func (s *stream) block() (data string) {
	s.t.Helper()
	for line := s.line(); line != ""; line = s.line() {
		switch name, value, _ := strings.Cut(line, ": "); name {
		case "id":
			s.lastID = value
		case "data":
			data += value
		}
	}
	return data
}

func (s *stream) nextValue() string {
	s.t.Helper()
	var record string
	if !s.events {
		record = s.line()
	}
	for record == "" {
		record = s.block()
	}
	checkSchema(s.t, "Record", record)
	return string(decode[openapi.Record](s.t, record).Value)
}

// requireEnd reads the rest of the stream and checks that it ends with the error want. A nil
// want means a normal end.
func (s *stream) requireEnd(want error) {
	s.t.Helper()
	if _, err := io.Copy(io.Discard, s.lines); !errors.Is(err, want) {
		s.t.Errorf("the stream ended with %v, want %v", err, want)
	}
}

func TestValuePrintedOverSeveralLinesIsOneLineAndOneEvent(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	g.put(topic, 0, "{\r\n  \"a b\": [\n    1\n  ]\n}")
	for _, accept := range []string{endpoint.TypeNDJSON, endpoint.TypeEvents} {
		equal(t, g.stream(topic+"/records", "Accept: "+accept).nextValue(), `{"a b":[1]}`)
	}
}

func TestExportLeavesOutRecordsAppendedAfterItStarted(t *testing.T) {
	g := newTestServer(t, Config{})
	topic, value := g.topic(`"partitions":2`), quoted(1<<20)
	for partition := range 2 {
		g.put(topic, partition, strings.Repeat(value+" ", 12)) // This is more than the socket buffers hold.
	}
	export := g.stream(topic + "/records?format=ndjson")
	g.put(topic, 0, `"late"`)
	g.put(topic, 1, `"late"`)
	rest, err := io.ReadAll(export.lines)
	equal(t, []any{strings.Count(string(rest), "\n"), strings.Contains(string(rest), "late"), err == nil}, []any{24, false, true})
}

func TestFollowingCarriesOnThroughElectionsAndAddedPartitions(t *testing.T) {
	g := newTestServer(t, Config{})
	for _, query := range []string{"format=ndjson&follow=true", "format=sse"} {
		topic := g.topic()
		g.put(topic, 0, "0")
		s := g.stream(topic + "/records?offset=latest&" + query)
		g.put(topic, 0, "1")
		equal(t, s.nextValue(), "1")
		g.post(topic+"/partitions/0/elect", `{"broker":1}`).is(http.StatusOK)
		g.put(topic, 0, "2")
		equal(t, s.nextValue(), "2")
		g.call(http.MethodPatch, topic, `{"partitions":2}`).is(http.StatusOK)
		g.put(topic, 1, "3")
		equal(t, s.nextValue(), "3")
	}
}

func TestEventStreamResumesWithoutLoss(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	for _, route := range []string{"/records", "/partitions/1/records"} {
		path := topic + route + "?format=sse&offset=latest"
		opened := g.stream(path)
		equal(t, opened.block(), "")
		g.put(topic, 1, "1 2 3")

		resumed := g.stream(path, "Last-Event-ID: "+opened.lastID)
		equal(t, resumed.nextValue(), "1")
		equal(t, g.stream(path, "Last-Event-ID: "+resumed.lastID).nextValue(), "2")
		g.get(topic+"/partitions/0/records?format=sse", "Last-Event-ID: "+resumed.lastID).fails(apierr.InvalidRequest, "another route")
	}
}

func TestEventStreamOfManyPartitionsHasAnIDAfterEachRead(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":33`)
	g.put(topic, 32, "1 2")
	s := g.stream(topic + "/records?format=sse")
	equal(t, []string{s.nextValue(), s.nextValue(), s.block()}, []string{"1", "2", ""})
	g.put(topic, 5, "3")
	equal(t, g.stream(topic+"/records?format=sse", "Last-Event-ID: "+s.lastID).nextValue(), "3")
}

func TestEventStreamOfManyPartitionsResumesInTheMiddleOfARead(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":65`)
	g.put(topic, 64, "1 2 3 4 5 6 7 8 9")
	s := g.stream(topic + "/records?format=sse")
	for range 7 {
		s.nextValue()
	}
	equal(t, g.stream(topic+"/records?format=sse", "Last-Event-ID: "+s.lastID).nextValue(), "7")
}

func TestEventStreamReportsSkippedOffsetsBeforeAnIDBeyondThem(t *testing.T) {
	g := newTestServer(t, Config{})
	topic, cursor, _ := g.expiredTopic()
	s := g.stream(topic+"/records?format=sse", "Last-Event-ID: "+cursor)
	equal(t, []string{s.block(), s.block(), s.lastID}, []string{"", `{"partition":0,"from":0,"to":4}`, cursor})
	equal(t, s.nextValue(), `"kept"`)
}

func TestDeletedTopicAbortsNDJSONAndEndsEvents(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	lines, events := g.stream(topic+"/records?format=ndjson&follow=true"), g.stream(topic+"/records?format=sse")
	g.call(http.MethodDelete, topic, "").is(http.StatusNoContent)
	lines.requireEnd(io.ErrUnexpectedEOF)
	events.requireEnd(nil)
	g.get(topic + "/records?format=sse").fails(apierr.TopicNotFound)
}

func TestDrainEndsWaitsAndStreams(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	equal(t, as[openapi.PartitionRecords](g.whileWaiting(topic+"/partitions/0/records?wait=60s", g.server.Drain)).NextOffset, 0)

	g = testServerOn(t, sharedBroker, Config{})
	lines, events := g.stream(topic+"/records?format=ndjson&follow=true"), g.stream(topic+"/records?format=sse")
	g.server.Drain()
	lines.requireEnd(io.ErrUnexpectedEOF)
	events.requireEnd(nil)

	g.get(topic+"/records?format=ndjson&follow=true").fails(apierr.LeaderUnavailable, "shutting down")
	if late := g.get(topic + "/records?format=sse&offset=latest").is(http.StatusOK); !strings.HasPrefix(late.body, "retry: 1000\n") {
		t.Errorf("a retryable failure gave %q", late.body)
	}
	g.put(topic, 0, "1")
	equal(t, g.values(topic+"/records?wait=60s"), "1")
}

func TestClientThatLeavesEndsItsStream(t *testing.T) {
	g := newTestServer(t, Config{})
	response := g.open(http.MethodGet, g.topic()+"/records?format=ndjson&follow=true", "")
	_ = response.Body.Close()
	g.eventually("the handler has returned", func() bool { return g.serving.Load() == 0 })
}
