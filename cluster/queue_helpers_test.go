package cluster

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/queue"
	"github.com/millrace-mq/millrace/store"
)

// queueFixture is a cluster that has the topic "jobs" with the queue "work".
type queueFixture struct {
	*testCluster
	jobs Topic
}

// newQueueFixture creates the topic and the queue. Failed records come back with no backoff.
func (tc *testCluster) newQueueFixture(partitions, replicas int) *queueFixture {
	tc.Helper()
	f := &queueFixture{testCluster: tc, jobs: tc.create("jobs", partitions, replicas)}
	f.createQueue("work")
	return f
}

func (f *queueFixture) createQueue(name string) {
	f.Helper()
	_, err := f.via(f.running()[0]).PutQueue(f.ctx(), f.jobs, name, OriginEarliest, QueueSettings{BackoffMin: new(time.Duration(0))})
	must(f.TB, err)
}

func (f *queueFixture) via(id int) *Queues { return f.nodes[id].Queues() }

// add appends records to a partition. A record that is written "k=v" has the key k and the value "k=v".
func (f *queueFixture) add(via, partition int, values ...string) {
	f.Helper()
	var builder store.Builder
	for _, value := range values {
		record := store.Record{Value: []byte(`"` + value + `"`)}
		if key, _, keyed := strings.Cut(value, "="); keyed {
			record.KeyKind, record.Key = store.TextKey, []byte(key)
		}
		builder.Add(&record)
	}
	must(f.TB, f.nodes[via].Produce(f.ctx(), f.jobs, []Share{{Partition: partition, Batch: builder.Finish(""), ExpectedOffset: store.AnyOffset}})[0].Err)
}

// leases is the reply to a receive.
type leases struct {
	Received
	// text has each record as "value#attempt", separated by spaces.
	text     string
	receipts []string
}

func (f *queueFixture) tryReceive(ctx context.Context, via int, r ReceiveRequest) (leases, error) {
	return receiveLeases(ctx, f.via(via), f.jobs, "work", r)
}

func receiveLeases(ctx context.Context, via *Queues, t Topic, name string, r ReceiveRequest) (l leases, err error) {
	r.MaxBytes, r.EndWait = 64<<20, context.Background()
	err = via.Receive(ctx, t, name, r, func(received *Received) error {
		var texts []string
		for i, lease := range received.Leases {
			texts = append(texts, fmt.Sprintf("%s#%d", strings.Trim(string(received.Records[i].Value), `"`), lease.Attempt))
			l.receipts = append(l.receipts, string(received.AppendReceipt(nil, i)))
		}
		l.Received, l.text = *received, strings.Join(texts, " ")
		return nil
	})
	return l, err
}

// wantReceive receives with the request, and expects the records in want, as in leases.text.
func (f *queueFixture) wantReceive(via int, r ReceiveRequest, want string) leases {
	f.Helper()
	l, err := f.tryReceive(f.ctx(), via, r)
	if must(f.TB, err); l.text != want {
		f.Fatalf("broker %d delivers %q with the failures %v, want %q", via, l.text, l.Failures, want)
	}
	return l
}

// report sends an outcome, and returns how many of its receipts were stale.
func (f *queueFixture) report(via int, kind string, receipts ...string) int {
	f.Helper()
	stale, err := f.via(via).Report(f.ctx(), f.jobs, "work", QueueOutcome{Kind: kind, Receipts: receipts})
	must(f.TB, err)
	return len(stale)
}

// describeQueue waits until the queue has an owner that answers.
func (f *queueFixture) describeQueue(via int) (d QueueDescription) {
	f.Helper()
	f.eventually("the queue's owner answers", func() bool {
		var err error
		d, err = f.via(via).Describe(f.ctx(), f.jobs, "work")
		return err == nil && d.Counts != nil
	})
	return d
}

func (f *queueFixture) counts(via int) *queue.Counts { return f.describeQueue(via).Counts }

// makeOwner elects a broker as the queue's owner.
func (f *queueFixture) makeOwner(id int) {
	f.Helper()
	f.awaitInSync()
	must(f.TB, f.via(id).ElectQueueOwner(f.ctx(), f.jobs, "work", id, false))
}

func (f *queueFixture) logFolder(id int) string {
	q, _ := f.nodes[f.running()[0]].cache.View().Queue(f.jobs.ID, "work")
	return filepath.Join(f.nodes[id].config.DataDir, "_queue."+q.ID+"-0")
}

// logRange returns the first offset in a broker's copy of the queue's log, and the offset after the last.
func (f *queueFixture) logRange(id int) (start, end int64) {
	start = -1
	_, _ = store.Inspect(f.logFolder(id), func(_ string, _ int64, b store.Batch) error { // A file may be dropped meanwhile.
		if end = b.NextOffset(); start < 0 {
			start = b.BaseOffset()
		}
		return nil
	})
	return start, end
}
