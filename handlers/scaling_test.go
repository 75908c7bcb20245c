package handlers

import (
	"fmt"
	"net/http"
	"path"
	"path/filepath"
	"testing"

	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestScalingRoutes(t *testing.T) {
	t.Parallel()
	etcd := startEtcd(t)
	first, _ := joinCluster(t, 1, etcd)
	g := testServerOn(t, first, Config{})
	topic := g.topic(`"partitions":2`)
	g.put(topic, 0, `"a"`)
	g.put(topic, 1, `"b"`)
	g.post("/v1/brokers/1/drain", "").fails(apierr.NotEnoughBrokers, "nowhere to go")
	g.post("/v1/brokers/2/drain", "").fails(apierr.BrokerNotFound)
	g.post("/v1/brokers/two/drain", "").fails(apierr.InvalidRequest, "id")
	g.post("/v1/cluster/rebalance", `{"dryrun":true}`).fails(apierr.InvalidRequest, "dryrun")

	_, stopSecond := joinCluster(t, 2, etcd)
	broker := func(id int) openapi.Broker { return as[openapi.Cluster](g.get("/v1/cluster")).Brokers[id-1] }
	plan := as[openapi.MovePlan](g.post("/v1/cluster/rebalance", `{"dry_run":true}`).is(http.StatusOK))
	move := plan.Moves[0]
	equal(t, []any{len(plan.Moves), move.Topic, move.From, move.To, move.CopiedBytes, *move.TotalBytes > 0}, []any{1, path.Base(topic), 1, 2, 0, true})
	equal(t, plan.Leaders, []openapi.LeaderChange{{Topic: move.Topic, Partition: move.Partition, From: 1, To: 2}})
	equal(t, len(as[openapi.MoveList](g.post("/v1/brokers/1/drain", `{"dry_run":true}`).is(http.StatusOK)).Moves), 2)
	equal(t, []any{g.get("/v1/cluster/moves").body, broker(1).Draining}, []any{"{\"moves\":[]}\n", false})

	g.post("/v1/cluster/rebalance", "").is(http.StatusAccepted)
	g.eventually("one has moved", func() bool { return broker(1).Replicas == 1 })
	g.post("/v1/brokers/2/drain", "").is(http.StatusAccepted)
	g.eventually("it is back", func() bool { return broker(2).Replicas == 0 })
	g.call(http.MethodDelete, "/v1/cluster/moves", "").is(http.StatusNoContent)
	equal(t, broker(2).Draining, true) // A broker stays marked as draining after its drain has finished.
	g.call(http.MethodDelete, "/v1/brokers/2", "").fails(apierr.Conflict, "running")
	g.call(http.MethodDelete, "/v1/brokers/2/drain", "").is(http.StatusNoContent)

	// The moves of a partition without a leader stay listed.
	g.post("/v1/brokers/1/drain", "").is(http.StatusAccepted)
	g.eventually("both have moved", func() bool { return broker(1).Replicas == 0 })
	g.call(http.MethodDelete, "/v1/brokers/1/drain", "").is(http.StatusNoContent)
	stopSecond()
	g.post("/v1/brokers/2/drain", "").is(http.StatusAccepted)
	page := as[openapi.MoveList](g.get("/v1/cluster/moves?limit=1"))
	equal(t, page, openapi.MoveList{Moves: []openapi.Move{{Topic: move.Topic, From: new(2), To: new(1)}}, Next: move.Topic + "/0"})
	page = as[openapi.MoveList](g.get("/v1/cluster/moves?limit=1&after=" + page.Next))
	equal(t, page, openapi.MoveList{Moves: []openapi.Move{{Topic: move.Topic, Partition: 1, From: new(2), To: new(1)}}})
	g.get("/v1/cluster/moves?after=orders").fails(apierr.InvalidRequest, "after")
	g.call(http.MethodDelete, "/v1/brokers/2", "").fails(apierr.Conflict, "2 replicas")

	locked := serverWithTokens{testServer: g, file: filepath.Join(t.TempDir(), "tokens.json")}
	_, insider := locked.create("read:" + move.Topic)
	_, outsider := locked.create("admin:other")
	tokens, err := access.Open(locked.file)
	if err != nil {
		t.Fatal(err)
	}
	g = testServerOn(t, first, Config{Tokens: tokens})
	for secret, visible := range map[string]int{insider: 2, outsider: 0} {
		equal(t, len(as[openapi.MoveList](g.get("/v1/cluster/moves", bearer+secret)).Moves), visible)
	}
}

func TestMovesOfQueueLogsAreListedAfterTheirTopicsPartitions(t *testing.T) {
	t.Parallel()
	etcd := startEtcd(t)
	_, stopFirst := joinCluster(t, 1, etcd)
	second, _ := joinCluster(t, 2, etcd)
	g := testServerOn(t, second, Config{})
	// Everything is placed on broker 1, which then stops, so that no move can finish.
	g.post("/v1/brokers/2/drain", "").is(http.StatusAccepted)
	var want []string
	for _, name := range []string{"Z", "a", "a-b"} {
		topic := g.namedTopic(name, `"partitions":2`)
		want = append(want, name+" 0 ", name+" 1 ")
		for _, queue := range []string{"0", "mail", "sms"} {
			g.call(http.MethodPut, topic+"/queues/"+queue, "").is(http.StatusCreated)
			want = append(want, name+" 0 "+queue)
		}
	}
	g.call(http.MethodDelete, "/v1/brokers/2/drain", "").is(http.StatusNoContent)
	stopFirst()
	places := func(moves []openapi.Move) []string {
		return endpoint.Map(moves, func(m openapi.Move) string { return fmt.Sprint(m.Topic, " ", m.Partition, " ", m.Queue) })
	}
	equal(t, places(decode[openapi.MoveList](t, g.post("/v1/brokers/1/drain", "").is(http.StatusAccepted).body).Moves), want)
	for _, limit := range []int{1, 2, 100} {
		var got []string
		for page := range pagesOf(g, fmt.Sprint("/v1/cluster/moves?limit=", limit), func(l openapi.MoveList) string { return l.Next }) {
			equal(t, len(page.Moves), min(limit, len(want)-len(got)))
			got = append(got, places(page.Moves)...)
		}
		equal(t, got, want)
	}
}
