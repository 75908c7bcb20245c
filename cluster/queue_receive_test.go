package cluster

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/queue"
)

// splitQueue returns a cluster of two brokers. The owner leads the partition near, and the other broker leads far.
func splitQueue(t *testing.T) (f *queueFixture, owner, near, far int) {
	t.Helper()
	f = newTestCluster(t, 2).newQueueFixture(2, 1)
	if owner = f.describeQueue(1).Owner; f.state(owner, f.jobs).Leader == owner {
		return f, owner, 0, 1
	}
	return f, owner, 1, 0
}

// startWaiting starts a receive, and returns once it is in line at the owner. The request's
// ack shows when that is, so its receipt must be for a record that is not done yet.
func (f *queueFixture) startWaiting(via int, r ReceiveRequest) (finish func() leases) {
	f.Helper()
	var waiting sync.WaitGroup
	var l leases
	var err error
	ctx, done := f.ctx(), f.counts(via).Done
	waiting.Go(func() { l, err = f.tryReceive(ctx, via, r) })
	f.eventually("the receive is waiting", func() bool { return f.counts(via).Done > done })
	return func() leases {
		f.Helper()
		waiting.Wait()
		must(f.TB, err)
		return l
	}
}

func TestRecordThatAlwaysFailsDoesNotStopUnreadRecords(t *testing.T) {
	f := newTestCluster(t, 1).newQueueFixture(1, 1)
	must(t, f.via(1).AlterQueue(f.ctx(), f.jobs, "work", QueueSettings{MaxAttempts: new(0)}))
	f.add(1, 0, "fails", "works", "works")
	for round := 0; f.counts(1).Done < 2; round++ {
		l, err := f.tryReceive(f.ctx(), 1, ReceiveRequest{Limit: 1})
		if must(t, err); round == 20 {
			t.Fatalf("the queue still delivers %q", l.text)
		}
		kind := queue.Retry
		if l.text == "works#1" {
			kind = queue.Ack
		}
		f.report(1, kind, l.receipts...)
	}
}

func TestRepeatThatWaitsBehindOthersGetsTheLeasesOfTheOriginal(t *testing.T) {
	f := newTestCluster(t, 1).newQueueFixture(1, 1)
	f.add(1, 0, "x", "y", "z")
	receipts := f.wantReceive(1, receiveAll, "x#1 y#1 z#1").receipts
	wait := func(i int, key string) func() leases {
		return f.startWaiting(1, ReceiveRequest{Limit: 1, Wait: waitTimeout / 4, Ack: receipts[i : i+1], IdempotencyKey: key})
	}
	original, other, repeat := wait(0, "k"), wait(1, ""), wait(2, "k")
	f.add(1, 0, "a")
	first, again := original(), repeat()
	f.add(1, 0, "b")
	if next := other(); first.text != "a#1" || again.text != "a#1" || next.text != "b#1" {
		t.Fatalf("the original got %q, its repeat %q, and the receive between them %q", first.text, again.text, next.text)
	}
}

func TestRepeatThatCannotReadItsRecordsLeavesTheirLeasesAlone(t *testing.T) {
	skipIfShort(t)
	f, owner, _, far := splitQueue(t)
	f.add(owner, far, "k=1")
	keyed := ReceiveRequest{Limit: 1, Lease: time.Hour, IdempotencyKey: "k"}
	l := f.wantReceive(owner, keyed, "k=1#1")
	f.nodes[3-owner].inbound.cut()
	if repeat := f.wantReceive(owner, keyed, ""); len(repeat.Failures) != 1 {
		t.Fatalf("the failures are %+v", repeat.Failures)
	}
	if f.report(owner, queue.Extend, l.receipts...) != 0 {
		t.Fatal("the repeat has ended the lease that the first caller holds")
	}
}

func TestLeaderThatTheOwnerCannotReachDoesNotStopTheQueue(t *testing.T) {
	skipIfShort(t)
	f, owner, near, far := splitQueue(t)
	f.add(owner, far, "a", "b", "c")
	f.report(owner, queue.Release, f.wantReceive(owner, receiveAll, "a#1 b#1 c#1").receipts...)
	// The other broker still reaches etcd, so its partition keeps its leader.
	f.nodes[3-owner].intercept.Store(new(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }))
	f.add(owner, near, "near")
	l := f.wantReceive(owner, ReceiveRequest{Limit: 1, Lease: time.Hour}, "near#1")
	if len(l.Failures) != 1 || l.Failures[0].Partition != far {
		t.Fatalf("the failures are %+v", l.Failures)
	}

	finish := f.startWaiting(owner, ReceiveRequest{Limit: 1, Wait: waitTimeout / 2, Ack: l.receipts})
	f.nodes[3-owner].intercept.Store(nil)
	if l := finish(); !strings.HasSuffix(l.text, "#1") {
		t.Fatalf("once the leader can be reached again, the queue delivers %q", l.text)
	}
}

func TestCallerThatLeftGetsNothingEvenIfTheOwnerMissesTheDisconnect(t *testing.T) {
	f, owner, near, _ := splitQueue(t)
	f.add(owner, near, "first")
	receipts := f.wantReceive(owner, receiveAll, "first#1").receipts
	f.nodes[owner].intercept.Store(new(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(w, r.WithContext(t.Context()))
	}))
	ctx, leave := context.WithCancel(f.ctx())
	var waiting sync.WaitGroup
	waiting.Go(func() { _, _ = f.tryReceive(ctx, 3-owner, ReceiveRequest{Limit: 1, Wait: waitTimeout, Ack: receipts}) })
	f.eventually("the receive is waiting", func() bool { return f.counts(owner).Done == 1 })
	leave()
	waiting.Wait()
	f.add(owner, near, "a")
	f.wantReceive(owner, receiveAll, "a#1")
}
