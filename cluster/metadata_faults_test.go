package cluster

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

// copyDataDir stops a broker, copies its data folder, starts it again and returns the copy's
// path.
func (tc *testCluster) copyDataDir(id int) (folder string) {
	tc.Helper()
	tc.stop(id)
	folder = tc.TempDir()
	must(tc.TB, os.CopyFS(folder, os.DirFS(tc.nodes[id].config.DataDir)))
	tc.start(id)
	return folder
}

// Logs are compared by leader epoch. If an epoch were used twice, a log that turns up after the
// restore would be taken for a matching replica although its records differ.
func TestRestoreReusesNoEpochOfALogThatItDidNotSee(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	tc.produce(1, topic, "a")
	m, older := tc.export(), tc.copyDataDir(1)
	tc.produce(1, topic, "b")
	unseen := tc.state(1, topic).Epoch

	tc.nodes[1].config.DataDir = older
	tc.restore(m)
	tc.produce(1, topic, "x")
	if epoch := tc.state(1, topic).Epoch; epoch <= unseen {
		t.Errorf("x is written in epoch %d, and b was in %d", epoch, unseen)
	}
}

func TestGroupReadsRecordsWrittenAtOffsetsThatARestoreRolledBack(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1).withGroup(1, 1)
	tc.produceTo(1, 0, "a")
	older := tc.copyDataDir(1)
	tc.produceTo(1, 0, "b", "c")
	tc.ack(1, tc.poll(1, "w", ""))
	m := tc.export()
	tc.nodes[1].config.DataDir = older
	tc.restore(m)
	tc.produceTo(1, 0, "d", "e", "f")

	// etcd is lost again before the next export.
	tc.stop(1)
	tc.nodes[1].config.Etcd.Prefix = "/newer"
	must(t, m.Import(tc.ctx(), tc.etcdAt("/newer"), "", false))
	tc.start(1)
	tc.awaitInSync()
	tc.wantValues(tc.poll(1, "w", ""), "d e f")
}

func TestARestoredFolderRefusesItsOldEtcd(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	mistaken := tc.nodes[1].config
	tc.restore(tc.export())
	tc.stop(1)
	b, err := Start(tc.ctx(), mistaken)
	if err == nil {
		must(t, b.Close())
	}
	wantRefusal(t, err, "holds older metadata")
	tc.start(1)
}

// A stopped broker's inventory must not count, because its data folder may change before it
// starts again.
func TestRestoreWaitsAgainForABrokerThatHasStopped(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2)
	m := tc.export()
	tc.switchTo(m)
	for _, n := range tc.nodes {
		alone := n.config
		alone.Etcd = tc.etcdAt(newPrefix)
		if b, err := Start(tc.ctxWithTimeout(time.Second), alone); err == nil {
			t.Fatal("a broker joined alone", b.Close())
		}
	}
	tc.restore(m)
}

func TestRefusedStartOnTheOldEtcdKeepsTheEmbeddedEtcdUsable(t *testing.T) {
	tc := newTestCluster(t, 1)
	export, node := tc.export(), tc.nodes[1]
	tc.stop(1)
	mistaken := node.config
	must(t, export.Import(tc.ctx(), EtcdConfig{}, node.config.DataDir, false))
	node.config.Etcd = EtcdConfig{}
	tc.start(1)
	tc.stop(1)
	_, err := Start(tc.ctx(), mistaken)
	wantRefusal(t, err, "holds older metadata")
	tc.start(1)
}

func TestARefusedExportWritesNothing(t *testing.T) {
	folder := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(folder, "etcd", "member"), 0o700))
	_, err := ExportMetadata(t.Context(), EtcdConfig{}, folder)
	wantRefusal(t, err, "is no data folder")
	if entries, err := os.ReadDir(folder); err != nil || len(entries) != 1 {
		t.Fatalf("the folder now holds %v (%v)", entries, err)
	}
}
