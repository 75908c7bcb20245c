package handlers

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/internal/nginx"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// behindNginx returns a test server whose requests go through an nginx with the given site.
func behindNginx(t *testing.T, site string, c Config) testServer {
	t.Helper()
	g := newTestServer(t, c)
	g.web.URL = nginx.Start(t, site, "http://"+g.web.Listener.Addr().String())
	return g
}

func TestIdleStreamsOutlastAProxysReadTimeout(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for a proxy's timeout")
	}
	g := behindNginx(t, "proxy_read_timeout 3s;"+nginx.DefaultSite, Config{Limits: Limits{Wait: time.Second}})
	topic := g.topic()
	follow := topic + "/records?format=ndjson&follow=true"
	lines, marked, events := g.stream(follow), g.stream(follow+"&limit=1", "Millrace-End-Marker: true"), g.stream(topic+"/records?format=sse")

	// A stream with max_bytes gets no keep-alives, so its end shows that the timeout has passed.
	if first, err := g.stream(follow + "&max_bytes=1000").lines.ReadByte(); err == nil {
		t.Fatalf("an idle stream with max_bytes sent %q", first)
	}
	g.put(topic, 0, "1")
	equal(t, []string{lines.nextValue(), marked.nextValue(), events.nextValue()}, []string{"1", "1", "1"})
	equal(t, strings.TrimLeft(marked.line(), " "), `{"end":true}`)
}

func TestRefusalsOfAProxysHostSayWhatToDo(t *testing.T) {
	// By default, nginx sends the name of the upstream as the Host.
	site := `upstream millrace { server 127.0.0.1:8470; } server { listen 127.0.0.1:8080; location / { proxy_pass http://millrace; } }`
	g := behindNginx(t, site, Config{CheckHost: true})
	g.get("/v1/cluster").fails(apierr.Forbidden, `"millrace"`, "proxy", "--allow-host")

	allowing := testServerOn(t, sharedBroker, Config{CheckHost: true, AllowHosts: []string{"millrace"}})
	allowing.web.URL = nginx.Start(t, site, allowing.web.URL)
	allowing.get("/v1/cluster").is(http.StatusOK)
	allowing.get("/v1/cluster", "Origin: "+allowing.web.URL).fails(apierr.Forbidden, "proxy", "Host header")
}

func TestTheDocumentedProxyPassesOverADeadBrokerButRepeatsNoWrite(t *testing.T) {
	site := nginx.DocumentedSite(t, proxyPage)
	g := behindNginx(t, site, Config{})
	topic := g.topic(`"compact":true`)
	equal(t, g.open(http.MethodPost, "/internal/v1/anything", "").Header.Get("Content-Type"), "text/html") //nolint:bodyclose // open closes it when the test ends

	// This broker carries out each request, and then fails before it has replied.
	var requests atomic.Int64
	failing := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		g.server.ServeHTTP(httptest.NewRecorder(), r)
		requests.Add(1)
		panic(http.ErrAbortHandler)
	}))
	defer failing.Close()
	site = strings.Replace(site, "server 127.0.0.1:8470;", "server "+failing.Listener.Addr().String()+" max_fails=0; server 127.0.0.1:8470 backup;", 1)
	tag := g.call(http.MethodPut, topic+"/keys/k", "1").is(http.StatusOK).header.Get("ETag")
	g.web.URL = nginx.Start(t, site, "http://"+g.web.Listener.Addr().String())

	deleted := g.open(http.MethodDelete, topic+"/keys/k", "", "If-Match: "+tag) //nolint:bodyclose // open closes it when the test ends
	equal(t, []int{deleted.StatusCode, int(requests.Load())}, []int{http.StatusBadGateway, 1})
	failing.Close()
	g.post(topic+"/values?key=k", "2").is(http.StatusOK)
}
