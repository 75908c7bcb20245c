package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/route"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// startProducer produces numbered values to partition 0 in the background. The stop function
// ends it and returns the values that were acknowledged. Any error fails the test.
func (tc *testCluster) startProducer(via int, t Topic) (stop func() []string) {
	var sent []string
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(tc.Context())
	broker := tc.nodes[via].Broker
	running.Go(func() {
		for ctx.Err() == nil {
			value := fmt.Sprint(via, "-", len(sent))
			if err := broker.Produce(tc.ctx(), t, []Share{partitionBatch(0, "", value)})[0].Err; err != nil {
				tc.Errorf("producing %s: %v", value, err)
				return
			}
			sent = append(sent, value)
		}
	})
	stop = func() []string { cancel(); running.Wait(); return sent }
	tc.Cleanup(func() { stop() })
	return stop
}

// awaitProgress waits until another record has been committed to partition 0.
func (tc *testCluster) awaitProgress(via int, t Topic) {
	tc.Helper()
	bounds := tc.nodes[via].Bounds(tc.ctx(), t, []int{0})[0]
	must(tc.TB, bounds.Err)
	if tc.nodes[via].Await(tc.ctx(), t, []Position{{Partition: 0, Offset: bounds.End}}) == nil {
		tc.Fatal("no record arrived")
	}
}

func TestAnyBrokerAnswersForAnyPartition(t *testing.T) {
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 6, 2)
	for via := 1; via <= 3; via++ {
		var batches []Share
		for partition := range 6 {
			batches = append(batches, partitionBatch(partition, "", fmt.Sprint(partition, "/", via)))
		}
		for partition, outcome := range tc.nodes[via].Produce(tc.ctx(), topic, batches) {
			if outcome != (Outcome{FirstOffset: int64(via - 1), Count: 1}) {
				t.Fatalf("partition %d through broker %d: %+v", partition, via, outcome)
			}
		}
	}
	for partition := range 6 {
		want := strings.Fields(fmt.Sprintf("%d/1 %[1]d/2 %[1]d/3", partition))
		if got := tc.readAll(partition%3+1, topic, partition); !slices.Equal(got, want) {
			t.Errorf("partition %d holds %q, want %q", partition, got, want)
		}
	}
	for _, broker := range tc.nodes[2].Status().Brokers {
		if !broker.Alive || broker.Leaders != 2 || broker.Replicas != 4 {
			t.Errorf("%+v, want 2 leaders and 4 replicas", broker)
		}
	}
}

func TestLosingTheLeaderAndControllerLosesAndRepeatsNothing(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	if controller, leader := tc.nodes[2].Status().Controller, tc.state(2, topic).Leader; controller != 1 || leader != 1 {
		t.Fatalf("the controller is %d and the leader %d, want 1 for both", controller, leader)
	}
	stop := tc.startProducer(2, topic)
	tc.awaitProgress(3, topic)
	tc.kill(1)
	tc.awaitProgress(3, topic)
	tc.start(1)
	tc.eventually("leadership returns", func() bool { return tc.state(2, topic).Leader == 1 })
	tc.awaitProgress(3, topic)
	sent := stop()
	tc.wantRecords(3, topic, sent...)
	for id := range tc.nodes {
		tc.awaitOnDisk(id, topic, sent...)
	}
}

func TestStoppingBrokerHandsOverBeforeItCloses(t *testing.T) {
	tc := newTestCluster(t, 4)
	topic := tc.create("orders", 1, 3)
	stop := tc.startProducer(4, topic)
	for id := 1; id <= 3; id++ {
		tc.awaitProgress(4, topic)
		must(t, tc.nodes[id].HandOver(tc.ctx()))
		if p := tc.state(id, topic); p.Leader == id || p.InSync(id) {
			t.Fatalf("broker %d has handed over, but the partition is %+v", id, p)
		}
		tc.nodes[id].close(t)
		tc.start(id)
		tc.awaitInSync()
	}
	tc.wantRecords(1, topic, stop()...)
}

func TestWritesAreRefusedBelowMinInSyncAndResume(t *testing.T) {
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	tc.produce(1, topic, "a")
	tc.stop(2, 3)
	tc.eventually("the leader notices", func() bool {
		return apierr.Is(tc.nodes[1].Produce(tc.ctx(), topic, []Share{{Batch: partitionBatch(0, "", "x").Batch, ExpectedOffset: 99}})[0].Err, apierr.NotEnoughReplicas)
	})
	if outcome := tc.tryProduce(1, topic, "", "refused"); !apierr.Is(outcome.Err, apierr.NotEnoughReplicas) || outcome.Uncertain {
		t.Fatalf("got %+v, want a certain not_enough_replicas", outcome)
	}
	if isr := tc.state(1, topic).ISR; !slices.Equal(isr, []int{1, 3}) {
		t.Fatalf("the in-sync set is %v, want [1 3]", isr)
	}
	tc.wantRecords(1, topic, "a")
	tc.start(2)
	tc.produce(2, topic, "b")
	tc.wantRecords(2, topic, "a", "b")
}

func TestLeaderOutlastsFollowersThatDieAndComeBack(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 2)
	tc.produce(1, topic, "a")
	longAfter := func(start time.Time) func() bool {
		return func() bool { return time.Since(start) > tc.nodes[1].config.LeaseTTL+2*time.Second }
	}
	tc.eventually("the leadership is old", longAfter(time.Now()))
	tc.kill(2)
	tc.eventually("the follower has long been silent", longAfter(time.Now()))
	tc.start(2)
	tc.produce(2, topic, "b")
	if p := tc.state(1, topic); p.Epoch != 1 {
		t.Fatalf("the partition is %+v, want its first leader still", p)
	}
}

func TestRestartedLeaderTakesANewEpoch(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	tc.stop(1)
	// The etcd lease outlasts the test, so it ends only if the restarted broker revokes it.
	tc.nodes[1].config.LeaseTTL = 10 * waitTimeout
	tc.start(1)
	topic := tc.create("orders", 1, 1)
	tc.produce(1, topic, "a")
	before := tc.state(1, topic).Epoch
	tc.kill(1)
	tc.start(1)
	tc.produce(1, topic, "b")
	chunk, err := tc.nodes[1].Read(tc.ctx(), topic, query(0, 1), nil)
	must(t, err)
	if chunk.LeaderEpoch <= before {
		t.Fatalf("the epoch is %d, and was %d before the restart", chunk.LeaderEpoch, before)
	}
}

func TestUnreachableLeaderResigns(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	tc.produce(2, topic, "a")
	tc.nodes[1].inbound.cut()
	tc.produce(2, topic, "b")
	if p := tc.state(2, topic); p.Leader == 1 {
		t.Fatalf("the partition is %+v, want another leader", p)
	}
	tc.wantRecords(3, topic, "a", "b")
}

func TestLeaderWithAFullDiskHandsOver(t *testing.T) {
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	tc.stop(1)
	tc.nodes[1].config.MinFreeBytes = 1 << 60
	tc.start(1)
	must(t, tc.nodes[2].Elect(tc.ctx(), topic, 0, 1, true))
	tc.produce(1, topic, "a")
	if leader := tc.state(1, topic).Leader; leader == 1 {
		t.Fatal("the full broker still leads")
	}
}

func TestProduceAndFetchNeedNoEtcd(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	tc.produce(2, topic, "a")
	for _, n := range tc.nodes {
		n.toEtcd.cut()
	}
	for _, n := range tc.nodes {
		tc.eventually("the lease is in doubt", func() bool { return n.member.CheckConnected() != nil })
	}
	tc.produce(2, topic, "b")
	tc.wantRecords(3, topic, "a", "b")
	_, err := tc.nodes[1].CreateTopic(tc.ctx(), "other", TopicSettings{})
	wantCode(t, err, apierr.MetadataUnavailable)
	_, err = tc.nodes[2].Read(tc.ctx(), topic, query(0, 99), nil)
	wantCode(t, err, apierr.OffsetOutOfRange)

	// etcd itself is still running, so every broker's etcd lease expires. A new broker
	// observes that.
	tc.add(4)
	tc.start(4)
	tc.eventually("every lease has run out", func() bool { return len(tc.nodes[4].cache.View().Live) == 1 })
	for _, n := range tc.nodes {
		n.toEtcd.heal()
	}
	tc.awaitInSync()
	tc.eventually("there is a leader", func() bool { return tc.nodes[4].Status().UnderReplicatedPartitions == 0 })
	tc.produce(4, topic, "c")
	tc.wantRecords(1, topic, "a", "b", "c")
}

func TestReplacedLeaderNeitherAcknowledgesNorShowsItsEnd(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	tc.produce(1, topic, "a")
	tc.nodes[1].toEtcd.cut()
	tc.awaitISR(2, topic, 2, 3)
	tc.produce(2, topic, "b", "c")

	old := tc.nodes[1]
	if outcome := old.Produce(tc.ctxWithTimeout(old.config.MaxLag), topic, []Share{partitionBatch(0, "", "stale")})[0]; outcome.Err == nil {
		t.Fatal("the replaced leader acknowledged a record")
	}
	if bounds := old.Peek(tc.ctx(), topic, []int{0})[0]; bounds.EndKnown {
		t.Fatalf("the replaced leader shows %+v", bounds)
	}
	_, err := old.Read(tc.ctxWithTimeout(route.MaxRetryDelay), topic, query(0, 3), nil)
	wantCode(t, err, apierr.LeaderUnavailable)

	old.toEtcd.heal()
	tc.awaitOnDisk(1, topic, "a", "b", "c")
}

// loseReplies makes the broker carry out forwarded appends as usual, but drop its replies to
// the next count of them.
func (n *node) loseReplies(count int64) {
	var lost atomic.Int64
	intercept := func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if strings.HasSuffix(req.URL.Path, "/append") && lost.Add(1) <= count {
			next.ServeHTTP(httptest.NewRecorder(), req)
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, req)
	}
	n.intercept.Store(&intercept)
}

func TestForwardedProduceIsRetriedWithoutADuplicate(t *testing.T) {
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 1)
	tc.nodes[1].loseReplies(3)
	if outcome := tc.tryProduce(2, topic, "", "a"); outcome != (Outcome{Count: 1}) {
		t.Fatalf("got %+v, want offset 0", outcome)
	}
	tc.wantRecords(2, topic, "a")
}

func TestProduceThatMayHaveReachedALogIsNeverRejected(t *testing.T) {
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 1)
	tc.nodes[1].loseReplies(1 << 30)
	outcome := make(chan Outcome)
	go func() { outcome <- tc.tryProduce(2, topic, "", "a") }()
	tc.nodes[1].Await(tc.ctx(), topic, []Position{{Partition: 0, Offset: 0}})
	// Stop the leader, so that the last attempt finds no leader at all.
	tc.stop(1)
	if got := <-outcome; got.Err == nil || !got.Uncertain {
		t.Fatalf("got %+v, want an uncertain failure", got)
	}

	tc.eventually("the leader is gone", func() bool { return tc.state(2, topic).Leader == 0 })
	if got := tc.tryProduce(2, topic, "", "b"); got.Err == nil || got.Uncertain {
		t.Fatalf("never sent: got %+v, want a rejection", got)
	}
	if got := tc.tryProduce(2, topic, "key", "b"); got.Err == nil || !got.Uncertain {
		t.Fatalf("under a key that nobody could look up: got %+v, want an uncertain failure", got)
	}
}

func TestIdempotencyKeysHoldAcrossFailoverAndRestart(t *testing.T) {
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	tc.produce(1, topic, "a")
	retry := func(via int) {
		t.Helper()
		if outcome := tc.tryProduce(via, topic, "key", "b", "c"); outcome != (Outcome{FirstOffset: 1, Count: 2}) {
			t.Fatalf("got %+v, want offset 1", outcome)
		}
	}
	retry(1)
	tc.stop(1)
	retry(3)
	tc.stop(2, 3)
	tc.start(1, 2, 3)
	retry(2)
	wantCode(t, tc.tryProduce(1, topic, "key", "other").Err, apierr.IdempotencyMismatch)
	tc.wantRecords(1, topic, "a", "b", "c")
}

func TestAwaitIsNotStalledByALeaderlessPartition(t *testing.T) {
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 3, 1)
	tc.stop(3)
	ready := make(chan []int)
	go func() {
		ready <- tc.nodes[2].Await(tc.ctx(), topic, []Position{{Partition: 0, Offset: 0}, {Partition: 1, Offset: 0}, {Partition: 2, Offset: 0}})
	}()
	tc.produce(1, topic, "a")
	if got := <-ready; !slices.Equal(got, []int{0}) {
		t.Fatalf("partitions %v are ready, want [0]", got)
	}
	tc.eventually("one partition is offline", func() bool { return tc.nodes[2].Status().OfflinePartitions == 1 })
}
