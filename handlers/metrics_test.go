package handlers

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
)

func (g testServer) scrape(headers ...string) string {
	g.Helper()
	return g.get("/metrics", headers...).is(http.StatusOK).body
}

func scrapeAll(servers []testServer) string {
	return strings.Join(endpoint.Map(servers, func(g testServer) string { return g.scrape() }), "")
}

// sum adds up the samples of a metric whose lines have all the labels, given as name="value".
func sum(scrapes, metric string, labels ...string) (total float64) {
	for _, sample := range regexp.MustCompile(`(?m)^millrace_`+metric+`({.*})? (.*)$`).FindAllStringSubmatch(scrapes, -1) {
		if !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(sample[1], label) }) {
			value, _ := strconv.ParseFloat(sample[2], 64)
			total += value
		}
	}
	return total
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	command := exec.CommandContext(t.Context(), "promtool", args...)
	command.Stdin = strings.NewReader(input)
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, output)
	}
}

// metricNamesInFile returns the names of the metrics that a file mentions. The _bucket, _count
// and _sum series of a histogram count as one metric.
func metricNamesInFile(t *testing.T, file string) []string {
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return metricNames(string(data))
}

func metricNames(text string) []string {
	text = strings.NewReplacer("_bucket", "", "_count", "", "_sum", "").Replace(text)
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`\bmillrace_\w+`).FindAllString(text, -1))))
}

func TestAlertRulesFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "rules", "../docs/alerts.yml")
	promtool(t, "", "test", "rules", "testdata/alerts_test.yml")
}

func TestMetricsOfThreeBrokersAddUpThroughFailures(t *testing.T) {
	if testing.Short() {
		t.Skip("stopping etcd under running brokers takes about 10 seconds")
	}
	c := startThreeBrokers(t)
	g := c.servers[0]
	topic := g.topic(`"partitions":3`, `"replicas":3`)
	for partition, through := range c.servers {
		through.put(topic, partition, "1 2 3 4")
	}
	g.post(topic+"/groups/workers/poll", `{"limit":5,"auto_ack":true}`).is(http.StatusOK)
	sent := float64(12 - *as[openapi.Group](g.get(topic + "/groups/workers")).Lag)
	expect := func(servers []testServer, want map[string]float64) {
		t.Helper()
		for metric, value := range want {
			g.eventually(fmt.Sprint(metric, " adds up to ", value), func() bool { return sum(scrapeAll(servers), metric) == value })
		}
	}
	expect(c.servers[:], map[string]float64{
		"produced_records_total": 12, "consumed_records_total": sent, "group_lag_records": 12 - sent, "group_lag_complete": 3, "controller": 1,
		"partition_end_offset": 12, "partition_in_sync_replicas": 9, "fsync_duration_seconds_count": 9,
		"replica_size_bytes": 3 * sum(scrapeAll(c.servers[:]), "produced_bytes_total"), "cluster_under_replicated_partitions": 0, "leader_changes_total": 0,
	})

	g.call(http.MethodPut, topic+"/queues/mail", "").is(http.StatusCreated)
	g.post(topic+"/queues/mail/receive", `{"limit":1,"wait":"20s","lease":"1h"}`).is(http.StatusOK)
	expect(c.servers[:], map[string]float64{"queue_backlog_records": 11, "queue_leased_records": 1, "queue_in_sync_replicas": 3, "queue_offline": 0})
	equal(t, strings.Contains(scrapeAll(c.servers[:]), "_queue."), false)

	pushing := g.pushQueue(`{"push":{"url":"URL"}}`, answerOK)
	pushing.deliver()
	expect(c.servers[:], map[string]float64{"queue_push_requests_total": 1, "queue_push_reply_duration_seconds_count": 1, "queue_push_backing_off": 0})

	table, err := g.server.env.Broker.CreateTopic(t.Context(), "table", cluster.TopicSettings{Compact: new(true)})
	equal(t, err, nil)
	names := metricNames(scrapeAll(c.servers[:]) + testServerOn(t, sharedBroker, Config{}).scrape()) // Only that one embeds etcd.
	equal(t, metricNamesInFile(t, "../docs/reference/metrics.md"), names)
	for _, name := range metricNamesInFile(t, "../docs/alerts.yml") {
		if !slices.Contains(names, name) {
			t.Errorf("an alert rule names %s, which no scrape has", name)
		}
	}
	g.run("promtool", func(g testServer) {
		for _, broker := range c.servers {
			promtool(g.T, broker.scrape(), "check", "metrics")
		}
	})

	g.call(http.MethodDelete, "/v1/topics/"+table.Name, "").is(http.StatusNoContent)
	g.call(http.MethodDelete, pushing.topicPath, "").is(http.StatusNoContent)
	g.call(http.MethodDelete, topic+"/queues/mail", "").is(http.StatusNoContent)
	g.topic(`"partitions":3`, `"replicas":1`)
	c.stops[2]()
	expect(c.servers[:2], map[string]float64{"leader_changes_total": 1, "group_lag_records": 12 - sent, "partition_end_offset": 12})
	expect(c.servers[:1], map[string]float64{"cluster_offline_partitions": 1, "cluster_under_replicated_partitions": 4})
	expect(c.servers[:1], map[string]float64{"cluster_feature_level": 2, "broker_feature_level": 2})
	equal(t, sum(g.scrape(), "cluster_brokers", `state="down"`), 1)

	c.stopEtcd()
	withoutEtcd := g.scrape()
	equal(t, []float64{sum(withoutEtcd, "group_lag_complete"), sum(withoutEtcd, "produced_records_total")}, []float64{0, 4})
}

func TestMetricsShowOnlyExistingTopicsThatTheTokenMaySee(t *testing.T) {
	g := newServerWithTokens(t, Config{})
	read, written, other := g.withoutTokens.topic(), g.withoutTokens.topic(), g.withoutTokens.topic()
	for _, topic := range []string{read, written, other} {
		g.withoutTokens.put(topic, 0, "1")
		g.withoutTokens.post(topic+"/poll", "").is(http.StatusOK)
		g.withoutTokens.call(http.MethodPut, topic+"/queues/mail", `{"paused":true}`).is(http.StatusCreated)
	}
	token := bearer + g.secret("read:"+path.Base(read), "write:"+path.Base(written))
	g.eventually("the lag is known", func() bool { return sum(g.scrape(token), "group_lag_complete") == 1 })
	scrape := g.scrape(token)
	equal(t, []float64{sum(scrape, "produced_records_total"), sum(scrape, "partition_end_offset"), sum(scrape, "group_lag_records")}, []float64{2, 2, 1})
	equal(t, []float64{sum(scrape, "queue_paused"), sum(scrape, "queue_min_in_sync_replicas")}, []float64{1, 1})

	g.withoutTokens.call(http.MethodDelete, written, "").is(http.StatusNoContent)
	g.withoutTokens.recreateTopic(read)
	scrape = g.scrape(token)
	equal(t, []any{strings.Contains(scrape, strconv.Quote(path.Base(written))), sum(scrape, "produced_records_total")}, []any{false, 0})
}

func TestRequestMetricsUseRoutePatternsAsLabelsAndNeverClientInput(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	g.get(topic)
	g.get("/v1/topics/secret")
	g.get("/secret")
	g.call("SECRET", topic, "")
	g.call(http.MethodPut, topic, "")
	g.eventually("the requests have ended", func() bool { return g.serving.Load() == 0 })
	scrape := g.scrape()
	count := func(labels string) float64 { return sum(scrape, "http_request_duration_seconds_count", labels) }
	equal(t, []float64{
		count(`code="201",method="POST",route="/v1/topics"`), count(`code="200",method="GET",route="/v1/topics/{topic}"`),
		count(`code="404",method="GET",route="/v1/topics/{topic}"`), count(`method="other",route="other"`),
	}, []float64{1, 1, 1, 3})
	equal(t, strings.Contains(strings.ToLower(scrape), "secret"), false)
}
