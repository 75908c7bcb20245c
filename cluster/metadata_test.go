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

func (r *rig) etcdAt(prefix string) EtcdConfig {
	return EtcdConfig{Endpoints: []string{r.etcd}, Prefix: prefix}
}

// export goes by way of the file's text.
func (r *rig) export() Metadata {
	r.Helper()
	exported, err := ExportMetadata(r.ctx(), r.etcdAt(r.nodes[1].config.Etcd.Prefix), "")
	must(r.TB, err)
	text, err := exported.Encode()
	must(r.TB, err)
	read, err := ReadMetadata(bytes.NewReader(text))
	must(r.TB, err)
	return read
}

// switchTo stops the brokers, and points them at an import under newPrefix.
func (r *rig) switchTo(m Metadata) {
	r.Helper()
	for _, n := range r.nodes {
		n.close(r.TB)
		n.config.Etcd.Prefix = newPrefix
	}
	must(r.TB, m.Import(r.ctx(), r.etcdAt(newPrefix), "", false))
}

// restore imports and starts every broker at once, since each waits for the others.
func (r *rig) restore(m Metadata) {
	r.Helper()
	r.switchTo(m)
	var starting sync.WaitGroup
	for id := range r.nodes {
		starting.Go(func() { r.start(id) })
	}
	if starting.Wait(); r.Failed() {
		r.FailNow()
	}
	for id := range r.nodes {
		r.awaitSeen(id)
	}
}

func wantRefusal(t testing.TB, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Fatalf("got %v, want an error with %q", err, cause)
	}
}

func TestRestoreKeepsOffsetsAndEndsEveryAck(t *testing.T) {
	r := newRig(t, 3).withGroup(1, 3)
	r.put(1, 0, "a")
	r.ack(1, r.poll(1, "w", ""))
	r.put(1, 0, "b")
	unacknowledged := r.poll(1, "w", "")
	id := r.nodes[1].Status().ID

	r.restore(r.export())
	r.awaitInSync()
	if topic, err := r.nodes[2].Topic("orders"); err != nil || topic != r.topic || r.nodes[2].Status().ID != id {
		t.Fatalf("got %+v, %v, want %+v in the same cluster", topic, err, r.topic)
	}
	r.got(r.poll(2, "w", ""), "b")
	_, err := r.nodes[2].Ack(r.ctx(), r.topic, "g", unacknowledged.Ack, nil)
	wantCode(t, err, apierr.InvalidRequest)
	r.committed(3, 1)
}

func TestOutdatedExportLosesNoRecord(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	r.produce(1, topic, "a")
	outdated := r.export()
	grown, err := r.nodes[1].AlterTopic(r.ctx(), "orders", TopicSettings{Partitions: new(2)})
	must(t, err)
	must(t, r.nodes[1].Produce(r.ctx(), grown, []Share{share(1, "", "x")})[0].Err)

	// The exported leader falls behind, under epochs that the export does not know.
	r.stop(1)
	r.produce(2, topic, "b")
	r.stop(2)
	r.start(2)
	r.produce(2, topic, "c")
	later := r.create("later", 1, 2)
	r.produce(2, later, "y")

	r.restore(outdated)
	r.produce(1, topic, "d")
	for id := range r.nodes {
		r.awaitOnDisk(id, topic, "a", "b", "c", "d")
	}
	if now, err := r.nodes[1].Topic("orders"); err != nil || now.Retention != 0 || strings.Join(r.readAll(1, now, 1), "") != "x" {
		t.Errorf("got %+v, %v, want the added partition and no retention", now, err)
	}
	if _, err := os.Stat(filepath.Join(r.nodes[2].config.DataDir, "aside", "later-0.1")); err != nil {
		t.Errorf("the topic that the export lacks is not set aside: %v", err)
	}
}

func TestOutdatedOrderDropsNoCopy(t *testing.T) {
	r := newRig(t, 2)
	topic := r.create("orders", 1, 1)
	r.produce(1, topic, "a")
	// As it stood after a move to broker 2, which a later move has undone.
	outdated := r.export()
	outdated.file.Topics[0].Placement[0] = meta.Placement{Replicas: []int{2}, ISR: []int{2}, Dropped: []int{1}}
	outdated.file.ExportedAt = outdated.file.ExportedAt.Add(-time.Hour)

	r.restore(outdated)
	r.produce(2, topic, "b")
	r.awaitOnDisk(1, topic, "a", "b")
}

func TestRestoreOfOlderLogsMakesNoGroupSkip(t *testing.T) {
	r := newRig(t, 1).withGroup(1, 1)
	r.put(1, 0, "a")
	r.stop(1)
	older := t.TempDir()
	must(t, os.CopyFS(older, os.DirFS(r.nodes[1].config.DataDir)))
	r.start(1)
	r.put(1, 0, "b", "c")
	r.ack(1, r.poll(1, "w", ""))

	r.nodes[1].config.DataDir = older
	r.restore(r.export())
	r.put(1, 0, "d", "e", "f")
	r.got(r.poll(1, "w", ""), "d e f")
}

func TestNoBrokerJoinsBeforeAllHaveReported(t *testing.T) {
	r := newRig(t, 2)
	topic := r.create("orders", 1, 2)
	r.produce(1, topic, "a")
	m := r.export()
	r.switchTo(m)

	alone := r.nodes[1].config
	alone.Etcd = r.etcdAt(newPrefix)
	if b, err := Start(r.within(time.Second), alone); err == nil {
		t.Fatal("a broker joined alone", b.Close())
	}
	_, err := ExportMetadata(r.ctx(), alone.Etcd, "")
	wantRefusal(t, err, "have not taken up yet")

	// The import may be repeated, and an empty folder stands in for a lost one.
	r.nodes[2].config.DataDir = t.TempDir()
	r.restore(m)
	r.awaitOnDisk(2, topic, "a")
}

func TestImportRefusesAPrefixInUse(t *testing.T) {
	r := newRig(t, 1)
	m := r.export()
	into := func() error { return m.Import(r.ctx(), r.etcdAt(""), "", false) }
	wantRefusal(t, into(), "the running cluster")
	r.stop(1)
	wantRefusal(t, into(), "this cluster")
	m.file.ClusterID = "0123456789abcdef"
	wantRefusal(t, into(), "another cluster")
	wantRefusal(t, m.Import(r.ctx(), EtcdConfig{}, r.nodes[1].config.DataDir, false), "belongs to cluster")
	r.start(1)
}

func TestMetadataMovesIntoAnEmbeddedEtcd(t *testing.T) {
	r := newRig(t, 1)
	topic := r.create("orders", 1, 1)
	r.produce(1, topic, "a")
	m, n := r.export(), r.nodes[1]
	wantRefusal(t, m.Import(r.ctx(), EtcdConfig{}, n.config.DataDir, false), "another process is using it")
	r.stop(1)
	_, err := ExportMetadata(r.ctx(), EtcdConfig{}, n.config.DataDir)
	wantRefusal(t, err, "no data folder with etcd embedded")

	must(t, m.Import(r.ctx(), EtcdConfig{}, n.config.DataDir, false))
	n.config.Etcd = EtcdConfig{}
	r.start(1)
	r.expect(1, topic, "a")
}

const soundExport = `{
"format": "millrace-metadata", "version": 1, "exported_at": "2026-01-02T03:04:05Z", "cluster_id": "00000000000000c1",
"brokers": {"1": {"url": "http://a", "folder_id": "A"}, "2": {"url": "http://b", "folder_id": "B"}},
"topics": [{"name": "orders", "id": "00000000000000a1", "partitions": 1, "replicas": 2, "retention_ms": 0,
	"retention_bytes": 0, "segment_bytes": 4096, "max_record_bytes": 100,
	"placement": [{"replicas": [1,2], "isr": [1], "leader_epoch": 3}], "groups": {"g": [5]}}],
"deleted_topics": {"00000000000000a2": {"name": "old", "pending": [2]}}
}`

func TestABadExportIsRefusedWithItsCause(t *testing.T) {
	_, err := ReadMetadata(strings.NewReader("\uFEFF" + strings.ReplaceAll(soundExport, "\n", "\r\n")))
	must(t, err)
	for _, c := range []struct{ old, new, cause string }{
		{soundExport, "", "cut short"},
		{soundExport, "[]", "not the JSON object"},
		{soundExport, `{"version": 1, "tokens": []}`, "not from millrace metadata export"},
		{"[2]}}\n}", "[2", "line 7: the file is cut short"},
		{`"version": 1`, `"version": 2, "more": 1`, `"version": 2`},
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
		_, err := ReadMetadata(strings.NewReader(strings.Replace(soundExport, c.old, c.new, 1)))
		wantRefusal(t, err, c.cause)
	}
}

func FuzzReadMetadata(f *testing.F) {
	f.Add(soundExport)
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
