package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/queue"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
)

// operatedQueue is a queue that a test backs up, moves or deletes. Its methods call the running broker with the lowest id.
type operatedQueue struct {
	*testCluster
	parent Topic
	name   string
	// hidden is the internal topic of the queue's log, for the methods of testCluster that inspect a partition.
	hidden Topic
}

// operateQueue creates a queue whose leases outlast the test.
func (tc *testCluster) operateQueue(t Topic, name string) operatedQueue {
	tc.Helper()
	q := operatedQueue{testCluster: tc, parent: t, name: name}
	_, err := q.client().PutQueue(tc.ctx(), t, name, topicio.OriginEarliest, QueueSettings{Lease: new(time.Hour)})
	must(tc.TB, err)
	log := q.settings().LogTopic(meta.Topic{ID: t.ID})
	q.hidden = Topic{Name: log.Name, ID: log.ID}
	return q
}

func (q operatedQueue) client() *Queues { return q.nodes[q.running()[0]].Queues() }

func (q operatedQueue) settings() meta.Queue {
	settings, _ := q.nodes[q.running()[0]].cache.View().Queue(q.parent.ID, q.name)
	settings.Revision = 0
	return settings
}

// take receives one record for each of the values, checks that they are those, and returns their receipts.
func (q operatedQueue) take(want ...string) (receipts []string) {
	q.Helper()
	for _, value := range want {
		l, err := receiveLeases(q.ctx(), q.client(), q.parent, q.name, ReceiveRequest{Limit: 1, Wait: waitTimeout / 2})
		if must(q.TB, err); !strings.HasPrefix(l.text, value+"#") {
			q.Fatalf("queue %s delivers %q, want %q", q.name, l.text, value)
		}
		receipts = append(receipts, l.receipts...)
	}
	return receipts
}

// report sends an outcome, and checks how many of the receipts are stale.
func (q operatedQueue) report(kind string, wantStale int, receipts ...string) {
	q.Helper()
	stale, err := q.client().Report(q.ctx(), q.parent, q.name, QueueOutcome{Kind: kind, Receipts: receipts})
	if must(q.TB, err); len(stale) != wantStale {
		q.Fatalf("%d of %d receipts are stale for %s, want %d", len(stale), len(receipts), kind, wantStale)
	}
}

// finish receives and acknowledges the values.
func (q operatedQueue) finish(values ...string) {
	q.Helper()
	q.report(queue.Ack, 0, q.take(values...)...)
}

// awaitCounts waits until the queue has an owner that reports these counts and no backlog.
func (q operatedQueue) awaitCounts(leased, dead, done int64) {
	q.Helper()
	q.eventually("the queue has the expected counts", func() bool {
		d, err := q.client().Describe(q.ctx(), q.parent, q.name)
		c := d.Counts
		return err == nil && c != nil && len(c.Failures) == 0 && c.Backlog() == 0 && c.Leased == leased && c.Dead == dead && c.Done == done
	})
}

// backUpLog copies the folder of a topic's partition 0 on broker 1, which it restarts. The result
// puts that copy back while the broker is stopped.
func (tc *testCluster) backUpLog(t Topic) (putBack func()) {
	tc.Helper()
	tc.stop(1)
	saved := filepath.Join(tc.TempDir(), "log")
	must(tc.TB, os.CopyFS(saved, os.DirFS(tc.folder(1, t))))
	tc.start(1)
	return func() {
		must(tc.TB, os.RemoveAll(tc.folder(1, t)))
		must(tc.TB, os.Rename(saved, tc.folder(1, t)))
	}
}
