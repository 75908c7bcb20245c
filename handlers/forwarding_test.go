package handlers

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func startEtcd(t *testing.T) (endpoints []string) {
	t.Helper()
	etcd, err := cluster.StartEtcd(t.Context(), t.TempDir(), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = etcd.Close() })
	return etcd.Endpoints()
}

// joinCluster starts a broker with a Server through which other brokers can reach it. It
// returns the broker and a function that stops it.
func joinCluster(t *testing.T, id int, etcd []string) (*cluster.Broker, func()) {
	t.Helper()
	b, closeBroker, err := startClusterBroker(id, t.TempDir(), etcd)
	if err != nil {
		t.Fatal(err)
	}
	stop := sync.OnceFunc(func() {
		if err := closeBroker(); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return b, stop
}

func startClusterBroker(id int, dir string, etcd []string) (_ *cluster.Broker, stop func() error, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	web := httptest.NewUnstartedServer(nil)
	b, err := cluster.Start(ctx, cluster.Config{
		ID: id, DataDir: dir, Advertise: "http://" + web.Listener.Addr().String(),
		Etcd: cluster.EtcdConfig{Endpoints: etcd}, DefaultReplicas: 1, LeaseTTL: 10 * time.Second, PushAllow: allowLoopback(),
	})
	if err != nil {
		web.Close()
		return nil, nil, err
	}
	web.Config.Handler = New(b, Config{})
	web.Start()
	return b, func() error {
		defer web.Close()
		return b.Close()
	}, nil
}

// sharedPair returns brokers 1 and 2 of a cluster that tests share. It starts them on first use.
var sharedPair = sync.OnceValue(func() (pair [2]*cluster.Broker) {
	etcd, err := cluster.StartEtcd(context.Background(), filepath.Join(sharedDir, "etcd"), "", nil)
	if err != nil {
		log.Fatal(err)
	}
	atExit = append(atExit, etcd.Close)
	for i := range pair {
		var stop func() error
		if pair[i], stop, err = startClusterBroker(i+1, filepath.Join(sharedDir, strconv.Itoa(i+1)), etcd.Endpoints()); err != nil {
			log.Fatal(err)
		}
		atExit = append(atExit, stop)
	}
	return pair
})

func TestPartitionWithoutALeaderDoesNotStallTheOthers(t *testing.T) {
	t.Parallel()
	etcd := startEtcd(t)
	first, _ := joinCluster(t, 1, etcd)
	_, stopSecond := joinCluster(t, 2, etcd)
	g := testServerOn(t, first, Config{})
	g.eventually("both are live", func() bool {
		brokers := first.Status().Brokers
		return len(brokers) == 2 && brokers[1].Alive
	})
	topic := g.topic(`"partitions":2`)
	local, remote := 0, 1
	if *as[openapi.Partition](g.get(topic + "/partitions/0")).Leader == 2 {
		local, remote = 1, 0
	}
	following := g.stream(topic + "/records?format=ndjson&follow=true")
	g.put(topic, remote, `"forwarded"`)
	equal(t, following.nextValue(), `"forwarded"`)
	cursor := as[openapi.TopicRecords](g.get(topic + "/records")).NextCursor

	stopSecond()
	g.eventually("the partition has no leader", func() bool {
		p := as[openapi.Partition](g.get(fmt.Sprintf("%s/partitions/%d", topic, remote)))
		return p.Leader == nil && p.EndOffset == nil
	})
	page := as[openapi.TopicRecords](testServerOn(t, first, Config{}).whileWaiting(topic+"/records?wait=60s&cursor="+cursor, func() { g.put(topic, local, `"local"`) }))
	equal(t, []any{valuesOf(page.Records), len(page.Errors), page.Errors[0].Partition}, []any{`"local"`, 1, remote})
	equal(t, following.nextValue(), `"local"`)

	failure := g.post(fmt.Sprintf("%s/values?partition=%d&timeout=50ms", topic, remote), "1").fails(apierr.LeaderUnavailable)
	equal(t, failure.Partitions, []openapi.PartitionOutcome{{Partition: remote, Outcome: openapi.OutcomeRejected}})
}
