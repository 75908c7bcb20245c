package cluster

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

// archive stops a broker for as long as it takes to copy its folder.
func (r *rig) archive(id int) (folder string) {
	r.Helper()
	r.stop(id)
	folder = r.TempDir()
	must(r.TB, os.CopyFS(folder, os.DirFS(r.nodes[id].config.DataDir)))
	r.start(id)
	return folder
}

// Logs are compared by epoch, so one that turns up later would pass for a copy.
func TestRestoreReusesNoEpochOfALogThatItDidNotSee(t *testing.T) {
	r := newRig(t, 1)
	topic := r.create("orders", 1, 1)
	r.produce(1, topic, "a")
	m, older := r.export(), r.archive(1)
	r.produce(1, topic, "b")
	unseen := r.state(1, topic).Epoch

	r.nodes[1].config.DataDir = older
	r.restore(m)
	r.produce(1, topic, "x")
	if epoch := r.state(1, topic).Epoch; epoch <= unseen {
		t.Errorf("x is written in epoch %d, and b was in %d", epoch, unseen)
	}
}

func TestGroupSkipsNothingThatReplacedWhatItRead(t *testing.T) {
	r := newRig(t, 1).withGroup(1, 1)
	r.put(1, 0, "a")
	older := r.archive(1)
	r.put(1, 0, "b", "c")
	r.ack(1, r.poll(1, "w", ""))
	m := r.export()
	r.nodes[1].config.DataDir = older
	r.restore(m)
	r.put(1, 0, "d", "e", "f")

	// etcd is lost again before the next export.
	r.stop(1)
	r.nodes[1].config.Etcd.Prefix = "/newer"
	must(t, m.Import(r.ctx(), r.etcdAt("/newer"), "", false))
	r.start(1)
	r.got(r.poll(1, "w", ""), "d e f")
}

func TestARestoredFolderRefusesItsOldEtcd(t *testing.T) {
	r := newRig(t, 1)
	mistaken := r.nodes[1].config
	r.restore(r.export())
	r.stop(1)
	b, err := Start(r.ctx(), mistaken)
	if err == nil {
		must(t, b.Close())
	}
	wantRefusal(t, err, "holds older metadata")
	r.start(1)
}

// Its folder may be another by the time that it starts again.
func TestRestoreWaitsAgainForABrokerThatHasStopped(t *testing.T) {
	r := newRig(t, 2)
	m := r.export()
	r.switchTo(m)
	for _, n := range r.nodes {
		alone := n.config
		alone.Etcd = r.etcdAt(newPrefix)
		if b, err := Start(r.within(time.Second), alone); err == nil {
			t.Fatal("a broker joined alone", b.Close())
		}
	}
	r.restore(m)
}

func TestRefusedStartOnTheOldEtcdLeavesAFolderItsEmbeddedOne(t *testing.T) {
	r := newRig(t, 1)
	export, node := r.export(), r.nodes[1]
	r.stop(1)
	mistaken := node.config
	must(t, export.Import(r.ctx(), EtcdConfig{}, node.config.DataDir, false))
	node.config.Etcd = EtcdConfig{}
	r.start(1)
	r.stop(1)
	_, err := Start(r.ctx(), mistaken)
	wantRefusal(t, err, "holds older metadata")
	r.start(1)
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
