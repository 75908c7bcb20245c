package queue

import (
	"slices"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
)

func TestQueueThatTheBrokersLimitStalledWakesAfterOthersHaveMadeRoom(t *testing.T) {
	owners := NewOwners(Config{MaxOpenPerQueue: 10, MaxOpenPerBroker: 10, Now: time.Now})
	l := &ownerLoop{owner: &owner{Owners: owners}, scheduler: scheduler.New(nil)}
	l.receivers.PushBack(&waitingReceive{})
	owners.openRecords.Store(10)
	if l.beginRound(); !l.atOpenRecordLimit() {
		t.Fatal("the queue is not stalled")
	}
	owners.openRecords.Store(0) // Another queue finishes its records while this one commits.
	if sleep := l.untilNextRound(); sleep > stalledRetry {
		t.Fatalf("the queue sleeps for %s while a receive waits", sleep)
	}
}

func TestLeasesEndEvenIfEveryCommitIsSlow(t *testing.T) {
	l, now := &ownerLoop{scheduler: scheduler.New(nil)}, time.Now()
	l.scheduler.Settings = scheduler.Settings{MaxInFlight: 2, MaxAttempts: 1}
	var leased []int64
	lease := func(offset int64, key string) {
		l.scheduler.Open(scheduler.Record{ID: scheduler.ID{Offset: offset}}, now.UnixMilli())
		l.scheduler.Receive(scheduler.Request{Key: key, Limit: 1, LeaseMS: 3000}, now.UnixMilli())
	}
	commit := func(durations ...time.Duration) {
		for _, took := range durations {
			now = now.Add(took)
			l.extendLeasesAfterSlowCommit(took, now)
			l.scheduler.Advance(now.UnixMilli())
			leased = append(leased, l.scheduler.Counts().Leased)
		}
	}
	lease(0, "a")
	commit(4*time.Second, 2*time.Second, 2*time.Second)
	lease(1, "b")
	commit(8 * time.Second)
	if want := []int64{1, 1, 0, 1}; !slices.Equal(leased, want) {
		t.Fatalf("the numbers of leases after each commit are %v, want %v", leased, want)
	}
}

func TestWritesWaitOnlyBrieflyAndOnlyToBeShared(t *testing.T) {
	start := time.Now()
	var p commitPacer
	p.recordWrite(16, start)
	for _, test := range []struct {
		callers    int
		now, write time.Duration
	}{
		{0, time.Millisecond, time.Millisecond + maxUnawaitedDelay},
		{0, 5 * time.Millisecond, time.Millisecond + maxUnawaitedDelay},
		{1, time.Millisecond, maxGatherTime},
		{1, time.Hour, maxGatherTime},
		{12, time.Millisecond, time.Millisecond},
	} {
		if got := p.nextWriteTime(test.callers, start.Add(test.now)).Sub(start); got != test.write {
			t.Errorf("%d callers at %s are written at %s, want %s", test.callers, test.now, got, test.write)
		}
	}
	if p.recordWrite(1, start); p.nextWriteTime(1, start).After(start) {
		t.Error("a single worker is made to wait")
	}
}
