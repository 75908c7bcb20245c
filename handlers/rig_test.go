package handlers

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-chi/chi/v5"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/spec"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// patience bounds every wait for something that is bound to happen.
const patience = 30 * time.Second

var (
	sharedBroker *cluster.Broker
	topicCount   atomic.Int64
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "handlers")
	if err == nil {
		sharedBroker, err = startBroker(cluster.Config{DataDir: dir})
	}
	if err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	if err := cmp.Or(sharedBroker.Close(), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func startBroker(c cluster.Config) (*cluster.Broker, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	c.Advertise = "http://127.0.0.1:0" // a lone broker has no peers to call it
	return cluster.Start(ctx, c)
}

// loadSpec returns the description with its objects closed, so that a field
// which it lacks fails a reply.
var loadSpec = sync.OnceValue(func() *openapi3.T {
	data, err := fs.ReadFile(spec.Files, "openapi.json")
	if err != nil {
		log.Fatal(err)
	}
	doc, err := openapi3.NewLoader().LoadFromData(data)
	if err != nil {
		log.Fatal(err)
	}
	for _, schema := range doc.Components.Schemas {
		if len(schema.Value.Properties) > 0 {
			schema.Value.WithoutAdditionalProperties()
		}
	}
	return doc
})

// rig is a Server on a real broker, and a client that holds every reply
// against the description.
type rig struct {
	*testing.T
	server  *Server
	web     *httptest.Server
	routes  *chi.Mux
	serving *atomic.Int64 // requests in progress
}

func newRig(t *testing.T, c Config) rig {
	t.Helper()
	t.Parallel()
	return rigOn(t, sharedBroker, c)
}

func rigOn(t *testing.T, b *cluster.Broker, c Config) rig {
	g := rig{T: t, server: New(b, c), serving: new(atomic.Int64)}
	g.routes = g.server.routes()
	g.web = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.serving.Add(1)
		defer g.serving.Add(-1)
		g.server.ServeHTTP(w, r)
	}))
	client := g.web.Client()
	client.Timeout = 2 * patience
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	t.Cleanup(g.web.Close)
	t.Cleanup(g.server.Drain)
	return g
}

// ownRig returns a rig on a broker of its own, and a function that stops that.
func ownRig(t *testing.T, c cluster.Config) (rig, func()) {
	t.Helper()
	b, err := startBroker(c)
	if err != nil {
		t.Fatal(err)
	}
	stop := sync.OnceFunc(func() {
		if err := b.Close(); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return rigOn(t, b, Config{}), stop
}

func (g rig) run(name string, test func(g rig)) {
	g.Run(name, func(t *testing.T) {
		g.T = t
		test(g)
	})
}

// open sends a request with headers given as "Name: value".
func (g rig) open(method, path, body string, headers ...string) *http.Response {
	g.Helper()
	request, err := http.NewRequestWithContext(g.Context(), method, g.web.URL+path, strings.NewReader(body))
	if err != nil {
		g.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	request.Host = request.Header.Get("Host")
	response, err := g.web.Client().Do(request)
	if err != nil {
		g.Fatal(err)
	}
	g.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// answer is a whole reply.
type answer struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

func (g rig) call(method, path, body string, headers ...string) answer {
	g.Helper()
	response := g.open(method, path, body, headers...)
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		g.Fatal(err)
	}
	a := answer{g.T, response.StatusCode, response.Header, string(data)}
	if method != http.MethodHead && response.Header.Get("Content-Encoding") == "" {
		g.checkAgainstSpec(method, response.Request.URL.EscapedPath(), a)
	}
	return a
}

func (g rig) get(path string, headers ...string) answer {
	g.Helper()
	return g.call(http.MethodGet, path, "", headers...)
}

func (g rig) post(path, body string, headers ...string) answer {
	g.Helper()
	return g.call(http.MethodPost, path, body, headers...)
}

func (g rig) checkAgainstSpec(method, path string, a answer) {
	g.Helper()
	if a.status >= http.StatusBadRequest {
		checkSchema(g.T, "ErrorReply", a.body)
		failure := decode[openapi.ErrorReply](g.T, a.body).Error
		if a.header.Get("Content-Type") != endpoint.TypeJSON || failure.Code.Status() != a.status || failure.Retryable != (a.header.Get("Retry-After") != "") {
			g.Fatalf("status %d with %v and %s", a.status, a.header, a.body)
		}
		return
	}
	route := loadSpec().Paths.Value(g.routes.Find(chi.NewRouteContext(), method, path))
	if route == nil {
		return // a page or a preflight
	}
	response := route.GetOperation(method).Responses.Status(a.status)
	if response == nil {
		g.Fatalf("the description lacks status %d of %s %s", a.status, method, path)
	}
	mediaType, _, _ := strings.Cut(a.header.Get("Content-Type"), ";")
	switch media := response.Value.Content[mediaType]; {
	case media == nil && a.body != "":
		g.Fatalf("the description lacks %q for %s %s", mediaType, method, path)
	case mediaType == endpoint.TypeJSON:
		checkSchema(g.T, strings.TrimPrefix(media.Schema.Ref, "#/components/schemas/"), a.body)
	case mediaType == endpoint.TypeNDJSON:
		for line := range strings.Lines(a.body) {
			checkSchema(g.T, "Record", line)
		}
	}
}

func checkSchema(t *testing.T, name, document string) {
	t.Helper()
	var value any
	// A number too large for a float64 is good JSON, and fails only this decoder.
	if err := json.Unmarshal([]byte(strings.ReplaceAll(document, "1e400", "1")), &value); err != nil {
		t.Fatalf("%v in %.300s", err, document)
	}
	if err := loadSpec().Components.Schemas[name].Value.VisitJSON(value); err != nil {
		t.Fatalf("%.300s is no %s: %v", document, name, err)
	}
}

func decode[T any](t *testing.T, document string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(document), &v); err != nil {
		t.Fatalf("%v in %.300s", err, document)
	}
	return v
}

// is requires a status.
func (a answer) is(status int) answer {
	a.t.Helper()
	if a.status != status {
		a.t.Fatalf("status %d, want %d: %.300s", a.status, status, a.body)
	}
	return a
}

// fails requires an error with the code, whose message has all the words.
func (a answer) fails(code apierr.Code, words ...string) openapi.Error {
	a.t.Helper()
	failure := decode[openapi.ErrorReply](a.t, a.is(code.Status()).body).Error
	equal(a.t, failure.Code, code)
	for _, word := range words {
		if !strings.Contains(failure.Message, word) {
			a.t.Errorf("%q lacks %q", failure.Message, word)
		}
	}
	return failure
}

// as requires a 200, and decodes it.
func as[T any](a answer) T {
	a.t.Helper()
	return decode[T](a.t, a.is(http.StatusOK).body)
}

// equal compares by JSON, so that pointers and empty lists read as clients see them.
func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	gotJSON, _ := json.Marshal(got)
	wantJSON, _ := json.Marshal(want)
	if string(gotJSON) != string(wantJSON) {
		t.Errorf("got %.500s, want %.500s", gotJSON, wantJSON)
	}
}

func (g rig) eventually(what string, holds func() bool) {
	g.Helper()
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(patience); !holds(); <-ticker.C {
		if time.Now().After(deadline) {
			g.Fatalf("gave up waiting until %s", what)
		}
	}
}

func freshName() string { return fmt.Sprintf("t%d", topicCount.Add(1)) }

// topic creates a topic with the settings, given as JSON members, and returns its path.
func (g rig) topic(settings ...string) string {
	g.Helper()
	return g.namedTopic(freshName(), settings...)
}

func (g rig) namedTopic(name string, settings ...string) string {
	g.Helper()
	g.post("/v1/topics", "{"+strings.Join(append(settings, fmt.Sprintf(`"name":%q`, name)), ",")+"}").is(http.StatusCreated)
	return "/v1/topics/" + name
}

// remake deletes the topic and creates another of the same name.
func (g rig) remake(topic string) {
	g.Helper()
	g.call(http.MethodDelete, topic, "").is(http.StatusNoContent)
	g.namedTopic(strings.TrimPrefix(topic, "/v1/topics/"))
}

// put appends JSON values, separated by spaces, to a partition as one batch.
func (g rig) put(topic string, partition int, values string) {
	g.Helper()
	g.post(fmt.Sprintf("%s/values?partition=%d", topic, partition), values).is(http.StatusOK)
}

func (g rig) records(path string) []openapi.Record {
	g.Helper()
	return as[openapi.TopicRecords](g.get(path)).Records
}

// values returns the JSON values that a fetch gives, separated by spaces.
func (g rig) values(path string) string {
	g.Helper()
	return valuesOf(g.records(path))
}

func valuesOf(records []openapi.Record) string {
	return strings.Join(endpoint.Map(records, func(r openapi.Record) string { return string(r.Value) }), " ")
}

func envelope(records ...string) string { return `{"records":[` + strings.Join(records, ",") + `]}` }

func quoted(size int) string { return `"` + strings.Repeat("x", size-2) + `"` }

// expiredTopic returns a topic from whose partition 0 retention has removed
// the start, a cursor that it has passed, and the new start.
func (g rig) expiredTopic() (topic, cursor string, start int64) {
	g.Helper()
	topic = g.topic(`"segment_bytes":4096`)
	cursor = as[openapi.TopicRecords](g.get(topic + "/records")).NextCursor
	for range 4 {
		g.put(topic, 0, quoted(5000))
	}
	g.call(http.MethodPatch, topic, `{"retention":"1ms"}`).is(http.StatusOK)
	g.eventually("retention has removed everything", func() bool {
		return *as[openapi.Partition](g.get(topic + "/partitions/0")).StartOffset == 4
	})
	g.call(http.MethodPatch, topic, `{"retention":"forever"}`).is(http.StatusOK)
	g.put(topic, 0, `"kept"`)
	return topic, cursor, 4
}

// whileWaiting makes a GET that waits, calls act once the server has it, and returns its answer.
func (g rig) whileWaiting(path string, act func()) answer {
	g.Helper()
	g.eventually("the server is idle", func() bool { return g.serving.Load() == 0 })
	answered := make(chan answer, 1)
	go func() {
		defer close(answered)
		answered <- g.get(path)
	}()
	g.eventually("the fetch has arrived", func() bool { return g.serving.Load() > 0 || len(answered) > 0 })
	act()
	select {
	case a, ok := <-answered:
		if ok {
			return a
		}
	case <-time.After(patience):
	}
	g.Fatal("no answer to the waiting fetch")
	return answer{}
}
