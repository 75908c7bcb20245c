package cluster

import (
	"reflect"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/queue"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
)

// replaceEtcd stops the brokers and points them at a new, empty etcd.
func (tc *testCluster) replaceEtcd() {
	tc.Helper()
	etcd, err := StartEtcd(tc.Context(), tc.TempDir(), "http://127.0.0.1:0", nil)
	must(tc.TB, err)
	tc.etcd = etcd.Endpoints()[0]
	for _, n := range tc.nodes {
		n.close(tc.TB)
		n.toEtcd.point(strings.TrimPrefix(tc.etcd, "http://"))
	}
	tc.Cleanup(func() {
		for _, n := range tc.nodes {
			n.close(tc.TB)
		}
		must(tc.TB, etcd.Close())
	})
}

func TestOrdinaryRestoreKeepsAllOfAQueuesState(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3).withGroup(1, 3)
	topic := tc.topic
	q, idle := tc.operateQueue(topic, "mail"), tc.operateQueue(topic, "idle")
	tc.produceEach(topic, "a")
	_, err := q.client().PutQueue(tc.ctx(), topic, "tail", topicio.OriginLatest, QueueSettings{Filter: new("offset > 0"), Paused: new(true)})
	must(t, err)
	tail := operatedQueue{testCluster: tc.testCluster, parent: topic, name: "tail"}
	settings := tail.settings()
	tc.ack(1, tc.poll(1, "w", ""))
	outdated := tc.export()

	// Everything else happens after the export, under several leaders of the topic.
	tc.produceEach(topic, "b")
	idle.finish("a", "b")
	tc.stop(1)
	tc.produceEach(topic, "c", "d", "e")
	q.finish("a", "b")
	q.report(queue.Reject, 0, q.take("c")...)
	held := q.take("d")
	q.finish("e")
	tc.start(1)
	tc.awaitInSync()
	later := tc.operateQueue(topic, "later")
	tc.awaitInSync()
	tc.kill(1, 2, 3)

	tc.restore(outdated)
	// A second restore exports and imports the losses that the first has recorded.
	tc.awaitInSync()
	again := tc.export()
	tc.replaceEtcd()
	tc.restore(again)
	q.awaitCounts(1, 1, 3)
	q.report(queue.Extend, 0, held...)
	tc.produceEach(topic, "f")
	q.finish("f")
	idle.finish("c", "d", "e", "f")
	tc.wantCommitted(1, 1)
	if got := tail.settings(); !reflect.DeepEqual(got, settings) || len(got.Starts) != 1 {
		t.Errorf("the settings are %+v, want %+v", got, settings)
	}
	if aside := tc.setAsideFolders(2); len(aside) != 1 || !strings.Contains(aside[0], later.hidden.Name) {
		t.Errorf("set aside %q, want the log of the queue that the export lacks", aside)
	}
	if p := tc.state(1, topic); p.LostDataSinceEpoch(0) {
		t.Errorf("the restore counts as accepted data loss: %+v", p)
	}
}

func TestRestoreOfAnOlderTopicMakesNoQueueSkip(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	q := tc.operateQueue(topic, "mail")
	tc.produceEach(topic, "a", "b")
	putBack := tc.backUpLog(topic)
	tc.produceEach(topic, "c", "d")
	q.finish("a")
	held := q.take("b", "c")
	q.finish("d")
	tc.stop(1)
	putBack()

	tc.restore(tc.export())
	tc.produceEach(topic, "x", "y", "z")
	q.take("x", "y", "z")
	q.report(queue.Extend, 0, held[0])
	q.report(queue.Ack, 1, held[1])
	q.awaitCounts(4, 0, 2)
}

func TestRestoreOfAnOlderQueueLogDeliversAgainFromThere(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	q := tc.operateQueue(topic, "mail")
	tc.produceEach(topic, "a")
	q.finish("a")
	putBack := tc.backUpLog(q.hidden)
	tc.produceEach(topic, "b", "c")
	q.finish("b")
	forgotten := q.take("c")
	tc.stop(1)
	putBack()

	tc.restore(tc.export())
	q.take("b", "c")
	q.report(queue.Extend, 1, forgotten...)
	q.awaitCounts(2, 0, 1)
}

func TestAQueueWhoseLogIsGoneIsOfflineUntilAnElection(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	q := tc.operateQueue(topic, "mail")
	tc.produceEach(topic, "a")
	q.finish("a")
	outdated := tc.export()
	must(t, q.client().DeleteQueue(tc.ctx(), topic, q.name))
	tc.awaitDeleted(1, q.hidden)

	tc.restore(outdated)
	tc.eventually("only the queue is offline", func() bool { return tc.nodes[1].Status().OfflinePartitions == 1 })
	if tc.nodes[1].Ready(true) == nil {
		t.Error("the broker is in sync although a queue's log has no leader")
	}
	tc.eventually("the election succeeds", func() bool { return q.client().ElectQueueOwner(tc.ctx(), topic, q.name, 1, true) == nil })
	q.finish("a")
}

func TestAnExportWithoutQueuesHasNoFieldForThem(t *testing.T) {
	m, err := ReadMetadata(strings.NewReader(validExport))
	must(t, err)
	text, err := m.Encode()
	if must(t, err); strings.Contains(string(text), "queue") {
		t.Errorf("the export is %s", text)
	}
}

const validQueue = `{"name": "mail", "id": "00000000000000b1", "lease_ms": 30000, "max_attempts": 20, "backoff_min_ms": 0,
	"backoff_max_ms": 1000, "ordered": true, "filter": "offset > 1", "max_in_flight": 10, "start": "latest",
	"starts": [{"partition": 0, "offset": 4, "leader_epoch": 2}], "log": {"replicas": [2], "isr": [2], "leader_epoch": 1}}`

var validExportWithQueue = strings.NewReplacer(`"version": 1`, `"version": 2`, `"groups"`, `"queues": [`+validQueue+`], "groups"`,
	"00000000000000a2", "00000000000000a1.00000000000000b2").Replace(validExport)

func TestABadQueueInAnExportIsRefusedWithItsCause(t *testing.T) {
	_, err := ReadMetadata(strings.NewReader(validExportWithQueue))
	must(t, err)
	for _, c := range []struct{ old, new, cause string }{
		{`"version": 2`, `"version": 1`, `queues need "version": 2`},
		{`"mail"`, `"a/b"`, `queue "a/b": name "a/b" must start`},
		{"00000000000000b1", "../b1", "id must be 16"},
		{"00000000000000b2", "00000000000000b1", "in deleted_topics too"},
		{"00000000000000b2", "00000000000000b2.x", "the queue id in a key of deleted_topics must be 16"},
		{validQueue, validQueue + "," + strings.Replace(validQueue, "mail", "other", 1), "an earlier queue has"},
		{validQueue, validQueue + "," + strings.Replace(validQueue, "b1", "b3", 1), "an earlier queue has"},
		{"30000", "0", "lease must be"},
		{"offset > 1", "offset >", "filter"},
		{`"latest"`, `"soon"`, "start must be"},
		{`"partition": 0`, `"partition": 1`, "the topic does not have"},
		{`"starts": [`, `"starts": [{"partition": 0},`, "partition 0 twice"},
		{`"offset": 4`, `"offset": -4`, "negative offset"},
		{`"leader_epoch": 2`, `"leader_epoch": 4`, "an epoch that the partition has not had"},
		{`"replicas": [2]`, `"replicas": [3]`, "log: replicas has broker 3"},
		{`"isr": [2]`, `"isr": [2], "losses": [{"leader_epoch": 1}, {"leader_epoch": 0}]`, "in order of leader_epoch"},
	} {
		_, err := ReadMetadata(strings.NewReader(strings.Replace(validExportWithQueue, c.old, c.new, 1)))
		wantRefusal(t, err, c.cause)
	}
}
