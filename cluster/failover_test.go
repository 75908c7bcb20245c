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

// load produces numbered values to partition 0 until it is stopped, and then
// returns them. Any error fails the test.
func (r *rig) load(via int, t Topic) (stop func() []string) {
	var sent []string
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(r.Context())
	broker := r.nodes[via].Broker
	running.Go(func() {
		for ctx.Err() == nil {
			value := fmt.Sprint(via, "-", len(sent))
			if err := broker.Produce(r.ctx(), t, []Share{share(0, "", value)})[0].Err; err != nil {
				r.Errorf("producing %s: %v", value, err)
				return
			}
			sent = append(sent, value)
		}
	})
	stop = func() []string { cancel(); running.Wait(); return sent }
	r.Cleanup(func() { stop() })
	return stop
}

// awaitProgress waits for the partition's end to move.
func (r *rig) awaitProgress(via int, t Topic) {
	r.Helper()
	bounds := r.nodes[via].Bounds(r.ctx(), t, []int{0})[0]
	must(r.TB, bounds.Err)
	if r.nodes[via].Await(r.ctx(), t, []Position{{Partition: 0, Offset: bounds.End}}) == nil {
		r.Fatal("no record arrived")
	}
}

func TestAnyBrokerAnswersForAnyPartition(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 6, 2)
	for via := 1; via <= 3; via++ {
		var shares []Share
		for partition := range 6 {
			shares = append(shares, share(partition, "", fmt.Sprint(partition, "/", via)))
		}
		for partition, outcome := range r.nodes[via].Produce(r.ctx(), topic, shares) {
			if outcome != (Outcome{FirstOffset: int64(via - 1)}) {
				t.Fatalf("partition %d through broker %d: %+v", partition, via, outcome)
			}
		}
	}
	for partition := range 6 {
		want := strings.Fields(fmt.Sprintf("%d/1 %[1]d/2 %[1]d/3", partition))
		if got := r.readAll(partition%3+1, topic, partition); !slices.Equal(got, want) {
			t.Errorf("partition %d holds %q, want %q", partition, got, want)
		}
	}
	for _, broker := range r.nodes[2].Status().Brokers {
		if !broker.Alive || broker.Leaders != 2 || broker.Replicas != 4 {
			t.Errorf("%+v, want 2 leaders and 4 replicas", broker)
		}
	}
}

func TestLosingTheLeaderAndControllerLosesAndRepeatsNothing(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	if controller, leader := r.nodes[2].Status().Controller, r.state(2, topic).Leader; controller != 1 || leader != 1 {
		t.Fatalf("the controller is %d and the leader %d, want 1 for both", controller, leader)
	}
	stop := r.load(2, topic)
	r.awaitProgress(3, topic)
	r.kill(1)
	r.awaitProgress(3, topic)
	r.start(1)
	r.eventually("leadership returns", func() bool { return r.state(2, topic).Leader == 1 })
	r.awaitProgress(3, topic)
	sent := stop()
	r.expect(3, topic, sent...)
	for id := range r.nodes {
		r.awaitOnDisk(id, topic, sent...)
	}
}

func TestStoppingBrokerHandsOverBeforeItCloses(t *testing.T) {
	r := newRig(t, 4)
	topic := r.create("orders", 1, 3)
	stop := r.load(4, topic)
	for id := 1; id <= 3; id++ {
		r.awaitProgress(4, topic)
		must(t, r.nodes[id].HandOver(r.ctx()))
		if p := r.state(id, topic); p.Leader == id || p.InSync(id) {
			t.Fatalf("broker %d has handed over, but the partition is %+v", id, p)
		}
		r.nodes[id].close(t)
		r.start(id)
		r.awaitInSync()
	}
	r.expect(1, topic, stop()...)
}

func TestWritesAreRefusedBelowTheQuorumAndResume(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	r.produce(1, topic, "a")
	r.stop(2, 3)
	r.eventually("the leader notices", func() bool {
		return apierr.Is(r.nodes[1].Produce(r.ctx(), topic, []Share{{Batch: share(0, "", "x").Batch, ExpectedOffset: 99}})[0].Err, apierr.NotEnoughReplicas)
	})
	if outcome := r.try(1, topic, "", "refused"); !apierr.Is(outcome.Err, apierr.NotEnoughReplicas) || outcome.Uncertain {
		t.Fatalf("got %+v, want a certain not_enough_replicas", outcome)
	}
	if isr := r.state(1, topic).ISR; !slices.Equal(isr, []int{1, 3}) {
		t.Fatalf("the in-sync set is %v, want [1 3]", isr)
	}
	r.expect(1, topic, "a")
	r.start(2)
	r.produce(2, topic, "b")
	r.expect(2, topic, "a", "b")
}

func TestLeaderOutlastsFollowersThatDieAndComeBack(t *testing.T) {
	r := newRig(t, 2)
	topic := r.create("orders", 1, 2)
	r.produce(1, topic, "a")
	longAfter := func(start time.Time) func() bool {
		return func() bool { return time.Since(start) > r.nodes[1].config.LeaseTTL+2*time.Second }
	}
	r.eventually("the leadership is old", longAfter(time.Now()))
	r.kill(2)
	r.eventually("the follower has long been silent", longAfter(time.Now()))
	r.start(2)
	r.produce(2, topic, "b")
	if p := r.state(1, topic); p.Epoch != 1 {
		t.Fatalf("the partition is %+v, want its first leader still", p)
	}
}

func TestRestartedLeaderTakesANewEpoch(t *testing.T) {
	r := newRig(t, 1)
	r.stop(1)
	r.nodes[1].config.LeaseTTL = 10 * patience // only revoking it can end it
	r.start(1)
	topic := r.create("orders", 1, 1)
	r.produce(1, topic, "a")
	before := r.state(1, topic).Epoch
	r.kill(1)
	r.start(1)
	r.produce(1, topic, "b")
	chunk, err := r.nodes[1].Read(r.ctx(), topic, query(0, 1), nil)
	must(t, err)
	if chunk.LeaderEpoch <= before {
		t.Fatalf("the epoch is %d, and was %d before the restart", chunk.LeaderEpoch, before)
	}
}

func TestUnreachableLeaderResigns(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	r.produce(2, topic, "a")
	r.nodes[1].inbound.cut()
	r.produce(2, topic, "b")
	if p := r.state(2, topic); p.Leader == 1 {
		t.Fatalf("the partition is %+v, want another leader", p)
	}
	r.expect(3, topic, "a", "b")
}

func TestLeaderWithAFullDiskHandsOver(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	r.stop(1)
	r.nodes[1].config.MinFreeBytes = 1 << 60
	r.start(1)
	must(t, r.nodes[2].Elect(r.ctx(), topic, 0, 1, true))
	r.produce(1, topic, "a")
	if leader := r.state(1, topic).Leader; leader == 1 {
		t.Fatal("the full broker still leads")
	}
}

func TestProduceAndFetchNeedNoEtcd(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	r.produce(2, topic, "a")
	for _, n := range r.nodes {
		n.toEtcd.cut()
	}
	for _, n := range r.nodes {
		r.eventually("the lease is in doubt", func() bool { return n.member.CheckConnected() != nil })
	}
	r.produce(2, topic, "b")
	r.expect(3, topic, "a", "b")
	_, err := r.nodes[1].CreateTopic(r.ctx(), "other", TopicSettings{})
	wantCode(t, err, apierr.MetadataUnavailable)
	_, err = r.nodes[2].Read(r.ctx(), topic, query(0, 99), nil)
	wantCode(t, err, apierr.OffsetOutOfRange)

	// etcd itself stayed up, so every lease runs out.
	r.add(4)
	r.start(4)
	r.eventually("every lease has run out", func() bool { return len(r.nodes[4].cache.View().Live) == 1 })
	for _, n := range r.nodes {
		n.toEtcd.heal()
	}
	r.awaitInSync()
	r.eventually("there is a leader", func() bool { return r.nodes[4].Status().UnderReplicatedPartitions == 0 })
	r.produce(4, topic, "c")
	r.expect(1, topic, "a", "b", "c")
}

func TestReplacedLeaderNeitherAcknowledgesNorShowsItsEnd(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	r.produce(1, topic, "a")
	r.nodes[1].toEtcd.cut()
	r.awaitISR(2, topic, 2, 3)
	r.produce(2, topic, "b", "c")

	old := r.nodes[1]
	if outcome := old.Produce(r.within(old.config.MaxLag), topic, []Share{share(0, "", "stale")})[0]; outcome.Err == nil {
		t.Fatal("the replaced leader acknowledged a record")
	}
	if bounds := old.Peek(r.ctx(), topic, []int{0})[0]; bounds.EndKnown {
		t.Fatalf("the replaced leader shows %+v", bounds)
	}
	_, err := old.Read(r.within(route.MaxRetryDelay), topic, query(0, 3), nil)
	wantCode(t, err, apierr.LeaderUnavailable)

	old.toEtcd.heal()
	r.awaitOnDisk(1, topic, "a", "b", "c")
}

// loseReplies lets the leader act on appends, and drops its next n replies.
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
	r := newRig(t, 2)
	topic := r.create("orders", 1, 1)
	r.nodes[1].loseReplies(3)
	if outcome := r.try(2, topic, "", "a"); outcome != (Outcome{}) {
		t.Fatalf("got %+v, want offset 0", outcome)
	}
	r.expect(2, topic, "a")
}

func TestProduceThatMayHaveReachedALogIsNeverRejected(t *testing.T) {
	r := newRig(t, 2)
	topic := r.create("orders", 1, 1)
	r.nodes[1].loseReplies(1 << 30)
	outcome := make(chan Outcome)
	go func() { outcome <- r.try(2, topic, "", "a") }()
	r.nodes[1].Await(r.ctx(), topic, []Position{{Partition: 0, Offset: 0}})
	r.stop(1) // so the last attempt finds no leader at all
	if got := <-outcome; got.Err == nil || !got.Uncertain {
		t.Fatalf("got %+v, want an uncertain failure", got)
	}

	r.eventually("the leader is gone", func() bool { return r.state(2, topic).Leader == 0 })
	if got := r.try(2, topic, "", "b"); got.Err == nil || got.Uncertain {
		t.Fatalf("never sent: got %+v, want a rejection", got)
	}
	if got := r.try(2, topic, "key", "b"); got.Err == nil || !got.Uncertain {
		t.Fatalf("under a key that nobody could look up: got %+v, want an uncertain failure", got)
	}
}

func TestIdempotencyKeysHoldAcrossFailoverAndRestart(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	r.produce(1, topic, "a")
	retry := func(via int) {
		t.Helper()
		if outcome := r.try(via, topic, "key", "b", "c"); outcome != (Outcome{FirstOffset: 1}) {
			t.Fatalf("got %+v, want offset 1", outcome)
		}
	}
	retry(1)
	r.stop(1)
	retry(3)
	r.stop(2, 3)
	r.start(1, 2, 3)
	retry(2)
	wantCode(t, r.try(1, topic, "key", "other").Err, apierr.IdempotencyMismatch)
	r.expect(1, topic, "a", "b", "c")
}

func TestAwaitIsNotStalledByALeaderlessPartition(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 3, 1)
	r.stop(3)
	ready := make(chan []int)
	go func() {
		ready <- r.nodes[2].Await(r.ctx(), topic, []Position{{Partition: 0, Offset: 0}, {Partition: 1, Offset: 0}, {Partition: 2, Offset: 0}})
	}()
	r.produce(1, topic, "a")
	if got := <-ready; !slices.Equal(got, []int{0}) {
		t.Fatalf("partitions %v are ready, want [0]", got)
	}
	r.eventually("one partition is offline", func() bool { return r.nodes[2].Status().OfflinePartitions == 1 })
}
