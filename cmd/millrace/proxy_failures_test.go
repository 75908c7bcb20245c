package main_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/internal/nginx"
	"github.com/millrace-mq/millrace/openapi"
)

// proxyFailure answers one request from nginx in place of the broker.
type proxyFailure func(w http.ResponseWriter, r *http.Request, broker http.Handler)

// dropRequest makes nginx answer 502.
func dropRequest(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

// dropReply makes nginx answer 502 to a request that the broker has carried out.
func dropReply(_ http.ResponseWriter, r *http.Request, broker http.Handler) {
	broker.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

// cutReply makes nginx pass on the start of a reply as if it were all of it.
func cutReply(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	_, _ = fmt.Fprint(w, `{"records":[{"partition":0,`)
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}

func answerWithHTML(status int) proxyFailure {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "<html></html>", status)
	}
}

// startFailingProxy starts an nginx with default settings, and returns its URL. Its first requests
// meet the failures, and the others reach the broker. Heartbeats always do, because they come at any time.
func startFailingProxy(t *testing.T, brokerURL string, failures ...proxyFailure) string {
	target, err := url.Parse(brokerURL)
	must(t, err)
	broker := httputil.NewSingleHostReverseProxy(target)
	broker.ErrorLog = log.New(t.Output(), "", 0)
	var requests atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/heartbeat") {
			if n := int(requests.Add(1)); n <= len(failures) {
				failures[n-1](w, r, broker)
				return
			}
		}
		broker.ServeHTTP(w, r)
	}))
	t.Cleanup(upstream.Close)
	return nginx.Start(t, nginx.DefaultSite, upstream.URL)
}

func TestCommandsRepeatWhatIsSafeWhenNginxAnswersForTheBroker(t *testing.T) {
	manual.SkipUnlessInstalled(t, "nginx", "curl", "jq")
	t.Parallel()
	c, shell := startGroupCluster(t, 1), newShell(t)
	failing := func(failures ...proxyFailure) string { return startFailingProxy(t, c.Broker(1).URL, failures...) }

	output, err := shell.Run(c.ctx, "millrace topic create orders --url "+failing(dropReply))
	if err == nil || !strings.Contains(output, "502") || !strings.Contains(output, "may have taken effect") {
		t.Errorf("a change whose reply was lost gives %v and %q", err, output)
	}
	everyWay := []proxyFailure{dropReply, answerWithHTML(503), answerWithHTML(504)}
	var writes atomic.Int64
	failWrites := func(w http.ResponseWriter, r *http.Request, broker http.Handler) {
		if r.Method == http.MethodPost {
			if n := int(writes.Add(1)); n <= len(everyWay) {
				everyWay[n-1](w, r, broker)
				return
			}
		}
		broker.ServeHTTP(w, r)
	}
	runBlock(t, shell, "echo 1 2 | millrace produce orders --url "+failing(slices.Repeat([]proxyFailure{failWrites}, 10)...))
	if n := int(writes.Load()); n <= len(everyWay) {
		t.Errorf("the produce was sent only %d times", n)
	}
	// An export that is cut off fails, but a JSON reply is asked for again.
	for command, failures := range map[string][]proxyFailure{
		"millrace consume orders":                    everyWay,
		"millrace consume orders --follow --limit 2": {dropReply, cutReply},
		"millrace consume orders --group g":          {dropReply, cutReply},
	} {
		if got := runBlock(t, shell, command+" --url "+failing(failures...)); got != "1\n2\n" {
			t.Errorf("%s prints %q", command, got)
		}
	}

	// The cursor must survive a reply that is cut off, or the loop would start again from the first record.
	pass := func(w http.ResponseWriter, r *http.Request, broker http.Handler) { broker.ServeHTTP(w, r) }
	loop := manual.CodeBlocksUnder(t, "../../docs/reference/api.md", "A whole topic", 1)[0]
	loop = strings.NewReplacer("localhost:8470", failing(dropRequest, pass, cutReply, pass, answerWithHTML(404)), "wait=30s", "limit=1").Replace(loop)
	if got := runBlock(t, shell, loop); strings.Count(got, `"value":1`) != 1 || strings.Count(got, `"value":2`) != 1 {
		t.Errorf("the loop with a cursor prints:\n%s", got)
	}

	c.topic(t, "jobs", 1).send(`{"to":"ada"}`)
	_, err = c.api.CreateQueue(c.ctx, "jobs", "mail", openapi.QueueSettings{})
	must(t, err)
	loop = strings.Replace(manual.CodeBlocksUnder(t, queueGuide, "A first worker", 3)[1], "localhost:8470", failing(dropRequest), 1)
	if got := runBlock(t, shell, loop); !strings.Contains(got, "sending mail to ada") {
		t.Errorf("the first worker prints:\n%s", got)
	}
}
