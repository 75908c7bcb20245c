package cluster

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const newPrefix = "/new"

func (tc *testCluster) etcdAt(prefix string) EtcdConfig {
	return EtcdConfig{Endpoints: []string{tc.etcd}, Prefix: prefix}
}

// export exports the metadata, encodes it and reads it back, as an operator's file would be.
func (tc *testCluster) export() Metadata {
	tc.Helper()
	exported, err := ExportMetadata(tc.ctx(), tc.etcdAt(tc.nodes[1].config.Etcd.Prefix), "")
	must(tc.TB, err)
	text, err := exported.Encode()
	must(tc.TB, err)
	read, err := ReadMetadata(bytes.NewReader(text))
	must(tc.TB, err)
	return read
}

// switchTo stops the brokers, imports m under newPrefix and configures them to use that prefix.
func (tc *testCluster) switchTo(m Metadata) {
	tc.Helper()
	for _, n := range tc.nodes {
		n.close(tc.TB)
		n.config.Etcd.Prefix = newPrefix
	}
	must(tc.TB, m.Import(tc.ctx(), tc.etcdAt(newPrefix), "", false))
}

// restore imports m and starts all brokers.
func (tc *testCluster) restore(m Metadata) {
	tc.Helper()
	tc.switchTo(m)
	tc.startTogether()
}

// startTogether starts all brokers concurrently, because in a restore each waits for the others.
func (tc *testCluster) startTogether() {
	tc.Helper()
	var starting sync.WaitGroup
	for id := range tc.nodes {
		starting.Go(func() { tc.start(id) })
	}
	if starting.Wait(); tc.Failed() {
		tc.FailNow()
	}
	for id := range tc.nodes {
		tc.awaitSeen(id)
	}
}

func wantRefusal(t testing.TB, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got %v, want an error with %q", err, cause)
	}
}

func TestRestoreKeepsOffsetsAndInvalidatesOldAcks(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3).withGroup(1, 3)
	tc.produceTo(1, 0, "a")
	tc.ack(1, tc.poll(1, "w", ""))
	tc.produceTo(1, 0, "b")
	unacknowledged := tc.poll(1, "w", "")
	id := tc.nodes[1].Status().ID

	tc.restore(tc.export())
	tc.awaitInSync()
	if topic, err := tc.nodes[2].Topic("orders"); err != nil || topic != tc.topic || tc.nodes[2].Status().ID != id {
		t.Fatalf("got %+v, %v, want %+v in the same cluster", topic, err, tc.topic)
	}
	tc.wantValues(tc.poll(2, "w", ""), "b")
	_, err := tc.nodes[2].Ack(tc.ctx(), tc.topic, "g", unacknowledged.Ack, nil)
	wantCode(t, err, apierr.InvalidRequest)
	tc.wantCommitted(3, 1)
}

func TestOutdatedExportLosesNoRecord(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	tc.produce(1, topic, "a")
	outdated := tc.export()
	grown, err := tc.nodes[1].AlterTopic(tc.ctx(), "orders", TopicSettings{Partitions: new(2)})
	must(t, err)
	must(t, tc.nodes[1].Produce(tc.ctx(), grown, []Share{partitionBatch(1, "", "x")})[0].Err)

	// The broker that leads in the export falls behind, while others lead in epochs that are
	// newer than the export.
	tc.stop(1)
	tc.produce(2, topic, "b")
	tc.stop(2)
	tc.start(2)
	tc.produce(2, topic, "c")
	later := tc.create("later", 1, 2)
	tc.produce(2, later, "y")

	tc.restore(outdated)
	tc.produce(1, topic, "d")
	for id := range tc.nodes {
		tc.awaitOnDisk(id, topic, "a", "b", "c", "d")
	}
	if now, err := tc.nodes[1].Topic("orders"); err != nil || now.Retention != 0 || strings.Join(tc.readAll(1, now, 1), "") != "x" {
		t.Errorf("got %+v, %v, want the added partition and no retention", now, err)
	}
	if _, err := os.Stat(filepath.Join(tc.nodes[2].config.DataDir, "aside", "later-0.1")); err != nil {
		t.Errorf("the topic that the export lacks is not set aside: %v", err)
	}
}

func TestOutdatedExportDeletesNoReplica(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 1)
	tc.produce(1, topic, "a")
	// Fake an old export, taken after a move to broker 2. The partition has since moved back
	// to broker 1.
	outdated := tc.export()
	outdated.file.Topics[0].Placement[0] = meta.Placement{Replicas: []int{2}, ISR: []int{2}, Dropped: []int{1}}
	outdated.file.ExportedAt = outdated.file.ExportedAt.Add(-time.Hour)

	tc.restore(outdated)
	tc.produce(2, topic, "b")
	tc.awaitOnDisk(1, topic, "a", "b")
}

func TestRestoreOfOlderLogsMakesNoGroupSkip(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1).withGroup(1, 1)
	tc.produceTo(1, 0, "a")
	tc.stop(1)
	older := t.TempDir()
	must(t, os.CopyFS(older, os.DirFS(tc.nodes[1].config.DataDir)))
	tc.start(1)
	tc.produceTo(1, 0, "b", "c")
	tc.ack(1, tc.poll(1, "w", ""))

	tc.nodes[1].config.DataDir = older
	tc.restore(tc.export())
	tc.produceTo(1, 0, "d", "e", "f")
	tc.wantValues(tc.poll(1, "w", ""), "d e f")
}

func TestNoBrokerJoinsBeforeAllHaveReported(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 2)
	tc.produce(1, topic, "a")
	m := tc.export()
	tc.switchTo(m)

	alone := tc.nodes[1].config
	alone.Etcd = tc.etcdAt(newPrefix)
	if b, err := Start(tc.ctxWithTimeout(time.Second), alone); err == nil {
		t.Fatal("a broker joined alone", b.Close())
	}
	_, err := ExportMetadata(tc.ctx(), alone.Etcd, "")
	wantRefusal(t, err, "have not taken up yet")

	// The import may be repeated, and a broker whose data folder was lost may start on an
	// empty one.
	tc.nodes[2].config.DataDir = t.TempDir()
	tc.restore(m)
	tc.awaitOnDisk(2, topic, "a")
}

func TestImportRefusesAPrefixInUse(t *testing.T) {
	tc := newTestCluster(t, 1)
	m := tc.export()
	into := func() error { return m.Import(tc.ctx(), tc.etcdAt(""), "", false) }
	wantRefusal(t, into(), "the running cluster")
	tc.stop(1)
	wantRefusal(t, into(), "this cluster")
	m.file.ClusterID = "0123456789abcdef"
	wantRefusal(t, into(), "another cluster")
	wantRefusal(t, m.Import(tc.ctx(), EtcdConfig{}, tc.nodes[1].config.DataDir, false), "belongs to cluster")
	tc.start(1)
}

func TestMetadataMovesIntoAnEmbeddedEtcd(t *testing.T) {
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	tc.produce(1, topic, "a")
	m, n := tc.export(), tc.nodes[1]
	wantRefusal(t, m.Import(tc.ctx(), EtcdConfig{}, n.config.DataDir, false), "another process is using it")
	tc.stop(1)
	_, err := ExportMetadata(tc.ctx(), EtcdConfig{}, n.config.DataDir)
	wantRefusal(t, err, "no data folder with etcd embedded")

	must(t, m.Import(tc.ctx(), EtcdConfig{}, n.config.DataDir, false))
	n.config.Etcd = EtcdConfig{}
	tc.start(1)
	tc.wantRecords(1, topic, "a")
}

const validExport = `{
"format": "millrace-metadata", "version": 1, "exported_at": "2026-01-02T03:04:05Z", "cluster_id": "00000000000000c1",
"brokers": {"1": {"url": "http://a", "folder_id": "A"}, "2": {"url": "http://b", "folder_id": "B"}},
"topics": [{"name": "orders", "id": "00000000000000a1", "partitions": 1, "replicas": 2, "retention_ms": 0,
	"retention_bytes": 0, "segment_bytes": 4096, "max_record_bytes": 100,
	"placement": [{"replicas": [1,2], "isr": [1], "leader_epoch": 3}], "groups": {"g": [5]}}],
"deleted_topics": {"00000000000000a2": {"name": "old", "pending": [2]}}
}`

func TestABadExportIsRefusedWithItsCause(t *testing.T) {
	_, err := ReadMetadata(strings.NewReader("\uFEFF" + strings.ReplaceAll(validExport, "\n", "\r\n")))
	must(t, err)
	for _, c := range []struct{ old, new, cause string }{
		{validExport, "", "cut short"},
		{validExport, "[]", "not the JSON object"},
		{validExport, `{"version": 1, "tokens": []}`, "not from millrace metadata export"},
		{"[2]}}\n}", "[2", "line 7: the file is cut short"},
		{`"version": 1`, `"version": 3, "more": 1`, `"version": 3`},
		{"02T03", "02 03", "exported_at must be a time"},
		{`"isr"`, `"in_sync"`, "line 6: unknown field /topics/0/placement/0/in_sync"},
		{"[5]", `["5"]`, "/topics/0/groups/g/0 has the wrong type"},
		{"[5]", "[5, 6]", `group "g" needs an offset`},
		{"[5]", "[-1]", `group "g" needs an offset`},
		{`"g"`, `"a/b"`, `group "a/b" must start`},
		{`"orders"`, `"../x"`, "must start with a letter"},
		{"00000000000000a1", "a/../b", "id must be 16"},
		{"00000000000000a2", "00000000000000a1", "in deleted_topics too"},
		{`"partitions": 1`, `"partitions": 2`, "placement has 1"},
		{`"retention_ms": 0`, `"retention_ms": 9300000000000`, "out of range"},
		{"4096", "1", "segment_bytes must be"},
		{"[1,2]", "[1,3]", "broker 3, which is not in brokers"},
		{"[1,2]", "[1,1]", "broker 1 twice"},
		{"[1,2]", "[2]", "isr has broker 1"},
		{`"isr"`, `"dropped": [2], "isr"`, "dropped has broker 2"},
	} {
		_, err := ReadMetadata(strings.NewReader(strings.Replace(validExport, c.old, c.new, 1)))
		wantRefusal(t, err, c.cause)
	}
}

func FuzzReadMetadata(f *testing.F) {
	f.Add(validExport)
	f.Add(validExportWithQueue)
	f.Fuzz(func(t *testing.T, text string) {
		m, err := ReadMetadata(strings.NewReader(text))
		if err != nil {
			return
		}
		again, err := m.Encode()
		must(t, err)
		_, err = ReadMetadata(bytes.NewReader(again))
		must(t, err)
	})
}
