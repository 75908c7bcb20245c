package cluster

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

// recoverInto stops the brokers, stages a recovery under the prefix from broker 1's folder, and
// configures the brokers to use that prefix.
func (tc *testCluster) recoverInto(prefix string, lost ...int) {
	tc.Helper()
	for _, n := range tc.nodes {
		n.close(tc.TB)
		n.config.Etcd.Prefix = prefix
	}
	_, err := Recovery{DataDir: tc.nodes[1].config.DataDir, Etcd: tc.etcdAt(prefix), Lost: lost}.Run(tc.ctx())
	must(tc.TB, err)
}

func TestRecoveryOnABrokerThatMissedTheLatestChanges(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3).withGroup(1, 3)
	tc.produceTo(1, 0, "a")
	tc.ack(1, tc.poll(1, "w", ""))
	deleted := tc.create("again", 1, 3)
	tc.produce(1, deleted, "old")
	export := tc.export()

	tc.stop(1)
	tc.produceTo(2, 0, "b")
	must(t, tc.nodes[2].DeleteTopic(tc.ctx(), "again"))
	again := tc.create("again", 1, 2)
	tc.produce(2, again, "new")
	altered, err := tc.nodes[2].AlterTopic(tc.ctx(), "orders", TopicSettings{Retention: new(1000 * time.Hour)})
	must(t, err)

	tc.switchTo(export)
	tc.recoverInto(newPrefix, 3)
	tc.recoverInto(newPrefix)
	tc.startTogether()
	if topic, err := tc.nodes[1].Topic("orders"); err != nil || topic != altered {
		t.Errorf("got %+v, %v, want %+v", topic, err, altered)
	}
	tc.wantRecords(1, again, "new")
	tc.wantValues(tc.poll(1, "w", ""), "b")
	tc.eventually("broker 1 deletes its log of the deleted topic", func() bool {
		_, err := os.Stat(tc.folder(1, deleted))
		return os.IsNotExist(err)
	})
}

func TestRecoveryWithoutACopyUsesWhatEtcdHolds(t *testing.T) {
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	tc.produce(1, topic, "a")
	tc.stop(1)
	folder := tc.nodes[1].config.DataDir
	for _, spoil := range []func(string) error{func(path string) error { return os.Truncate(path, 20) }, os.Remove} {
		must(t, spoil(filepath.Join(folder, "metadata.copy")))
		_, err := Recovery{DataDir: folder, Etcd: tc.etcdAt(newPrefix)}.Run(tc.ctx())
		wantRefusal(t, err, "neither etcd nor the data folder")

		tc.recoverInto("")
		tc.start(1)
		tc.wantRecords(1, topic, "a")
		if now, err := tc.nodes[1].Topic("orders"); err != nil || now.Retention != 0 {
			t.Errorf("got %+v, %v, want no retention", now, err)
		}
		tc.stop(1)
	}
}

func TestRecoveryRefusesTheWrongEtcdAndARunningCluster(t *testing.T) {
	tc := newTestCluster(t, 2)
	tc.add(3)
	tc.nodes[3].config.Etcd.Prefix = newPrefix
	tc.start(3)
	tc.stop(1)
	for cause, etcd := range map[string]EtcdConfig{"give --etcd": {}, "but etcd holds cluster": tc.etcdAt(newPrefix), "still registered": tc.etcdAt("")} {
		_, err := Recovery{DataDir: tc.nodes[1].config.DataDir, Etcd: etcd}.Run(tc.ctx())
		wantRefusal(t, err, cause)
	}
	tc.start(1)
}
