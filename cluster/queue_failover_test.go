package cluster

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/queue"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

var receiveAll = ReceiveRequest{Limit: 100}

func TestLeasesOutcomesAndKeyOrderSurviveTheOwnersDeath(t *testing.T) {
	skipIfShort(t)
	f := newTestCluster(t, 3).newQueueFixture(1, 3)
	f.makeOwner(2)
	f.add(1, 0, "done", "dead", "retried", "k=1", "k=2")
	keyed := ReceiveRequest{Limit: 100, IdempotencyKey: "first"}
	l := f.wantReceive(1, keyed, "done#1 dead#1 retried#1 k=1#1")
	f.report(1, queue.Ack, l.receipts[0])
	f.report(2, queue.Reject, l.receipts[1])
	f.report(3, queue.Retry, l.receipts[2])

	f.kill(2)
	f.wantReceive(3, receiveAll, "retried#2")
	if repeat := f.wantReceive(3, keyed, "k=1#1"); repeat.receipts[0] != l.receipts[3] {
		t.Fatalf("the repeat has the receipt %s, want %s", repeat.receipts[0], l.receipts[3])
	}
	f.wantReceive(1, ReceiveRequest{Limit: 100, Ack: l.receipts[3:]}, "k=2#1")
	if c := f.counts(3); c.Done != 2 || c.Dead != 1 || c.Leased != 2 {
		t.Fatalf("the counts are %+v", c)
	}
}

func TestReplacedOwnerLeasesAndConfirmsNothing(t *testing.T) {
	skipIfShort(t)
	f := newTestCluster(t, 3).newQueueFixture(1, 3)
	f.makeOwner(2)
	f.add(1, 0, "a", "b")
	first := f.wantReceive(2, ReceiveRequest{Limit: 1}, "a#1")
	f.report(2, queue.Ack, first.receipts...)

	// Broker 2 can still call the others, but does not learn that it has been replaced.
	f.nodes[2].toEtcd.cut()
	f.eventually("the queue has another owner", func() bool { return f.describeQueue(1).Owner != 2 })
	f.wantReceive(1, receiveAll, "b#1")
	if l, err := f.tryReceive(f.ctxWithTimeout(time.Second), 2, receiveAll); err == nil {
		t.Fatalf("the replaced owner delivers %q", l.text)
	}
	if _, err := f.via(2).Report(f.ctxWithTimeout(time.Second), f.jobs, "work", QueueOutcome{Kind: queue.Ack, Receipts: first.receipts}); err == nil {
		t.Fatal("the replaced owner confirms an ack")
	}
}

func TestNewOwnerGivesWorkersTimeToExtendTheirLeases(t *testing.T) {
	skipIfShort(t)
	f := newTestCluster(t, 1).newQueueFixture(1, 1)
	f.add(1, 0, "extended", "left")
	l := f.wantReceive(1, ReceiveRequest{Limit: 2, Lease: 2 * time.Second}, "extended#1 left#1")
	f.stop(1)
	f.eventually("the leases are past their end", func() bool { return time.Now().UnixMilli() > l.Leases[0].End })
	f.start(1)
	if f.report(1, queue.Extend, l.receipts[0]) != 0 {
		t.Fatal("the lease ended while the queue was down")
	}
	f.wantReceive(1, ReceiveRequest{Limit: 2, Wait: waitTimeout / 2}, "left#2")
}

func TestLeasesDoNotEndWhileTheQueuesLogTakesNoWrites(t *testing.T) {
	skipIfShort(t)
	f := newTestCluster(t, 2).newQueueFixture(1, 2)
	f.makeOwner(1)
	f.add(1, 0, "a")
	l := f.wantReceive(1, ReceiveRequest{Limit: 1, Lease: 3 * time.Second}, "a#1")
	f.stop(2)
	_, err := f.via(1).Report(f.ctx(), f.jobs, "work", QueueOutcome{Kind: queue.Extend, Receipts: l.receipts, Lease: 3 * time.Second})
	wantCode(t, err, apierr.NotEnoughReplicas)
	end := time.Now().Add(3 * time.Second)
	f.eventually("the lease is past its end", func() bool { return time.Now().After(end) })
	f.start(2)
	f.describeQueue(1)
	if f.report(1, queue.Extend, l.receipts...) != 0 {
		t.Fatal("the lease ended while its worker could not extend it")
	}
}

func TestForwardedReceiveWhoseReplyIsLostGetsTheSameLeases(t *testing.T) {
	f := newTestCluster(t, 2).newQueueFixture(1, 2)
	f.makeOwner(2)
	f.add(1, 0, "a", "b")
	var once sync.Once
	f.nodes[2].intercept.Store(new(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/queue-receive") {
			once.Do(func() {
				next.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler)
			})
		}
		next.ServeHTTP(w, r)
	}))
	f.wantReceive(1, ReceiveRequest{Limit: 1}, "a#1")
	f.wantReceive(1, receiveAll, "b#1")
}

func TestReplyThatCannotBeSentCostsNoAttempt(t *testing.T) {
	f := newTestCluster(t, 2).newQueueFixture(1, 2)
	f.add(1, 0, "a")
	unsent := errors.New("the client has gone")
	for via := range f.nodes {
		r := ReceiveRequest{Limit: 1, MaxBytes: 1, EndWait: context.Background(), IdempotencyKey: "k"}
		if err := f.via(via).Receive(f.ctx(), f.jobs, "work", r, func(*Received) error { return unsent }); !errors.Is(err, unsent) {
			t.Fatal(err)
		}
	}
	f.wantReceive(1, receiveAll, "a#1")
}

func TestWaitingReceiveFollowsTheQueueToItsNextOwner(t *testing.T) {
	f := newTestCluster(t, 3).newQueueFixture(1, 3)
	f.makeOwner(2)
	arrived := make(chan struct{}, 100)
	f.nodes[2].intercept.Store(new(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/queue-receive") {
			arrived <- struct{}{}
		}
		next.ServeHTTP(w, r)
	}))
	var waiting sync.WaitGroup
	var l leases
	var err error
	ctx := f.ctx()
	waiting.Go(func() { l, err = f.tryReceive(ctx, 3, ReceiveRequest{Limit: 1, Wait: waitTimeout}) })
	<-arrived
	f.stop(2)
	f.add(1, 0, "a")
	if waiting.Wait(); err != nil || l.text != "a#1" {
		t.Fatalf("got %q and %v", l.text, err)
	}
}

func TestQueueLogIsCutAndAnEmptyReplicaGetsTheWholeState(t *testing.T) {
	skipIfShort(t)
	f := newTestCluster(t, 3).newQueueFixture(1, 3)
	f.makeOwner(1)
	must(t, f.via(1).AlterQueue(f.ctx(), f.jobs, "work", QueueSettings{MaxAttempts: new(0)}))
	f.add(1, 0, "k=held", "k=behind", "dead")
	first := f.wantReceive(1, ReceiveRequest{Limit: 2, Lease: time.Hour}, "k=held#1 dead#1")
	f.report(1, queue.Reject, first.receipts[1])

	// Each round of failures with a long error adds half a megabyte to the log.
	f.add(1, 0, slices.Repeat([]string{"x"}, 500)...)
	for round := 0; ; round++ {
		l, err := f.tryReceive(f.ctx(), 1, ReceiveRequest{Limit: 500})
		must(t, err)
		if round == 30 {
			f.report(1, queue.Ack, l.receipts...)
			break
		}
		_, err = f.via(1).Report(f.ctx(), f.jobs, "work", QueueOutcome{Kind: queue.Retry, Receipts: l.receipts, Error: strings.Repeat("e", 1024)})
		must(t, err)
	}
	for id := range f.nodes {
		f.eventually("the log is cut", func() bool { start, _ := f.logRange(id); return start > 0 })
	}

	f.stop(3)
	must(t, os.RemoveAll(f.nodes[3].config.DataDir))
	f.start(3)
	f.eventually("broker 3 is back in sync", func() bool { return len(f.describeQueue(3).ISR) == 3 })
	f.makeOwner(3)
	if d := f.describeQueue(3); d.Owner != 3 || d.Counts.Done != 500 || d.Counts.Dead != 1 || d.Counts.Leased != 1 {
		t.Fatalf("broker %d has the counts %+v", d.Owner, d.Counts)
	}
	f.wantReceive(3, receiveAll, "")
	f.wantReceive(3, ReceiveRequest{Limit: 100, Ack: first.receipts[:1]}, "k=behind#1")
}

func TestQueueWorksWhileEtcdIsDown(t *testing.T) {
	skipIfShort(t)
	f := newTestCluster(t, 3).newQueueFixture(1, 3)
	f.describeQueue(1)
	for _, n := range f.nodes {
		n.toEtcd.cut()
	}
	for id, n := range f.nodes {
		f.eventually("the broker misses etcd", func() bool { return n.member.CheckConnected() != nil })
		f.add(id, 0, "a")
		f.report(id, queue.Retry, f.wantReceive(id, receiveAll, "a#1").receipts...)
		f.report(id, queue.Ack, f.wantReceive(id, receiveAll, "a#2").receipts...)
	}
	wantCode(t, f.via(1).AlterQueue(f.ctx(), f.jobs, "work", QueueSettings{Paused: new(true)}), apierr.MetadataUnavailable)
}

func TestAcknowledgedRecordsMayReturnOnlyAfterAnOperatorAcceptsTheLoss(t *testing.T) {
	f := newTestCluster(t, 3).newQueueFixture(1, 3)
	f.add(1, 0, "kept", "lost")
	f.report(1, queue.Ack, f.wantReceive(1, ReceiveRequest{Limit: 1}, "kept#1").receipts...)
	f.stop(3)
	lost := f.wantReceive(1, receiveAll, "lost#1")
	f.report(1, queue.Ack, lost.receipts...)
	f.stop(2, 1)
	f.start(3)
	if d, err := f.via(3).Describe(f.ctx(), f.jobs, "work"); err != nil || d.State() != "offline" {
		t.Fatalf("got %+v and %v, want an offline queue", d, err)
	}
	wantCode(t, f.via(3).ElectQueueOwner(f.ctx(), f.jobs, "work", 3, false), apierr.Conflict)
	must(t, f.via(3).ElectQueueOwner(f.ctx(), f.jobs, "work", 3, true))
	f.start(1, 2)
	if again := f.wantReceive(3, ReceiveRequest{Limit: 100, Wait: waitTimeout / 2}, "lost#1"); again.receipts[0] == lost.receipts[0] {
		t.Fatal("the new lease has the receipt of the lost one")
	}
}
