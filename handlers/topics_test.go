package handlers

import (
	"net/http"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestTopicIsCreatedChangedAndDeleted(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"replicas":null`)
	read := g.get(topic)
	got := as[openapi.Topic](read)
	want := openapi.Topic{
		Name: got.Name, ID: got.ID, Partitions: 1, Replicas: 1, MinInSync: 1,
		Retention: "168h", SegmentBytes: 256 << 20, MaxRecordBytes: 1 << 20, IdempotencyWindow: "10m", Compression: "none",
	}
	equal(t, got, want)
	equal(t, as[openapi.Topic](g.call(http.MethodPatch, topic, read.body)), want)
	equal(t, as[openapi.Topic](g.call(http.MethodPatch, topic, "")), want)

	want.Partitions = 3
	for sent, retention := range map[string]string{"forever": "forever", "90m": "1h30m", "10s": "10s", "10m": "10m"} {
		want.Retention = retention
		equal(t, as[openapi.Topic](g.call(http.MethodPatch, topic, `{"partitions":3,"retention":"`+sent+`"}`)), want)
	}

	g.put(topic, 0, "1")
	g.recreateTopic(topic)
	equal(t, g.values(topic+"/records"), "")
	g.call(http.MethodPatch, topic, read.body).fails(apierr.TopicReplaced)
	g.call(http.MethodDelete, topic, "").is(http.StatusNoContent)
	g.call(http.MethodDelete, topic, "").fails(apierr.TopicNotFound)
	g.get(topic).fails(apierr.TopicNotFound, got.Name)
}

func TestDocumentsAreReadUnderEveryTypeThatClientsSend(t *testing.T) {
	g := newTestServer(t, Config{})
	for _, mediaType := range []string{"", "application/json; charset=utf-8", "application/merge-patch+json", "application/x-www-form-urlencoded", "TEXT/PLAIN"} {
		name, header := freshName(), "Content-Type: "+mediaType
		g.post("/v1/topics", "\ufeff"+`{"name":"`+name+`"}`+"\r\n", header).is(http.StatusCreated)
		g.post("/v1/topics/"+name+"/records", "\ufeff"+envelope(`{"value":1}`), header).is(http.StatusOK)
	}
	g.post("/v1/topics", `{"name":"xml"}`, "Content-Type: application/xml").fails(apierr.UnsupportedMediaType, "application/xml")
}

func TestBadTopicsAreRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	g, _ := testServerWithOwnBroker(t, cluster.Config{DataDir: t.TempDir()})
	g.namedTopic("logs")
	for body, cause := range map[string]string{
		`{"name":".."}`:  "start with a letter or digit",
		`{"name":"a/b"}`: "A-Z a-z 0-9 . _ -",
		`{"name":"` + strings.Repeat("a", 201) + `"}`: "200",
		``:                                     "name is required",
		`[]`:                                   "must be a JSON object",
		"{\n\"name\":\"a\",\n}":                "not valid JSON",
		`{"name":"a"} x`:                       "not valid JSON",
		`{"name":7}`:                           "name must be a string",
		`{"name":"a","name":"b"}`:              `"name" is given twice`,
		`{"name":"a","partition":3}`:           `unknown field "partition"`,
		`{"name":"a","partitions":"3"}`:        "partitions must be a whole number",
		`{"name":"a","partitions":1.5}`:        "partitions must be a whole number",
		`{"name":"a","partitions":0}`:          "partitions",
		`{"name":"a","partitions":1025}`:       "1024",
		`{"name":"a","min_in_sync":2}`:         "min_in_sync",
		`{"name":"a","segment_bytes":10}`:      "4096",
		`{"name":"a","retention":3600}`:        `"168h"`,
		`{"name":"a","retention":"1w"}`:        `"168h"`,
		`{"name":"a","retention":"0s"}`:        `"forever"`,
		`{"name":"a","retention_bytes":-1}`:    "retention_bytes",
		`{"name":"a","max_record_bytes":1e99}`: "max_record_bytes",
	} {
		g.run(cause, func(g testServer) { g.post("/v1/topics", body).fails(apierr.InvalidRequest, cause) })
	}
	g.post("/v1/topics", `{"name":"logs"}`).fails(apierr.TopicExists, `"logs"`)
	g.post("/v1/topics", `{"name":"Logs"}`).fails(apierr.TopicExists, "case")
	g.post("/v1/topics", `{"name":"a","replicas":2}`).fails(apierr.NotEnoughBrokers)
	g.call(http.MethodPatch, "/v1/topics/logs", `{"name":"other"}`).fails(apierr.InvalidRequest, "name cannot be changed")
	equal(t, len(as[openapi.TopicList](g.get("/v1/topics")).Topics), 1)
}

func TestCollectionsArePaged(t *testing.T) {
	t.Parallel()
	g, _ := testServerWithOwnBroker(t, cluster.Config{DataDir: t.TempDir()})
	equal(t, g.get("/v1/topics").body, `{"topics":[]}`+"\n")
	g.namedTopic("c")
	g.namedTopic("a")
	topic := g.namedTopic("b", `"partitions":3`, `"segment_bytes":4096`)

	topics := as[openapi.TopicList](g.get("/v1/topics?limit=2"))
	equal(t, []string{topics.Topics[0].Name, topics.Topics[1].Name, topics.Next}, []string{"a", "b", "b"})
	topics = as[openapi.TopicList](g.get("/v1/topics?limit=1&after=b"))
	equal(t, []string{topics.Topics[0].Name, topics.Next}, []string{"c", ""})

	equal(t, as[openapi.PartitionList](g.get(topic+"/partitions?limit=2")).Next, "1")
	partitions := as[openapi.PartitionList](g.get(topic + "/partitions?after=1"))
	equal(t, []any{len(partitions.Partitions), partitions.Partitions[0].Partition, partitions.Next}, []any{1, 2, ""})
	equal(t, g.get(topic+"/partitions?after=2").body, `{"partitions":[]}`+"\n")

	for range 3 {
		g.put(topic, 0, quoted(5000))
	}
	equal(t, as[openapi.SegmentList](g.get(topic+"/partitions/0/segments?limit=2")).Next, "1")
	equal(t, as[openapi.SegmentList](g.get(topic + "/partitions/0/segments?after=1")).Segments[0].BaseOffset, 2)
}

func TestClusterAndPartitionsDescribeThemselves(t *testing.T) {
	g := newTestServer(t, Config{Version: "1.2.3"})
	topic := g.topic()
	g.put(topic, 0, "1 2")
	p := as[openapi.Partition](g.get(topic + "/partitions/0"))
	equal(t, []any{p.Leader, p.Replicas, p.ISR, p.StartOffset, p.EndOffset, *p.SizeBytes > 0}, []any{1, []int{1}, []int{1}, 0, 2, true})

	equal(t, *as[openapi.Partition](g.post(topic+"/partitions/0/elect", `{"broker":1}`)).Leader, 1)
	g.post(topic+"/partitions/0/elect", "").fails(apierr.InvalidRequest, "broker is required")
	g.post(topic+"/partitions/0/elect", `{"broker":-1}`).fails(apierr.InvalidRequest, "at least 1")
	g.post(topic+"/partitions/0/elect", `{"broker":9}`).fails(apierr.BrokerNotFound)

	c := as[openapi.Cluster](g.get("/v1/cluster"))
	equal(t, []any{c.Controller, len(c.Brokers), c.Brokers[0].Alive}, []any{1, 1, true})
	for _, path := range []string{"/healthz", "/readyz"} {
		equal(t, as[openapi.Health](g.get(path)), openapi.Health{Status: "ok", Version: "1.2.3"})
		g.call(http.MethodHead, path, "").is(http.StatusOK)
	}
}

func TestBrokerThatIsStoppingIsHealthyButNotReady(t *testing.T) {
	t.Parallel()
	g, _ := testServerWithOwnBroker(t, cluster.Config{DataDir: t.TempDir()})
	g.get("/readyz?in_sync=true").is(http.StatusOK)
	if err := g.server.env.Broker.HandOver(t.Context()); err != nil {
		t.Fatal(err)
	}
	g.get("/healthz").is(http.StatusOK)
	g.get("/readyz").fails(apierr.LeaderUnavailable, "shutting down")
}

func TestUnknownRoutesAndMethodsAreJSONErrors(t *testing.T) {
	g := newTestServer(t, Config{})
	g.get("/v2/topics").fails(apierr.NotFound, "/v2/topics")
	g.call("BREW", "/nowhere", "").fails(apierr.NotFound)
	g.get("/v1/topics/a%2Fb%FF").fails(apierr.TopicNotFound, "a/b")
	refused := g.call(http.MethodPut, "/v1/topics", "")
	refused.fails(apierr.MethodNotAllowed, "PUT")
	equal(t, refused.header.Get("Allow"), "GET, POST")
}
