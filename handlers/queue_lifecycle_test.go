package handlers

import (
	"fmt"
	"net/http"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// queueRoutes has a valid request for every route of an existing queue, except for PUT.
var queueRoutes = [][3]string{
	{"GET", "", ""}, {"PATCH", "", "{}"}, {"DELETE", "", ""}, {"GET", "/records", ""}, {"POST", "/receive", ""},
	{"POST", "/ack", `{"receipts":[]}`}, {"POST", "/retry", `{"receipts":[]}`}, {"POST", "/release", `{"receipts":[]}`},
	{"POST", "/extend", `{"receipts":[]}`}, {"POST", "/reject", `{"receipts":[]}`},
	{"POST", "/redrive", `{"all":true}`}, {"POST", "/discard", `{"all":true}`},
	{"PUT", "/offsets", `{"to":"latest"}`}, {"POST", "/elect", `{"broker":1}`},
}

func (q testQueue) everyRouteFails(code apierr.Code) {
	q.Helper()
	for _, route := range queueRoutes {
		q.call(route[0], q.path+route[1], route[2]).fails(code)
	}
}

func TestADeletedQueueIsGoneAndItsSuccessorStartsAnew(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		old := q.hold(2)
		reply := q.startWaiting(old[0])
		q.call(http.MethodDelete, q.path, "").is(http.StatusNoContent)
		reply().fails(apierr.QueueNotFound)
		q.everyRouteFails(apierr.QueueNotFound)

		q.call(http.MethodPut, q.path, "").is(http.StatusCreated)
		equal(t, q.offers("0 0")[1].Attempt, 1)
		q.send("ack", old).listsStale(old)
	})
}

func TestDeletingATopicDeletesItsQueues(t *testing.T) {
	directAndForwarded(t, "", func(t *testing.T, q testQueue) {
		old := q.hold(2)
		reply := q.startWaiting(old[0])
		q.call(http.MethodDelete, q.topicPath, "").is(http.StatusNoContent)
		reply().fails(apierr.TopicNotFound)
		q.everyRouteFails(apierr.TopicNotFound)
		q.call(http.MethodPut, q.path, "").fails(apierr.TopicNotFound)

		q.namedTopic(path.Base(q.topicPath))
		q.everyRouteFails(apierr.QueueNotFound)
		equal(t, q.get(q.topicPath+"/queues").body, "{\"queues\":[]}\n")
		q.call(http.MethodPut, q.path, "").is(http.StatusCreated)
		q.hold(2)
		q.send("ack", old).listsStale(old)
		q.hasCounts("leased=2")
	})
}

func TestQueuesAreListedInPagesOfWhatTheTokenMayRead(t *testing.T) {
	g, prefix := newServerWithTokens(t, Config{}), freshName()+"-"
	for _, name := range []string{"a", "a-b", "hidden", "write", "z"} {
		topic := g.withoutTokens.namedTopic(prefix + name)
		g.withoutTokens.put(topic, 0, "1")
		for _, queue := range []string{"sms", "Mail"} {
			g.withoutTokens.call(http.MethodPut, topic+"/queues/"+queue, "").is(http.StatusCreated)
		}
	}
	caller := bearer + g.secret("read:"+prefix+"a*", "write:"+prefix+"write", "consume:"+prefix+"z")
	pages := func(path string) (names []string) {
		for page := range pagesOf(g.testServer, path, func(l openapi.QueueList) string { return l.Next }, caller) {
			names = append(names, strings.Join(endpoint.Map(page.Queues, func(q openapi.Queue) string {
				equal(t, q.Backlog, new(int64(1)))
				return strings.TrimPrefix(q.Topic, prefix) + "/" + q.Queue
			}), " "))
		}
		return names
	}
	equal(t, pages("/v1/queues?limit=3"), []string{"a/Mail a/sms a-b/Mail", "a-b/sms z/Mail z/sms"})
	equal(t, pages("/v1/topics/"+prefix+"a/queues?limit=1"), []string{"a/Mail", "a/sms"})
}

func TestNoRouteReachesAQueuesLog(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	own, _ := testServerWithOwnBroker(t, cluster.Config{DataDir: dir})
	g := testServerOn(t, own.server.env.Broker, Config{AutoCreateTopics: true})
	q := g.queue(g.topic(), "")
	held := q.hold(1)
	folders, _ := filepath.Glob(filepath.Join(dir, "_queue.*-0"))
	if len(folders) != 1 {
		t.Fatalf("the queue's log is in %q", folders)
	}
	name := strings.TrimSuffix(filepath.Base(folders[0]), "-0")

	bodies := map[string]string{"records": envelope(`{"value":1}`), "values": "1", "elect": `{"broker":1}`, "offsets": `{"to":"latest"}`}
	for route, item := range loadSpec().Paths.Map() {
		for method := range item.Operations() {
			target := regexp.MustCompile(`{\w+}`).ReplaceAllString(strings.Replace(route, "{topic}", name, 1), "0")
			if strings.Contains(route, "{topic}") {
				want := apierr.TopicNotFound
				if method == http.MethodPost && (path.Base(route) == "records" || path.Base(route) == "values") {
					want = apierr.InvalidRequest // A produce tries to create the topic, which the name forbids.
				}
				g.call(method, target, bodies[path.Base(route)]).fails(want, name)
			} else if method == http.MethodGet && strings.Contains(g.get(target).body, "_queue.") {
				t.Errorf("GET %s shows the queue's log", route)
			}
		}
	}
	g.post("/v1/topics", fmt.Sprintf(`{"name":%q}`, name)).fails(apierr.InvalidRequest, "must start with a letter or digit")
	equal(t, len(as[openapi.TopicList](g.get("/v1/topics")).Topics), 1)
	g.post(q.topicPath+"/queues/typo/receive", "").fails(apierr.QueueNotFound, "PUT "+q.topicPath+"/queues/typo")
	g.call(http.MethodPut, "/v1/topics/typo/queues/mail", "").fails(apierr.TopicNotFound)
	q.report("ack", held)
}

func TestAStoppedBrokerShowsAsErrorsOrAsAnOfflineQueue(t *testing.T) {
	t.Parallel()
	etcd := startEtcd(t)
	first, _ := joinCluster(t, 1, etcd)
	_, stopSecond := joinCluster(t, 2, etcd)
	g := testServerOn(t, first, Config{})
	g.eventually("both are live", func() bool { return len(first.Status().Brokers) == 2 })
	topic := g.topic(`"partitions":2`)
	local := *as[openapi.Partition](g.get(topic + "/partitions/0")).Leader - 1
	running, offline := g.queue(topic, ""), g.queue(topic, "")
	if *running.describe().Owner == 2 {
		running, offline = offline, running
	}
	g.put(topic, local, "1")
	g.put(topic, 1-local, "2")
	stopSecond()
	g.eventually("the queue has no owner", func() bool { return offline.describe().Owner == nil })

	reply := running.post(running.path+"/receive", `{"limit":9}`)
	running.report("ack", reply.carries("1"))
	for _, failures := range [][]openapi.PartitionError{as[openapi.ReceiveReply](reply).Errors, running.describe().Errors} {
		equal(t, endpoint.Map(failures, func(f openapi.PartitionError) int { return f.Partition }), []int{1 - local})
	}

	d := offline.describe()
	equal(t, []any{d.State, d.Backlog, strings.Contains(d.Reason, d.Queue)}, []any{openapi.QueueOffline, nil, true})
	equal(t, len(as[openapi.QueueList](g.get("/v1/queues")).Queues), 2)
	g.post(offline.path+"/receive", "").fails(apierr.LeaderUnavailable, d.Queue)
	for _, q := range []testQueue{running, offline} {
		g.call(http.MethodPut, q.path, g.get(q.path).body).is(http.StatusOK)
		g.call(http.MethodDelete, q.path, "").is(http.StatusNoContent)
	}
}
