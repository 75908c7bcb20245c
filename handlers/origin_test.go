package handlers

import (
	"net/http"
	"testing"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestOnlyKnownHostsAreAnswered(t *testing.T) {
	g := newTestServer(t, Config{CheckHost: true, AllowHosts: []string{"Broker.example"}})
	for _, host := range []string{"localhost", "LOCALHOST.:8470", "127.0.0.1:8470", "[::1]:8470", "broker.example:80"} {
		g.get("/v1/cluster", "Host: "+host).is(http.StatusOK)
	}
	for _, host := range []string{"other.example", "localhost.other.example:8470", "127.0.0.1.other.example"} {
		g.get("/v1/cluster", "Host: "+host).fails(apierr.Forbidden, host, "--allow-host")
	}
	testServerOn(t, sharedBroker, Config{}).get("/v1/cluster", "Host: other.example").is(http.StatusOK)
}

func TestOtherOriginsNeitherWriteNorRead(t *testing.T) {
	g := newTestServer(t, Config{CORSOrigins: []string{"https://app.example"}})
	topic := g.topic()
	for _, headers := range [][]string{
		{"Origin: https://other.example", "Sec-Fetch-Site: cross-site"},
		{"Origin: http://127.0.0.1:1", "Sec-Fetch-Site: same-site"},
		{"Origin: https://other.example"},
		{"Origin: null"},
	} {
		g.post(topic+"/values", "1", headers...).fails(apierr.Forbidden, "--cors-origin")
		read := g.get(topic+"/records", headers...)
		read.fails(apierr.Forbidden)
		equal(t, read.header.Get("Access-Control-Allow-Origin"), "")
	}
	g.post(topic+"/values", "2", "Origin: "+g.web.URL, "Sec-Fetch-Site: same-origin").is(http.StatusOK)
	// This is what a browser sends when it follows a link from another site.
	g.get("/docs", "Sec-Fetch-Site: cross-site").is(http.StatusOK)
	equal(t, g.values(topic+"/records"), "2")
}

func TestAllowedOriginGetsCORSHeadersOnErrorsToo(t *testing.T) {
	g := newTestServer(t, Config{CORSOrigins: []string{"https://app.example/"}})
	topic, origin := g.topic(), "Origin: https://app.example"
	for _, a := range []testReply{
		g.call(http.MethodOptions, topic+"/values", "", origin, "Access-Control-Request-Method: POST", "Access-Control-Request-Headers: idempotency-key").is(http.StatusOK),
		g.post(topic+"/values", "1", origin, "Sec-Fetch-Site: cross-site").is(http.StatusOK),
		g.get("/nowhere", origin).is(http.StatusNotFound),
	} {
		equal(t, a.header.Get("Access-Control-Allow-Origin"), "https://app.example")
	}
	equal(t, g.get(topic, origin).header.Get("Access-Control-Expose-Headers"), "Retry-After, Etag")
}
