package cluster

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// stalledRate is a move rate, in bytes per second, so low that a move copies one batch and then
// makes no more progress.
const stalledRate = 1

// join adds brokers to the cluster and starts them, with the given MoveBytesPerSecond.
func (tc *testCluster) join(bytesPerSecond int64, ids ...int) {
	tc.Helper()
	for _, id := range ids {
		tc.add(id)
		tc.nodes[id].config.MoveBytesPerSecond = bytesPerSecond
		tc.start(id)
	}
	tc.awaitSeen(ids[len(ids)-1])
}

// newThrottledCluster starts brokers 1 to n with stalledRate, so that no move finishes until
// unthrottle is called.
func newThrottledCluster(t *testing.T, n int) *testCluster {
	t.Helper()
	t.Parallel()
	tc := startTestCluster(t, 0, slog.NewTextHandler(t.Output(), nil))
	for id := 1; id <= n; id++ {
		tc.join(stalledRate, id)
	}
	return tc
}

// unthrottle restarts the running brokers one at a time, with no limit on the move rate.
func (tc *testCluster) unthrottle() {
	tc.Helper()
	for _, id := range tc.running() {
		tc.stop(id)
		tc.nodes[id].config.MoveBytesPerSecond = 0
		tc.start(id)
	}
}

// produceEach produces each value to partition 0 as a separate batch.
func (tc *testCluster) produceEach(t Topic, values ...string) {
	tc.Helper()
	for _, value := range values {
		tc.produce(tc.running()[0], t, value)
	}
}

func (tc *testCluster) drain(id int) {
	tc.Helper()
	_, err := tc.nodes[tc.running()[0]].Drain(tc.ctx(), id, false)
	must(tc.TB, err)
}

// awaitCopying waits until the only move is between these brokers, and has copied some but not
// all of its data.
func (tc *testCluster) awaitCopying(from, to int) {
	tc.Helper()
	b := tc.nodes[tc.running()[0]]
	tc.eventually(fmt.Sprintf("a copy is on its way from %d to %d", from, to), func() bool {
		moves := b.Moves()
		b.Measure(tc.ctx(), moves)
		return len(moves) == 1 && moves[0].From == from && moves[0].To == to && moves[0].Progress != nil &&
			0 < moves[0].Progress.CopiedBytes && moves[0].Progress.CopiedBytes < moves[0].Progress.TotalBytes
	})
}

// awaitReplicas waits until every running broker sees that partition 0 is not moving and has
// these replicas, which must be given in ascending order.
func (tc *testCluster) awaitReplicas(t Topic, replicas ...int) {
	tc.Helper()
	for _, via := range tc.running() {
		tc.eventually(fmt.Sprint("the partition has finished moving to ", replicas), func() bool {
			p := tc.state(via, t)
			return !p.Moving() && slices.Equal(slices.Sorted(slices.Values(p.Replicas)), replicas)
		})
	}
}

func (tc *testCluster) awaitDeleted(id int, t Topic) {
	tc.Helper()
	tc.eventually(fmt.Sprint("broker ", id, " has deleted its copy"), func() bool {
		_, err := os.Stat(tc.folder(id, t))
		return os.IsNotExist(err) && !slices.Contains(tc.state(id, t).Dropped, id)
	})
	if aside := tc.setAsideFolders(id); len(aside) > 0 {
		tc.Fatalf("set aside %q", aside)
	}
}

func (tc *testCluster) setAsideFolders(id int) []string {
	folders, err := filepath.Glob(filepath.Join(tc.nodes[id].config.DataDir, "aside", "*"))
	must(tc.TB, err)
	return folders
}

func (tc *testCluster) awaitDead(id int) {
	tc.Helper()
	for _, via := range tc.running() {
		tc.eventually("the lease has ended", func() bool { return tc.nodes[via].cache.View().Live[id].Registration == 0 })
	}
}

func TestASoleReplicaMovesAwayAndBackUnnoticed(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 1)
	moved := make(chan error, 1)
	go func() { moved <- moveBackAndForth(tc, topic, 6) }()
	var want []string
	for len(moved) == 0 {
		want = append(want, fmt.Sprint(len(want)))
		// Produce through the leader itself. A forwarded batch always gets a retry key, and
		// this checks that a local one does too.
		tc.produce(max(tc.state(1, topic).Leader, 1), topic, want[len(want)-1])
	}
	must(t, <-moved)
	tc.wantRecords(2, topic, want...)
	tc.awaitOnDisk(1, topic, want...)
	tc.awaitDeleted(2, topic)
}

// moveBackAndForth drains brokers 1 and 2 alternately, so that the topic's only replica moves
// between them.
func moveBackAndForth(tc *testCluster, t Topic, times int) error {
	ctx, b := tc.ctx(), tc.nodes[1]
	for i := range times {
		from := i%2 + 1
		if _, err := b.Drain(ctx, from, false); err != nil {
			return err
		}
		arrived := func(view *meta.View) bool {
			return slices.Equal(view.Partition(meta.PartitionKey{TopicID: t.ID}).Replicas, []int{3 - from})
		}
		if _, err := b.cache.Await(ctx, arrived); err != nil {
			return err
		}
		if err := b.StopDraining(ctx, from); err != nil {
			return err
		}
	}
	return nil
}

func TestMoveSurvivesABrokerCrash(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	// Broker 1 is the controller and holds no replica. The replica moves from broker 2, which
	// is the leader, to broker 5.
	for role, victim := range map[string]int{"controller": 1, "source": 2, "target": 5} {
		t.Run(role, func(t *testing.T) {
			tc := newTestCluster(t, 1)
			tc.eventually("broker 1 controls", func() bool { return tc.nodes[1].Status().Controller == 1 })
			tc.drain(1)
			tc.join(0, 2, 3, 4)
			topic := tc.create("orders", 1, 3)
			tc.produceEach(topic, "a", "b", "c")
			tc.join(stalledRate, 5)
			tc.drain(2)
			tc.awaitCopying(2, 5)

			tc.kill(victim)
			tc.awaitDead(victim)
			tc.produce(3, topic, "d")
			if victim != 5 {
				tc.stop(5)
			}
			tc.nodes[5].config.MoveBytesPerSecond = 0
			tc.start(5)
			tc.awaitReplicas(topic, 3, 4, 5)
			tc.awaitOnDisk(5, topic, "a", "b", "c", "d")
			tc.wantRecords(5, topic, "a", "b", "c", "d")
			if victim == 2 {
				tc.start(2)
			}
			tc.awaitDeleted(2, topic)
		})
	}
}

func TestTheNextControllerStartsAMoveThatWasWaiting(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	tc.eventually("broker 1 controls", func() bool { return tc.nodes[1].Status().Controller == 1 })
	tc.drain(1)
	tc.join(0, 2, 3)
	topic := tc.create("orders", 1, 1)
	tc.produceEach(topic, "a")
	tc.kill(1)
	// Mark broker 2 as draining without planning its moves. That happens if the broker that
	// handles Drain dies between its two writes, or if a partition is created during the call.
	draining := tc.nodes[2].cache.View().Brokers[2]
	draining.Draining = true
	_, err := tc.nodes[2].client.UpdateBroker(tc.ctx(), 2, draining)
	must(t, err)
	tc.awaitReplicas(topic, 3)
	tc.wantRecords(2, topic, "a")
}

func TestAMoveToADeadBrokerGoesElsewhereOnceThatIsDrained(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	tc.produceEach(topic, "a", "b", "c")
	tc.join(stalledRate, 2)
	tc.drain(1)
	tc.awaitCopying(1, 2)
	tc.kill(2)
	tc.join(0, 3)
	tc.drain(2)
	tc.awaitReplicas(topic, 3)
	tc.wantRecords(1, topic, "a", "b", "c")
}

func TestMoveIsNotUnderReplicationAndCanBeCancelled(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, cancel := range map[string]func(tc *testCluster) error{
		"cancel":        func(tc *testCluster) error { return tc.nodes[2].CancelMoves(tc.ctx()) },
		"stop draining": func(tc *testCluster) error { return tc.nodes[2].StopDraining(tc.ctx(), 1) },
	} {
		t.Run(name, func(t *testing.T) {
			tc := newTestCluster(t, 2)
			topic := tc.create("orders", 1, 2)
			tc.produceEach(topic, "a", "b", "c")
			tc.join(stalledRate, 3)
			tc.drain(1)
			tc.awaitCopying(1, 3)
			tc.produceEach(topic, "d")
			tc.awaitInSync()
			if status := tc.nodes[3].Status(); status.UnderReplicatedPartitions > 0 || !status.Brokers[0].Draining {
				t.Fatalf("the status is %+v", status)
			}

			must(t, cancel(tc))
			tc.awaitReplicas(topic, 1, 2)
			tc.awaitDeleted(3, topic)
			tc.wantRecords(3, topic, "a", "b", "c", "d")
			if tc.nodes[3].Status().Brokers[0].Draining {
				t.Fatal("broker 1 is still draining")
			}
		})
	}
}

func (tc *testCluster) setReplicas(t Topic, replicas int) Topic {
	tc.Helper()
	t, err := tc.nodes[tc.running()[0]].AlterTopic(tc.ctx(), t.Name, TopicSettings{Replicas: &replicas})
	must(tc.TB, err)
	return t
}

func TestReplicasGoUpAndDownWhileWritesGoOn(t *testing.T) {
	skipIfShort(t)
	tc := newThrottledCluster(t, 3)
	topic := tc.create("orders", 1, 1)
	tc.produceEach(topic, "a", "b", "c")
	if topic = tc.setReplicas(topic, 3); topic.MinInSync != 2 || len(tc.nodes[3].Moves()) != 2 {
		t.Fatalf("%+v has the moves %v", topic, tc.nodes[3].Moves())
	}
	tc.produceEach(topic, "d")
	must(t, tc.nodes[2].CancelMoves(tc.ctx()))
	tc.awaitReplicas(topic, 1)
	if now, err := tc.nodes[3].Topic(topic.Name); err != nil || now.Replicas != 1 {
		t.Fatalf("after a cancel the topic is %+v (%v)", now, err)
	}

	tc.unthrottle()
	tc.awaitInSync()
	tc.eventually("all are seen", func() bool {
		view, hosts := tc.nodes[1].cache.View(), 0
		for id := range view.Live {
			if !view.Brokers[id].Draining {
				hosts++
			}
		}
		return hosts >= 3
	})
	topic = tc.setReplicas(topic, 3)
	tc.awaitReplicas(topic, 1, 2, 3)
	tc.awaitOnDisk(3, topic, "a", "b", "c", "d")

	tc.stop(1)
	tc.awaitDead(1)
	_, err := tc.nodes[2].AlterTopic(tc.ctx(), topic.Name, TopicSettings{MinInSync: new(2)})
	must(t, err)
	_, err = tc.nodes[2].AlterTopic(tc.ctx(), topic.Name, TopicSettings{Replicas: new(1)})
	wantCode(t, err, apierr.InvalidRequest)
	topic = tc.setReplicas(topic, 2)
	tc.awaitReplicas(topic, 2, 3)
	tc.produceEach(topic, "e")
	tc.wantRecords(3, topic, "a", "b", "c", "d", "e")
}

func TestAForgottenBrokerIsNotWaitedForAndComesBackAsANewOne(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	topic, doomed := tc.create("orders", 1, 3), tc.create("doomed", 1, 3)
	tc.produceEach(topic, "a")
	b := tc.nodes[1]
	_, err := b.Drain(tc.ctx(), 3, false)
	wantCode(t, err, apierr.NotEnoughBrokers)
	tc.stop(3)
	wantCode(t, b.Forget(tc.ctx(), 3), apierr.Conflict)
	must(t, b.DeleteTopic(tc.ctx(), doomed.Name))
	tc.join(0, 4)
	tc.drain(3)
	tc.awaitReplicas(topic, 1, 2, 4)

	must(t, b.Forget(tc.ctx(), 3))
	wantCode(t, b.Forget(tc.ctx(), 3), apierr.BrokerNotFound)
	tc.eventually("no order is left", func() bool { return len(b.cache.View().Deleted)+len(tc.state(1, topic).Dropped) == 0 })
	tc.start(3)
	if status := tc.nodes[3].Status().Brokers[2]; status.Draining || status.Replicas > 0 || len(tc.setAsideFolders(3)) != 2 {
		t.Fatalf("it is back as %+v, having set aside %q", status, tc.setAsideFolders(3))
	}
}

func TestMovesKeepToTheLimit(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const limit, batches = 100_000, 10
	for side, limits := range map[string][2]int64{"sender": {limit, 0}, "receiver": {0, limit}} {
		t.Run(side, func(t *testing.T) {
			tc := newTestCluster(t, 0)
			tc.join(limits[0], 1)
			topic := tc.create("orders", 1, 1)
			tc.produceEach(topic, slices.Repeat([]string{strings.Repeat("x", limit/batches)}, batches)...)
			tc.join(limits[1], 2)
			began := time.Now()
			tc.drain(1)
			tc.awaitReplicas(topic, 2)
			// Allow less than a second, because no pause follows the last part of the copy.
			// A slow machine can only make the move take longer.
			if took := time.Since(began); took < 750*time.Millisecond {
				t.Fatalf("a second's worth moved in %v", took)
			}
		})
	}
}
