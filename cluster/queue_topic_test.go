package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/queue"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestIdleQueueWritesNothing(t *testing.T) {
	f := newTestCluster(t, 1).newQueueFixture(2, 1)
	f.add(1, 0, "a")
	f.report(1, queue.Ack, f.wantReceive(1, receiveAll, "a#1").receipts...)
	_, before := f.logRange(1)
	f.wantReceive(1, receiveAll, "")
	f.wantReceive(1, ReceiveRequest{Limit: 1, Wait: 50 * time.Millisecond}, "")
	f.add(1, 1, "unread")
	backlog := f.counts(1).Backlog()
	if _, after := f.logRange(1); after != before || backlog != 1 {
		t.Fatalf("the log grew from %d to %d, and the backlog is %d", before, after, backlog)
	}
}

func TestQueueStallsAtEitherLimitOnOpenRecordsAndRecovers(t *testing.T) {
	for name, limit := range map[string]func(*Config){
		"the queue's":  func(c *Config) { c.MaxOpenPerQueue = 3 },
		"the broker's": func(c *Config) { c.MaxOpenPerBroker = 4 },
	} {
		t.Run(name, func(t *testing.T) {
			tc := newTestCluster(t, 0)
			tc.add(1)
			limit(&tc.nodes[1].config)
			tc.start(1)
			f := tc.newQueueFixture(1, 1)
			f.add(1, 0, "k=1", "k=2", "k=3", "other")
			f.createQueue("second")
			must(t, f.via(1).Receive(f.ctx(), f.jobs, "second", ReceiveRequest{Limit: 1, MaxBytes: 1}, func(*Received) error { return nil }))

			l := f.wantReceive(1, receiveAll, "k=1#1")
			if d := f.describeQueue(1); d.State() != "stalled" || d.Counts.Backlog() != 3 {
				t.Fatalf("the queue is %s with %+v", d.State(), d.Counts)
			}
			f.wantReceive(1, ReceiveRequest{Limit: 100, Ack: l.receipts}, "k=2#1 other#1")
		})
	}
}

func TestOneBusyKeyDoesNotStopTheRecordsFarBehindIt(t *testing.T) {
	f := newTestCluster(t, 1).newQueueFixture(1, 1)
	f.add(1, 0, append(slices.Repeat([]string{"k=v"}, 60_000), "other")...)
	first := f.wantReceive(1, ReceiveRequest{Limit: 1}, "k=v#1")
	f.wantReceive(1, ReceiveRequest{Limit: 1, Wait: waitTimeout / 2}, "other#1")
	// The key's next record has left the owner's memory by now, so it is read again.
	if next := f.wantReceive(1, ReceiveRequest{Limit: 1, Ack: first.receipts}, "k=v#1"); next.Leases[0].Offset != 1 {
		t.Fatalf("the key's second delivery is offset %d", next.Leases[0].Offset)
	}
}

func TestPartitionWithoutALeaderDoesNotStopTheQueue(t *testing.T) {
	f := newTestCluster(t, 2).newQueueFixture(2, 1)
	owner := f.describeQueue(1).Owner
	other, away := 3-owner, 0
	if f.state(owner, f.jobs).Leader == owner {
		away = 1
	}
	f.add(owner, away, "retried")
	f.report(owner, queue.Retry, f.wantReceive(owner, receiveAll, "retried#1").receipts...)
	f.add(owner, away, "unread")
	f.stop(other)
	f.eventually("the partition has no leader", func() bool {
		view := f.nodes[owner].cache.View()
		return view.Leader(view.Partition(meta.PartitionKey{TopicID: f.jobs.ID, Index: away})) == 0
	})

	f.add(owner, 1-away, "here")
	l := f.wantReceive(owner, receiveAll, "here#1")
	if len(l.Failures) != 1 || l.Failures[0].Partition != away || l.Failures[0].Err.Code != apierr.LeaderUnavailable {
		t.Fatalf("the failures are %+v", l.Failures)
	}
	f.start(other)
	f.wantReceive(owner, ReceiveRequest{Limit: 1, Wait: waitTimeout / 2}, "retried#2")
	f.wantReceive(owner, ReceiveRequest{Limit: 1, Wait: waitTimeout / 2}, "unread#1")
}

func TestDamagedRecordDoesNotStopTheQueueOrUseAttempts(t *testing.T) {
	f := newTestCluster(t, 1).newQueueFixture(1, 1)
	f.add(1, 0, "damaged")
	f.add(1, 0, "intact")
	f.report(1, queue.Retry, f.wantReceive(1, receiveAll, "damaged#1 intact#1").receipts...)
	f.stop(1)
	f.flipBit(1, f.jobs, "damaged")
	f.start(1)
	f.add(1, 0, "new")
	f.describeQueue(1)
	l := f.wantReceive(1, receiveAll, "intact#2 new#1")
	if c := f.counts(1); len(l.Failures) != 1 || l.Failures[0].Err.Code != apierr.CorruptRecord || c.Waiting != 1 {
		t.Fatalf("the failures are %+v, and the counts %+v", l.Failures, c)
	}
}

func TestQueueWithADamagedLogSaysSoInsteadOfGuessing(t *testing.T) {
	f := newTestCluster(t, 1).newQueueFixture(1, 1)
	f.add(1, 0, "a")
	f.report(1, queue.Ack, f.wantReceive(1, receiveAll, "a#1").receipts...)
	path := filepath.Join(f.logFolder(1), "00000000000000000000.log")
	f.stop(1)
	data, err := os.ReadFile(path)
	must(t, err)
	data[len(data)-10] ^= 1
	must(t, os.WriteFile(path, data, 0o600))
	f.start(1)
	_, err = f.tryReceive(f.ctx(), 1, receiveAll)
	wantCode(t, err, apierr.CorruptRecord)
	must(t, f.via(1).DeleteQueue(f.ctx(), f.jobs, "work"))
}

func TestQueueForgetsWhatItKnewPastALossInItsTopic(t *testing.T) {
	f := newTestCluster(t, 3).newQueueFixture(1, 3)
	f.add(1, 0, "kept")
	kept := f.wantReceive(1, ReceiveRequest{Limit: 1, Lease: time.Hour}, "kept#1")
	f.stop(3)
	f.add(1, 0, "lost and done", "lost and leased")
	lost := f.wantReceive(1, ReceiveRequest{Limit: 100, Lease: time.Hour}, "lost and done#1 lost and leased#1")
	f.report(1, queue.Ack, lost.receipts[0])
	f.stop(2, 1)
	f.start(3)
	must(t, f.nodes[3].Elect(f.ctx(), f.jobs, 0, 3, true))
	f.start(1, 2)
	f.add(3, 0, "new at 1", "new at 2", "new at 3")

	f.describeQueue(3)
	f.wantReceive(3, ReceiveRequest{Limit: 100, Wait: waitTimeout / 2}, "new at 1#1 new at 2#1 new at 3#1")
	if stale := f.report(3, queue.Ack, lost.receipts...); stale != 2 {
		t.Fatalf("%d receipts of the lost records are stale, want both", stale)
	}
	if f.report(3, queue.Extend, kept.receipts...) != 0 {
		t.Fatal("the lease on a record before the loss has ended")
	}
}

func TestEveryRecordThatRetentionRemovesIsDoneOrExpired(t *testing.T) {
	skipIfShort(t)
	f := newTestCluster(t, 1).newQueueFixture(1, 1)
	f.add(1, 0, "done", "leased", "dead", "retried")
	l := f.wantReceive(1, receiveAll, "done#1 leased#1 dead#1 retried#1")
	f.report(1, queue.Ack, l.receipts[0])
	f.report(1, queue.Reject, l.receipts[2])
	f.report(1, queue.Retry, l.receipts[3])
	f.add(1, 0, "unread", "unread")

	setRetention := func(d time.Duration) {
		_, err := f.nodes[1].AlterTopic(f.ctx(), "jobs", TopicSettings{Retention: &d})
		must(t, err)
	}
	setRetention(time.Millisecond)
	f.eventually("retention has removed everything", func() bool { return f.nodes[1].Peek(f.ctx(), f.jobs, []int{0})[0].Start == 6 })
	setRetention(time.Hour)
	f.add(1, 0, "new")
	f.wantReceive(1, ReceiveRequest{Limit: 100, Ack: l.receipts[1:2]}, "new#1")
	if c := f.counts(1); fmt.Sprint(c.Done, c.Expired, c.Dead, c.Waiting, c.Backlog()) != "2 4 0 0 0" {
		t.Fatalf("the counts are %+v, want 2 done and 4 expired", c)
	}
}
