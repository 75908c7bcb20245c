package cluster

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const outdatedCause = "etcd holds older metadata"

// restorableCluster is one broker on an etcd whose data folder can be copied and replaced.
type restorableCluster struct {
	*testCluster
	broker  *node
	server  *Etcd
	etcdDir string
}

func newRestorableCluster(t *testing.T) *restorableCluster {
	t.Parallel()
	rc := &restorableCluster{testCluster: &testCluster{TB: t, log: slog.NewTextHandler(t.Output(), nil), nodes: map[int]*node{}}}
	rc.add(1)
	rc.broker = rc.nodes[1]
	rc.startEtcd(t.TempDir())
	rc.start(1)
	return rc
}

func (rc *restorableCluster) startEtcd(dir string) {
	server, err := StartEtcd(rc.ctx(), dir, "http://127.0.0.1:0", nil)
	must(rc.TB, err)
	rc.Cleanup(func() {
		if rc.server == server {
			rc.broker.close(rc.TB)
			rc.stopEtcd()
		}
	})
	rc.server, rc.etcdDir, rc.etcd = server, dir, server.Endpoints()[0]
	rc.broker.toEtcd.point(strings.TrimPrefix(rc.etcd, "http://"))
	rc.broker.toEtcd.heal()
}

func (rc *restorableCluster) stopEtcd() {
	rc.broker.toEtcd.cut()
	must(rc.TB, rc.server.Close())
	rc.server = nil
}

// snapshot stops etcd for as long as it takes to copy its data folder, and returns the copy.
func (rc *restorableCluster) snapshot() (dir string) {
	rc.stopEtcd()
	dir = rc.copyOf(rc.etcdDir)
	rc.startEtcd(rc.etcdDir)
	return dir
}

func (rc *restorableCluster) copyOf(folder string) string {
	dir := rc.TempDir()
	must(rc.TB, os.CopyFS(dir, os.DirFS(folder)))
	return dir
}

func (rc *restorableCluster) restoreEtcd(snapshot string) {
	rc.stopEtcd()
	rc.startEtcd(snapshot)
}

// awaitIdle waits until the broker has no more changes of the metadata to make or to record.
func (rc *restorableCluster) awaitIdle() {
	rc.awaitInSync()
	rc.eventually("there is a controller", func() bool { return rc.broker.Status().Controller != 0 })
	_, err := rc.broker.cache.Sync(rc.ctx())
	must(rc.TB, err)
	must(rc.TB, rc.broker.recorder.RecordCurrentView(rc.ctx()))
}

func TestRunningBrokerRefusesCallsAfterEtcdIsRestored(t *testing.T) {
	rc := newRestorableCluster(t)
	topic := rc.create("orders", 1, 1)
	snapshot := rc.snapshot()
	rc.create("later", 1, 1)
	rc.restoreEtcd(snapshot)

	rc.eventually("the broker notices", func() bool { return rc.broker.MetadataOutdated() != nil })
	_, createErr := rc.broker.CreateTopic(rc.ctx(), "new", TopicSettings{})
	_, readErr := rc.broker.Read(rc.ctx(), topic, query(0, 0), nil)
	for _, err := range []error{rc.broker.Ready(false), rc.tryProduce(1, topic, "", "a").Err, readErr, createErr, rc.broker.DeleteTopic(rc.ctx(), "orders")} {
		wantCode(t, err, apierr.MetadataUnavailable)
		wantRefusal(t, err, outdatedCause)
	}
}

// The broker is killed as soon as the change is confirmed, so the counter must be on disk by then.
func TestRestoreToJustBeforeAConfirmedChangeIsNoticedAfterACrash(t *testing.T) {
	rc := newRestorableCluster(t)
	rc.awaitIdle()
	snapshot := rc.snapshot()
	topic := rc.create("later", 1, 1)
	identity := filepath.Join(rc.broker.config.DataDir, "identity.json")
	atConfirmation, err := os.ReadFile(identity)
	must(t, err)
	rc.produce(1, topic, "a")
	rc.kill(1)
	must(t, os.WriteFile(identity, atConfirmation, 0o600))
	rc.restoreEtcd(snapshot)

	for range 2 { // The first refusal must not make the second start accept the metadata.
		rc.start(1)
		wantRefusal(t, rc.broker.Ready(false), outdatedCause)
		rc.broker.close(t)
		rc.awaitOnDisk(1, topic, "a")
	}
}

// An export from a restored etcd has a recent date, and here no log has a newer leader epoch.
func TestImportFromARestoredEtcdLiftsItsOldRetention(t *testing.T) {
	rc := newRestorableCluster(t)
	topic := rc.create("orders", 1, 1)
	rc.produce(1, topic, "a")
	snapshot := rc.snapshot()
	_, err := rc.broker.AlterTopic(rc.ctx(), "orders", TopicSettings{Retention: new(10 * topic.Retention)})
	must(t, err)
	rc.restoreEtcd(snapshot)
	rc.eventually("the broker notices", func() bool { return rc.broker.MetadataOutdated() != nil })

	rc.restore(rc.export())
	if now, err := rc.broker.Topic("orders"); err != nil || now.Retention != 0 {
		t.Fatalf("got %+v, %v, want no retention", now, err)
	}
	rc.produce(1, topic, "b")
	rc.wantRecords(1, topic, "a", "b")
}

// The recovery is into an empty prefix, where the broker's counter starts anew.
func TestASnapshotFromBeforeARecoveryIsNoticed(t *testing.T) {
	rc := newRestorableCluster(t)
	topic := rc.create("orders", 1, 1)
	rc.produce(1, topic, "a")
	rc.awaitIdle()
	before := rc.broker.client.Counter()
	rc.recoverInto(newPrefix)
	rc.start(1)
	rc.wantRecords(1, topic, "a")
	rc.awaitIdle()
	if now := rc.broker.client.Counter(); now <= before {
		t.Fatalf("the counter went from %d to %d", before, now)
	}
	rc.stop(1)
	old := rc.broker.config
	old.Etcd = rc.etcdAt("")
	_, err := Start(rc.ctx(), old)
	wantRefusal(t, err, "millrace cluster recover")
}

func TestViewFollowsARestoredEtcdThatLostNoChange(t *testing.T) {
	rc := newRestorableCluster(t)
	rc.awaitIdle()
	snapshot, counter := rc.snapshot(), rc.broker.client.Counter()

	// Writes outside state/, such as commits, and a reconnection raise the view's revision.
	var revision int64
	for range 20 {
		reply, err := rc.broker.client.Txn(rc.ctx(), nil, metastore.Put("/other", 0))
		must(t, err)
		revision = reply.Header.Revision
	}
	rc.restoreEtcd(rc.etcdDir)
	_, err := rc.broker.cache.AwaitRevision(rc.ctx(), revision)
	must(t, err)
	must(t, rc.broker.recorder.RecordCurrentView(rc.ctx()))
	if now := rc.broker.client.Counter(); now != counter {
		t.Fatalf("the idle broker advanced its counter from %d to %d", counter, now)
	}

	rc.restoreEtcd(snapshot)
	_, err = rc.broker.cache.Await(rc.ctx(), func(v *meta.View) bool { return v.Revision < revision })
	must(t, err)
	rc.awaitIdle()
	rc.produce(1, rc.create("orders", 1, 1), "a")
}

func TestAnOlderOrEmptyDataFolderIsNotMistakenForARestore(t *testing.T) {
	rc := newRestorableCluster(t)
	topic := rc.create("orders", 1, 1)
	rc.produce(1, topic, "a")
	rc.stop(1)
	newest, older := rc.broker.config.DataDir, rc.copyOf(rc.broker.config.DataDir)
	for i, folder := range []string{newest, older, newest, t.TempDir(), newest} {
		rc.broker.config.DataDir = folder
		rc.start(1)
		must(t, rc.broker.Ready(false))
		rc.create("topic"+strings.Repeat("x", i), 1, 1)
		rc.broker.close(t)
	}
	rc.awaitOnDisk(1, topic, "a")
}
