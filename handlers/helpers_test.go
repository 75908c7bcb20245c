package handlers

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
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
	"github.com/millrace-mq/millrace/internal/nginx"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// testTimeout is how long a test waits for something that must happen before it fails.
const testTimeout = 30 * time.Second

// proxyPage gives the nginx configuration that -nginx uses.
const proxyPage = "../docs/guides/proxy.md"

var throughNginx = flag.Bool("nginx", false, "put nginx, configured as in docs/guides/proxy.md, in front of each test server")

var (
	sharedBroker *cluster.Broker
	topicCount   atomic.Int64
	// sharedDir holds the data of the brokers that tests share.
	sharedDir string
	// atExit lists what TestMain calls after the tests, in reverse order.
	atExit []func() error
)

func TestMain(m *testing.M) {
	var err error
	if sharedDir, err = os.MkdirTemp("", "handlers"); err == nil {
		sharedBroker, err = startBroker(cluster.Config{DataDir: filepath.Join(sharedDir, "lone")})
	}
	if err != nil {
		log.Fatal(err)
	}
	atExit = append(atExit, func() error { return os.RemoveAll(sharedDir) }, sharedBroker.Close)
	code := m.Run()
	for _, stop := range slices.Backward(atExit) {
		if err := stop(); err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(code)
}

func startBroker(c cluster.Config) (*cluster.Broker, error) {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	c.Advertise = "http://127.0.0.1:0" // a lone broker has no peers to call it
	return cluster.Start(ctx, c)
}

// loadSpec returns the OpenAPI description with additional properties forbidden, so that a
// reply with an undocumented field fails validation.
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

// testServer is a Server on a real broker, together with a client that validates replies
// against the OpenAPI description.
type testServer struct {
	*testing.T
	server  *Server
	web     *httptest.Server
	routes  *chi.Mux
	serving *atomic.Int64 // The number of requests in progress.
}

func newTestServer(t *testing.T, c Config) testServer {
	t.Helper()
	t.Parallel()
	return testServerOn(t, sharedBroker, c)
}

func testServerOn(t *testing.T, b *cluster.Broker, c Config) testServer {
	g := testServer{T: t, server: New(b, c), serving: new(atomic.Int64)}
	g.routes = g.server.newRouter()
	g.web = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.serving.Add(1)
		defer g.serving.Add(-1)
		g.server.ServeHTTP(w, r)
	}))
	client := g.web.Client()
	client.Timeout = 2 * testTimeout
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	t.Cleanup(g.web.Close)
	t.Cleanup(g.server.Drain)
	if *throughNginx {
		g.web.URL = nginx.Start(t, nginx.DocumentedSite(t, proxyPage), g.web.URL)
	}
	return g
}

// skipThroughNginx skips a test whose request nginx refuses by itself.
func (g testServer) skipThroughNginx(reason string) {
	g.Helper()
	if *throughNginx {
		g.Skip("nginx answers 400 to " + reason)
	}
}

// addr returns the host and port to which the test's requests go.
func (g testServer) addr() string { return strings.TrimPrefix(g.web.URL, "http://") }

// testServerWithOwnBroker starts a broker for this test alone. It returns a test server on it
// and a function that stops the broker.
func testServerWithOwnBroker(t *testing.T, c cluster.Config) (testServer, func()) {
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
	return testServerOn(t, b, Config{}), stop
}

func (g testServer) run(name string, test func(g testServer)) {
	g.Run(name, func(t *testing.T) {
		g.T = t
		test(g)
	})
}

// open sends a request with headers given as "Name: value".
func (g testServer) open(method, path, body string, headers ...string) *http.Response {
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

// testReply is an HTTP reply whose body has been read completely.
type testReply struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

func (g testServer) call(method, path, body string, headers ...string) testReply {
	g.Helper()
	response := g.open(method, path, body, headers...)
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		g.Fatal(err)
	}
	a := testReply{g.T, response.StatusCode, response.Header, string(data)}
	if method != http.MethodHead && response.Header.Get("Content-Encoding") == "" {
		g.checkAgainstSpec(method, response.Request.URL.EscapedPath(), a)
	}
	return a
}

func (g testServer) get(path string, headers ...string) testReply {
	g.Helper()
	return g.call(http.MethodGet, path, "", headers...)
}

func (g testServer) post(path, body string, headers ...string) testReply {
	g.Helper()
	return g.call(http.MethodPost, path, body, headers...)
}

func (g testServer) checkAgainstSpec(method, path string, a testReply) {
	g.Helper()
	if a.status >= http.StatusBadRequest {
		checkSchema(g.T, "ErrorReply", a.body)
		failure := decode[openapi.ErrorReply](g.T, a.body).Error
		if a.header.Get("Content-Type") != endpoint.TypeJSON || failure.Code.Status() != a.status || failure.Retryable != (a.header.Get("Retry-After") != "") {
			g.Fatalf("status %d with %v and %s", a.status, a.header, a.body)
		}
		return
	}
	route := loadSpec().Paths.Value(describedPath(g.routes.Find(chi.NewRouteContext(), method, path)))
	if route == nil {
		return // Static pages and CORS preflights are not in the description.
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

// describedPath returns the path under which the OpenAPI description has a pattern of the router.
func describedPath(pattern string) string {
	return strings.Replace(pattern, "/keys/*", "/keys/{key}", 1)
}

func checkSchema(t *testing.T, name, document string) {
	t.Helper()
	var value any
	// 1e400 is valid JSON, but this decoder refuses it because it overflows a float64.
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

// is fails the test unless the reply has the status.
func (a testReply) is(status int) testReply {
	a.t.Helper()
	if a.status != status {
		a.t.Fatalf("status %d, want %d: %.300s", a.status, status, a.body)
	}
	return a
}

// fails checks that the reply is an error with the code, and that its message contains all the
// words.
func (a testReply) fails(code apierr.Code, words ...string) openapi.Error {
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

// as checks that the reply has status 200, and decodes its body as a T.
func as[T any](a testReply) T {
	a.t.Helper()
	return decode[T](a.t, a.is(http.StatusOK).body)
}

// equal compares the JSON encodings of got and want, so that it follows pointers and
// distinguishes null from an empty list as a client would.
func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	gotJSON, _ := json.Marshal(got)
	wantJSON, _ := json.Marshal(want)
	if string(gotJSON) != string(wantJSON) {
		t.Errorf("got %.500s, want %.500s", gotJSON, wantJSON)
	}
}

func (g testServer) eventually(what string, holds func() bool) {
	g.Helper()
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(testTimeout); !holds(); <-ticker.C {
		if time.Now().After(deadline) {
			g.Fatalf("gave up waiting until %s", what)
		}
	}
}

// pagesOf yields each page of a list. The path must already have a query.
func pagesOf[T any](g testServer, path string, next func(T) string, headers ...string) iter.Seq[T] {
	return func(yield func(T) bool) {
		page := as[T](g.get(path, headers...))
		for yield(page) && next(page) != "" {
			page = as[T](g.get(path+"&after="+next(page), headers...))
		}
	}
}

func freshName() string { return fmt.Sprintf("t%d", topicCount.Add(1)) }

// topic creates a topic with the settings, given as JSON members, and returns its path.
func (g testServer) topic(settings ...string) string {
	g.Helper()
	return g.namedTopic(freshName(), settings...)
}

func (g testServer) namedTopic(name string, settings ...string) string {
	g.Helper()
	g.post("/v1/topics", "{"+strings.Join(append(settings, fmt.Sprintf(`"name":%q`, name)), ",")+"}").is(http.StatusCreated)
	return "/v1/topics/" + name
}

// recreateTopic deletes the topic and creates another with the same name.
func (g testServer) recreateTopic(topic string) {
	g.Helper()
	g.call(http.MethodDelete, topic, "").is(http.StatusNoContent)
	g.namedTopic(strings.TrimPrefix(topic, "/v1/topics/"))
}

// put appends JSON values, separated by spaces, to a partition as one batch.
func (g testServer) put(topic string, partition int, values string) {
	g.Helper()
	g.post(fmt.Sprintf("%s/values?partition=%d", topic, partition), values).is(http.StatusOK)
}

func (g testServer) records(path string) []openapi.Record {
	g.Helper()
	return as[openapi.TopicRecords](g.get(path)).Records
}

// values returns the JSON values that a fetch gives, separated by spaces.
func (g testServer) values(path string) string {
	g.Helper()
	return valuesOf(g.records(path))
}

func valuesOf(records []openapi.Record) string {
	return strings.Join(endpoint.Map(records, func(r openapi.Record) string { return string(r.Value) }), " ")
}

func envelope(records ...string) string { return `{"records":[` + strings.Join(records, ",") + `]}` }

func quoted(size int) string { return `"` + strings.Repeat("x", size-2) + `"` }

// expiredTopic returns a topic whose first records in partition 0 have been removed by
// retention. It also returns a cursor that points at the removed records, and the partition's
// new start offset.
func (g testServer) expiredTopic() (topic, cursor string, start int64) {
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

// whileWaiting sends a GET request that waits for records, calls act once the server has
// received it, and returns the reply.
func (g testServer) whileWaiting(path string, act func(), headers ...string) testReply {
	g.Helper()
	g.eventually("the server is idle", func() bool { return g.serving.Load() == 0 })
	answered := make(chan testReply, 1)
	go func() {
		defer close(answered)
		answered <- g.get(path, headers...)
	}()
	g.eventually("the fetch has arrived", func() bool { return g.serving.Load() > 0 || len(answered) > 0 })
	act()
	select {
	case a, ok := <-answered:
		if ok {
			return a
		}
	case <-time.After(testTimeout):
	}
	g.Fatal("no answer to the waiting fetch")
	return testReply{}
}
