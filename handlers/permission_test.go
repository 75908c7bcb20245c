package handlers

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// serverWithTokens is a test server that requires tokens. Its field withoutTokens is a second
// server on the same broker that requires none.
type serverWithTokens struct {
	testServer
	withoutTokens testServer
	file          string
}

func newServerWithTokens(t *testing.T, c Config) serverWithTokens {
	g := serverWithTokens{withoutTokens: newTestServer(t, Config{}), file: filepath.Join(t.TempDir(), "tokens.json")}
	g.T = t
	g.create("read:nothing")
	var err error
	if c.Tokens, err = access.Open(g.file); err != nil {
		t.Fatal(err)
	}
	g.testServer = testServerOn(t, sharedBroker, c)
	return g
}

func (g serverWithTokens) create(grants ...string) (name, secret string) {
	token := access.Token{Name: freshName(), Allow: make([]access.Grant, len(grants))}
	for i, text := range grants {
		equal(g.T, token.Allow[i].UnmarshalText([]byte(text)) == nil, true)
	}
	secret, err := access.Create(g.Context(), g.file, token)
	if err != nil {
		g.Fatal(err)
	}
	return token.Name, secret
}

func (g serverWithTokens) reload() {
	if _, err := g.server.config.Tokens.Reload(); err != nil {
		g.Fatal(err)
	}
}

func (g serverWithTokens) secret(grants ...string) string {
	_, secret := g.create(grants...)
	g.reload()
	return secret
}

const bearer = "Authorization: Bearer "

// allowedGrants lists, for every route, the grants that may call it for the topic "walk-1".
// The list follows the documentation, and is deliberately not derived from the route table.
func allowedGrants() map[string]string {
	const (
		admin   = "admin:* admin:walk-* "
		consume = admin + "consume:walk-* "
		read    = consume + "read:walk-* "
		see     = read + "write:walk-* "
		all     = see + "admin:other "
		open    = all + "none wrong"

		topic, partition, group = "/v1/topics/{topic}", "/v1/topics/{topic}/partitions/{partition}", "/v1/topics/{topic}/groups/{group}"
		queue                   = "/v1/topics/{topic}/queues/{queue}"
	)
	table := map[string]string{}
	for grants, routes := range map[string][]string{
		"admin:*": {"POST " + partition + "/elect", "GET /v1/cluster/metadata", "POST /v1/cluster/rebalance", "DELETE /v1/cluster/moves", "POST /v1/brokers/{id}/drain", "DELETE /v1/brokers/{id}/drain", "DELETE /v1/brokers/{id}"},
		admin: {
			"POST /v1/topics", "PATCH " + topic, "DELETE " + topic, "POST " + topic + "/compact", "DELETE " + topic + "/sources/{source}", "PUT " + group + "/offsets", "DELETE " + group,
			"PUT " + queue, "PATCH " + queue, "DELETE " + queue, "POST " + queue + "/redrive", "POST " + queue + "/discard", "PUT " + queue + "/offsets", "POST " + queue + "/elect",
			"POST " + queue + "/push/secret",
		},
		admin + "write:walk-*": {"POST " + topic + "/records", "POST " + topic + "/values", "POST " + partition + "/records", "PUT " + topic + "/keys/*", "DELETE " + topic + "/keys/*"},
		consume: {
			"POST " + topic + "/poll", "POST " + group + "/poll", "POST " + group + "/ack", "POST " + group + "/heartbeat", "DELETE " + group + "/members/{member}",
			"POST " + queue + "/receive", "POST " + queue + "/ack", "POST " + queue + "/retry", "POST " + queue + "/release", "POST " + queue + "/extend", "POST " + queue + "/reject",
		},
		read: {
			"GET " + topic + "/records", "GET " + partition + "/records", "GET " + partition + "/records/{offset}", "GET " + topic + "/groups", "GET " + group,
			"GET " + topic + "/keys/*", "GET " + topic + "/queues", "GET " + queue, "GET " + queue + "/records",
		},
		see:  {"GET " + topic, "GET " + topic + "/partitions", "GET " + partition, "GET " + partition + "/segments", "GET " + topic + "/sources"},
		all:  {"GET /v1/topics", "GET /v1/groups", "GET /v1/queues", "GET /v1/cluster", "GET /v1/cluster/moves", "GET /v1/rates", "GET /v1/whoami", "GET /metrics"},
		open: {"GET /healthz", "GET /readyz", "GET /openapi.json", "GET /", "GET /docs", "GET /docs/", "GET /docs/{file}", "GET /assets/*"},
	} {
		for _, route := range routes {
			table[route] = grants
		}
	}
	return table
}

func TestEveryRouteAllowsExactlyItsGrants(t *testing.T) {
	g := newServerWithTokens(t, Config{})
	headers := map[string]string{"none": "Accept: */*", "wrong": bearer + "wrong"}
	for _, grant := range []string{"read:walk-*", "consume:walk-*", "write:walk-*", "admin:walk-*", "admin:other", "admin:*"} {
		headers[grant] = bearer + g.secret(grant)
	}
	err := chi.Walk(g.routes, func(method, route string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		grants := strings.Fields(allowedGrants()[strings.Replace(method, "HEAD", "GET", 1)+" "+route])
		if len(grants) == 0 {
			t.Errorf("%s %s is new: add it to allowedGrants, and to docs/reference/security.md", method, route)
		}
		if item := loadSpec().Paths.Value(describedPath(route)); item != nil && method != http.MethodHead {
			security := item.GetOperation(method).Security
			equal(t, security != nil && len(*security) == 0, slices.Contains(grants, "none"))
		}
		// The topic does not exist, so this also checks that a 403 takes precedence over a
		// 404.
		path := regexp.MustCompile(`{\w+}`).ReplaceAllString(strings.Replace(route, "{topic}", "walk-1", 1), "0")
		for caller, header := range headers {
			want := http.StatusForbidden
			if caller == "none" || caller == "wrong" {
				want = http.StatusUnauthorized
			}
			got := g.call(method, path, `{"name":"walk-1","partitions":-1}`, header).status
			if refused := got == http.StatusUnauthorized || got == http.StatusForbidden; refused == slices.Contains(grants, caller) || refused && got != want {
				t.Errorf("%s %s with %s: status %d", method, route, caller, got)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	g.get("/nowhere").fails(apierr.Unauthorized)
	g.call(http.MethodPut, "/v1/topics", "").fails(apierr.Unauthorized)
	g.get("/nowhere", headers["read:walk-*"]).fails(apierr.NotFound)
}

func TestARouteWithoutAPermissionAllowsNobody(t *testing.T) {
	g := newServerWithTokens(t, Config{})
	key := g.server.config.Tokens.Find(g.secret("admin:*"))
	equal(t, apierr.Is(permission{}.check(key, httptest.NewRequest(http.MethodGet, "/", nil)), apierr.Forbidden), true)
}

func TestARefusalIsTheSameWhetherOrNotTheTopicExists(t *testing.T) {
	g, name := newServerWithTokens(t, Config{}), freshName()
	outsider := bearer + g.secret("admin:other")
	refusals := func() []string {
		return []string{
			g.get("/v1/topics/"+name, outsider).fails(apierr.Forbidden).Message,
			g.get("/v1/topics/%74"+name[1:], outsider).fails(apierr.Forbidden).Message,
			g.post("/v1/topics", `{"name":"`+name+`"}`, outsider).fails(apierr.Forbidden).Message,
		}
	}
	before := refusals()
	g.withoutTokens.namedTopic(name)
	equal(t, refusals(), before)
}

func TestListsPageThroughWhatTheTokenMaySee(t *testing.T) {
	g, prefix := newServerWithTokens(t, Config{}), freshName()
	for _, suffix := range []string{"a-hidden", "b-read", "c-hidden", "d-write", "e-read", "f-hidden"} {
		g.withoutTokens.post(g.withoutTokens.namedTopic(prefix+suffix)+"/poll", "").is(http.StatusOK)
	}
	caller := bearer + g.secret("read:"+prefix+"*-read", "write:"+prefix+"d-*")
	var topics, groups []string
	for after := "0"; after != ""; {
		list := as[openapi.TopicList](g.get("/v1/topics?limit=1&after="+after, caller))
		topics, after = append(topics, strings.TrimPrefix(list.Topics[0].Name, prefix)), list.Next
	}
	for after := "0"; after != ""; {
		list := as[openapi.GroupList](g.get("/v1/groups?limit=1&after="+after, caller))
		groups, after = append(groups, strings.TrimPrefix(list.Groups[0].Topic, prefix)), list.Next
	}
	equal(t, topics, []string{"b-read", "d-write", "e-read"})
	equal(t, groups, []string{"b-read", "e-read"})
}

func TestAWriterCreatesTopicsWithinItsPatternByBasicPassword(t *testing.T) {
	g, name := newServerWithTokens(t, Config{AutoCreateTopics: true}), freshName()
	basic := "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:"+g.secret("write:"+name)))
	asked := g.post("/v1/topics/"+name+"/values", "1").is(http.StatusUnauthorized)
	equal(t, asked.header.Values("WWW-Authenticate"), []string{`Bearer realm="millrace"`, `Basic realm="millrace"`})
	g.post("/v1/topics/"+name+"/values", "2", basic).is(http.StatusOK)
	g.post("/v1/topics/"+name+"x/values", "3", basic).fails(apierr.Forbidden, "write or admin")
	equal(t, g.withoutTokens.values("/v1/topics/"+name+"/records"), "2")
	g.withoutTokens.get("/v1/topics/" + name + "x").fails(apierr.TopicNotFound)
}

func TestOnlyEventStreamsTakeAReadOnlyTokenInTheURL(t *testing.T) {
	g := newServerWithTokens(t, Config{})
	topic := g.withoutTokens.topic()
	g.withoutTokens.put(topic, 0, `"seen"`)
	events, reader := topic+"/records?format=sse&limit=1&access_token=", g.secret("read:*")
	for _, a := range []testReply{
		g.get(events + reader),
		g.get(topic+"/partitions/0/records?limit=1&access_token="+reader, "Accept: text/event-stream"),
		g.withoutTokens.get(events + "ignored"),
	} {
		equal(t, strings.Contains(a.is(http.StatusOK).body, `"seen"`), true)
	}
	g.get(events + "wrong").fails(apierr.Unauthorized)
	g.get(events+g.secret("read:other")).fails(apierr.Forbidden, "on the topic")
	g.get(events+g.secret("consume:*")).fails(apierr.Forbidden, "nothing but read")
	g.get(events+g.secret("read:*", "write:other")).fails(apierr.Forbidden, "nothing but read")
	for _, path := range []string{topic + "/records?format=json&", topic + "/records?format=ndjson&", topic + "/partitions/0/records/0?", "/v1/topics?"} {
		g.get(path+"access_token="+reader, "Accept: text/event-stream").fails(apierr.Unauthorized, "only event streams")
	}
}

func TestRevokingATokenEndsItsStreamsAndWaits(t *testing.T) {
	g := newServerWithTokens(t, Config{})
	topic := g.withoutTokens.topic()
	name, secret := g.create("consume:*")
	other := bearer + g.secret("read:*")
	follow := func(format, header string) io.Reader {
		return g.open(http.MethodGet, topic+"/records?follow=true&limit=1&format="+format, "", header).Body //nolint:bodyclose // open closes it when the test ends
	}
	lines, events, unaffected := follow("ndjson", bearer+secret), follow("sse", bearer+secret), follow("ndjson", other)
	fetched, polled := make(chan testReply, 1), make(chan testReply, 1)
	go func() { fetched <- g.get(topic+"/records?wait=60s", bearer+secret) }()
	go func() { polled <- g.post(topic+"/poll", `{"wait":"60s"}`, bearer+secret) }()
	g.eventually("the poll has joined", func() bool {
		return g.serving.Load() == 5 && strings.Contains(g.withoutTokens.get(topic+"/groups").body, `"member_count":1`)
	})

	equal(t, access.Revoke(g.Context(), g.file, name) == nil, true)
	g.reload()
	g.eventually("the token's requests have ended", func() bool { return g.serving.Load() == 1 })
	_, linesErr := io.ReadAll(lines)
	_, eventsErr := io.ReadAll(events)
	equal(t, []bool{linesErr != nil, eventsErr != nil}, []bool{true, false})
	for _, a := range []testReply{<-fetched, <-polled} {
		if a.status != http.StatusOK { // The token may have been revoked before the request began to wait.
			a.fails(apierr.Unauthorized)
		}
	}
	g.get(topic+"/records", bearer+secret).fails(apierr.Unauthorized, "revoked")

	g.withoutTokens.put(topic, 0, `"later"`)
	rest, err := io.ReadAll(unaffected)
	equal(t, err == nil && strings.Contains(string(rest), `"later"`), true)
}

func TestPreflightsNeedNoTokenAndATokenDoesNotBypassTheOriginCheck(t *testing.T) {
	g := newServerWithTokens(t, Config{CORSOrigins: []string{"https://app.example"}})
	caller, origin := bearer+g.secret("read:*"), "Origin: https://app.example"
	preflight := g.call(http.MethodOptions, "/v1/topics", "", origin, "Access-Control-Request-Method: GET", "Access-Control-Request-Headers: authorization")
	equal(t, strings.ToLower(preflight.is(http.StatusOK).header.Get("Access-Control-Allow-Headers")), "authorization")
	for status, a := range map[int]testReply{
		http.StatusOK:           g.get("/v1/topics", origin, caller),
		http.StatusUnauthorized: g.post("/v1/topics", "", origin),
		http.StatusForbidden:    g.post("/v1/topics", "", origin, caller),
	} {
		equal(t, a.is(status).header.Get("Access-Control-Allow-Origin"), "https://app.example")
		equal(t, len(a.header.Values("WWW-Authenticate")) < 2, true)
	}
	g.get("/v1/topics", "Origin: https://other.example", caller).fails(apierr.Forbidden, "--cors-origin")
}
