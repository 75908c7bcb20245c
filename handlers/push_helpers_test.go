package handlers

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
)

// allowLoopback lets a broker push to the listeners that tests open.
func allowLoopback() []cluster.PushRule {
	rules := make([]cluster.PushRule, 1)
	if err := rules[0].UnmarshalText([]byte("127.0.0.1")); err != nil {
		log.Fatal(err)
	}
	return rules
}

// newPushServer returns a test server on a broker that may push.
func newPushServer(t *testing.T) testServer {
	t.Parallel()
	return testServerOn(t, sharedPair()[0], Config{})
}

// pushed is a request that a test's endpoint has received.
type pushed struct {
	*http.Request
	body []byte
	// Value, Key and Attempt are set if the body is a record.
	Value   json.RawMessage
	Key     string
	Attempt int
}

func (p pushed) is(value string) bool { return string(p.Value) == value }

// pushQueue is a queue that pushes to an endpoint of the test's own.
type pushQueue struct {
	testQueue
	url string
	// secret is the secret in the reply that created the queue.
	secret string

	mu       sync.Mutex
	received []pushed
}

// pushQueue creates a queue on a new topic. In its settings, URL stands for the address of an
// endpoint, which answers with the status that answer returns, or writes nothing more if that is 0.
func (g testServer) pushQueue(settings string, answer func(http.ResponseWriter, pushed) int) *pushQueue {
	g.Helper()
	q := &pushQueue{testQueue: testQueue{testServer: g, topicPath: g.topic()}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p := pushed{Request: r}
		p.body, _ = io.ReadAll(r.Body)
		_ = json.Unmarshal(p.body, &struct {
			Value   *json.RawMessage
			Key     *string
			Attempt *int
		}{&p.Value, &p.Key, &p.Attempt})
		q.mu.Lock()
		q.received = append(q.received, p)
		q.mu.Unlock()
		if status := answer(w, p); status != 0 {
			w.WriteHeader(status)
		}
	}))
	g.Cleanup(server.Close)
	q.path, q.url = q.topicPath+"/queues/hook", server.URL
	// The queue must be gone before its endpoint's port is free for another listener.
	g.Cleanup(func() {
		g.server.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodDelete, g.web.URL+q.topicPath, nil))
	})
	created := g.call(http.MethodPut, q.path, q.withURL(settings)).is(http.StatusCreated)
	q.secret = decode[struct{ Push struct{ Secret string } }](g.T, created.body).Push.Secret
	return q
}

func (q *pushQueue) withURL(settings string) string {
	return strings.NewReplacer("URL", q.url, "HOST", strings.TrimPrefix(q.url, "http://")).Replace(settings)
}

func answerOK(http.ResponseWriter, pushed) int { return http.StatusOK }

func (q *pushQueue) requests() []pushed {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.received)
}

// awaitRequests waits until the endpoint has had at least n requests, and returns all that it has had.
func (q *pushQueue) awaitRequests(n int) []pushed {
	q.Helper()
	q.eventually(fmt.Sprint("the endpoint has had ", n, " requests"), func() bool { return len(q.requests()) >= n })
	return q.requests()
}

// deliver adds a record to an idle queue, and returns its request.
func (q *pushQueue) deliver() pushed {
	q.Helper()
	before := len(q.requests())
	q.add("1")
	return q.awaitRequests(before + 1)[before]
}

// attemptsAt returns the attempt in each request for the value.
func (q *pushQueue) attemptsAt(value string) []int {
	return endpoint.Map(slices.DeleteFunc(q.requests(), func(p pushed) bool { return !p.is(value) }), func(p pushed) int { return p.Attempt })
}

func (q *pushQueue) awaitState(state string) {
	q.Helper()
	q.eventually("the queue is "+state, func() bool { return q.describe().State == state })
}
