package cluster

import (
	"log/slog"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// newUpgradedCluster starts brokers 1 to n in a cluster that the first release founded.
func newUpgradedCluster(t *testing.T, n int) *testCluster {
	t.Parallel()
	tc := startTestCluster(t, 0, slog.NewTextHandler(t.Output(), nil))
	client, err := metastore.Connect(tc.etcdAt("").clientOptions())
	must(t, err)
	_, err = client.Txn(tc.ctx(), nil, metastore.Put("/millrace/cluster", meta.Cluster{Format: 1, ID: meta.NewID(), PeerSecret: "secret"}))
	must(t, err)
	must(t, client.Close())
	for id := 1; id <= n; id++ {
		tc.add(id)
		tc.start(id)
	}
	return tc
}

func delayedBatch(partition int) Share {
	var builder store.Builder
	builder.Add(&store.Record{Value: []byte(`"delayed"`), DelayMS: 1000})
	return Share{Partition: partition, Batch: builder.Finish(""), ExpectedOffset: store.AnyOffset}
}

func (tc *testCluster) wantFeatureLevel(want int) {
	tc.Helper()
	if got := tc.nodes[1].Status().FeatureLevel; got != want {
		tc.Fatalf("broker 1 sees feature level %d, want %d", got, want)
	}
}

func TestANewClusterStartsAtTheNewestFeatureLevel(t *testing.T) {
	newTestCluster(t, 1).wantFeatureLevel(2)
}

func TestDeliveryTimesWaitForEveryBroker(t *testing.T) {
	tc := newUpgradedCluster(t, 2)
	tc.stop(2)
	tc.eventually("broker 2 is down", func() bool { return !tc.nodes[1].Status().Brokers[1].Alive })
	topic := tc.create("orders", 2, 1)
	produce := func() []Outcome {
		return tc.nodes[1].Produce(tc.ctx(), topic, []Share{partitionBatch(0, "key", "plain"), delayedBatch(1)})
	}
	for _, outcome := range produce() {
		if wantCode(t, outcome.Err, apierr.UpgradeNeeded); outcome.Uncertain {
			t.Error("the outcome is unknown, want rejected")
		}
	}
	tc.produce(1, topic, "first")
	tc.wantRecords(1, topic, "first")
	tc.wantFeatureLevel(1)

	tc.start(2)
	for partition, outcome := range produce() {
		if want := int64(1 - partition); outcome.Err != nil || outcome.FirstOffset != want {
			t.Errorf("partition %d: got %+v, want offset %d", partition, outcome, want)
		}
	}
	tc.wantFeatureLevel(2)
}

func TestARestoreKeepsTheFeatureLevel(t *testing.T) {
	skipIfShort(t)
	for name, c := range map[string]struct {
		prepare func(*testCluster) Metadata
		want    int
	}{
		"level 1": {(*testCluster).export, 1},
		"level 2": {func(tc *testCluster) Metadata {
			must(tc.TB, tc.nodes[1].features.RaiseIfBelow(tc.ctx(), meta.Level2, "a test"))
			return tc.export()
		}, 2},
		"raised after the export": {func(tc *testCluster) Metadata {
			topic, outdated := tc.create("orders", 1, 1), tc.export()
			must(tc.TB, tc.nodes[1].Produce(tc.ctx(), topic, []Share{delayedBatch(0)})[0].Err)
			return outdated
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			tc := newUpgradedCluster(t, 1)
			tc.restore(c.prepare(tc))
			tc.wantFeatureLevel(c.want)
			if cluster, err := tc.nodes[1].client.Cluster(tc.ctx(), false); err != nil || int(cluster.Format) != c.want {
				t.Errorf("got the format %d, %v, want %d", cluster.Format, err, c.want)
			}
		})
	}
}

// A broker of the first release can register just after the level was raised, but it never serves.
func TestABrokerBelowTheClustersLevelGetsNoReplicas(t *testing.T) {
	tc := newTestCluster(t, 1)
	n := tc.nodes[1]
	registration, err := n.client.GrantLease(tc.ctx(), waitTimeout)
	must(t, err)
	revision, err := n.client.Register(tc.ctx(), 2, meta.Broker{}, meta.Broker{}, meta.Live{Registration: registration})
	must(t, err)
	_, err = n.cache.AwaitRevision(tc.ctx(), revision)
	must(t, err)
	_, err = n.CreateTopic(tc.ctx(), "orders", TopicSettings{Replicas: new(2)})
	wantCode(t, err, apierr.NotEnoughBrokers)
}
