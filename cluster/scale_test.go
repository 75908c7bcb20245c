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

// crawl is a limit under which a move copies one batch and then stands still.
const crawl = 1

// join starts further brokers, with a limit on what moves copy to and from them.
func (r *rig) join(bytesPerSecond int64, ids ...int) {
	r.Helper()
	for _, id := range ids {
		r.add(id)
		r.nodes[id].config.MoveBytesPerSecond = bytesPerSecond
		r.start(id)
	}
	r.awaitSeen(ids[len(ids)-1])
}

// newCrawlingRig starts brokers 1 to n, between which moves stand still until release.
func newCrawlingRig(t *testing.T, n int) *rig {
	t.Helper()
	t.Parallel()
	r := startRig(t, 0, slog.NewTextHandler(t.Output(), nil))
	for id := 1; id <= n; id++ {
		r.join(crawl, id)
	}
	return r
}

// release restarts the brokers that are up, one by one, without a limit.
func (r *rig) release() {
	r.Helper()
	for _, id := range r.up() {
		r.stop(id)
		r.nodes[id].config.MoveBytesPerSecond = 0
		r.start(id)
	}
}

// fill writes each value as a batch of its own.
func (r *rig) fill(t Topic, values ...string) {
	r.Helper()
	for _, value := range values {
		r.produce(r.up()[0], t, value)
	}
}

func (r *rig) drain(id int) {
	r.Helper()
	_, err := r.nodes[r.up()[0]].Drain(r.ctx(), id, false)
	must(r.TB, err)
}

// awaitCopying waits until there is just one move, and it is part of the way.
func (r *rig) awaitCopying(from, to int) {
	r.Helper()
	b := r.nodes[r.up()[0]]
	r.eventually(fmt.Sprintf("a copy is on its way from %d to %d", from, to), func() bool {
		moves := b.Moves()
		b.Measure(r.ctx(), moves)
		return len(moves) == 1 && moves[0].From == from && moves[0].To == to && moves[0].Progress != nil &&
			0 < moves[0].Progress.CopiedBytes && moves[0].Progress.CopiedBytes < moves[0].Progress.TotalBytes
	})
}

// awaitRest waits until every broker sees partition 0 at rest on these replicas, in any order.
func (r *rig) awaitRest(t Topic, replicas ...int) {
	r.Helper()
	for _, via := range r.up() {
		r.eventually(fmt.Sprint("the partition is at rest on ", replicas), func() bool {
			p := r.state(via, t)
			return !p.Moving() && slices.Equal(slices.Sorted(slices.Values(p.Replicas)), replicas)
		})
	}
}

func (r *rig) awaitDeleted(id int, t Topic) {
	r.Helper()
	r.eventually(fmt.Sprint("broker ", id, " has deleted its copy"), func() bool {
		_, err := os.Stat(r.folder(id, t))
		return os.IsNotExist(err) && !slices.Contains(r.state(id, t).Dropped, id)
	})
	if aside := r.aside(id); len(aside) > 0 {
		r.Fatalf("set aside %q", aside)
	}
}

func (r *rig) aside(id int) []string {
	folders, err := filepath.Glob(filepath.Join(r.nodes[id].config.DataDir, "aside", "*"))
	must(r.TB, err)
	return folders
}

func (r *rig) awaitDead(id int) {
	r.Helper()
	for _, via := range r.up() {
		r.eventually("the lease has ended", func() bool { return r.nodes[via].cache.View().Live[id].Registration == 0 })
	}
}

func TestASoleReplicaMovesAwayAndBackUnnoticed(t *testing.T) {
	r := newRig(t, 2)
	topic := r.create("orders", 1, 1)
	moved := make(chan error, 1)
	go func() { moved <- shuttle(r, topic, 6) }()
	var want []string
	for len(moved) == 0 {
		want = append(want, fmt.Sprint(len(want)))
		// Through the leader itself, where no forwarding calls for a retry key.
		r.produce(max(r.state(1, topic).Leader, 1), topic, want[len(want)-1])
	}
	must(t, <-moved)
	r.expect(2, topic, want...)
	r.awaitOnDisk(1, topic, want...)
	r.awaitDeleted(2, topic)
}

// shuttle drains brokers 1 and 2 in turn.
func shuttle(r *rig, t Topic, times int) error {
	ctx, b := r.ctx(), r.nodes[1]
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

func TestAMoveSurvivesADeath(t *testing.T) {
	t.Parallel()
	// Broker 1 is the controller and holds nothing. The copy goes from 2, which leads, to 5.
	for role, victim := range map[string]int{"controller": 1, "source": 2, "target": 5} {
		t.Run(role, func(t *testing.T) {
			r := newRig(t, 1)
			r.eventually("broker 1 controls", func() bool { return r.nodes[1].Status().Controller == 1 })
			r.drain(1)
			r.join(0, 2, 3, 4)
			topic := r.create("orders", 1, 3)
			r.fill(topic, "a", "b", "c")
			r.join(crawl, 5)
			r.drain(2)
			r.awaitCopying(2, 5)

			r.kill(victim)
			r.awaitDead(victim)
			r.produce(3, topic, "d")
			if victim != 5 {
				r.stop(5)
			}
			r.nodes[5].config.MoveBytesPerSecond = 0
			r.start(5)
			r.awaitRest(topic, 3, 4, 5)
			r.awaitOnDisk(5, topic, "a", "b", "c", "d")
			r.expect(5, topic, "a", "b", "c", "d")
			if victim == 2 {
				r.start(2)
			}
			r.awaitDeleted(2, topic)
		})
	}
}

func TestTheNextControllerStartsAMoveThatWasWaiting(t *testing.T) {
	r := newRig(t, 1)
	r.eventually("broker 1 controls", func() bool { return r.nodes[1].Status().Controller == 1 })
	r.drain(1)
	r.join(0, 2, 3)
	topic := r.create("orders", 1, 1)
	r.fill(topic, "a")
	r.kill(1)
	// As if the broker that took the call had died between its two writes, or
	// the partition had been placed while it ran.
	draining := r.nodes[2].cache.View().Brokers[2]
	draining.Draining = true
	_, err := r.nodes[2].client.UpdateBroker(r.ctx(), 2, draining)
	must(t, err)
	r.awaitRest(topic, 3)
	r.expect(2, topic, "a")
}

func TestAMoveToADeadBrokerGoesElsewhereOnceThatIsDrained(t *testing.T) {
	r := newRig(t, 1)
	topic := r.create("orders", 1, 1)
	r.fill(topic, "a", "b", "c")
	r.join(crawl, 2)
	r.drain(1)
	r.awaitCopying(1, 2)
	r.kill(2)
	r.join(0, 3)
	r.drain(2)
	r.awaitRest(topic, 3)
	r.expect(1, topic, "a", "b", "c")
}

func TestAFillingCopyIsNoFaultAndCanBeTurnedBack(t *testing.T) {
	t.Parallel()
	for name, cancel := range map[string]func(r *rig) error{
		"cancel":        func(r *rig) error { return r.nodes[2].CancelMoves(r.ctx()) },
		"stop draining": func(r *rig) error { return r.nodes[2].StopDraining(r.ctx(), 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2)
			topic := r.create("orders", 1, 2)
			r.fill(topic, "a", "b", "c")
			r.join(crawl, 3)
			r.drain(1)
			r.awaitCopying(1, 3)
			r.fill(topic, "d")
			r.awaitInSync()
			if status := r.nodes[3].Status(); status.UnderReplicatedPartitions > 0 || !status.Brokers[0].Draining {
				t.Fatalf("the status is %+v", status)
			}

			must(t, cancel(r))
			r.awaitRest(topic, 1, 2)
			r.awaitDeleted(3, topic)
			r.expect(3, topic, "a", "b", "c", "d")
			if r.nodes[3].Status().Brokers[0].Draining {
				t.Fatal("broker 1 is still draining")
			}
		})
	}
}

func (r *rig) setReplicas(t Topic, replicas int) Topic {
	r.Helper()
	t, err := r.nodes[r.up()[0]].AlterTopic(r.ctx(), t.Name, TopicSettings{Replicas: &replicas})
	must(r.TB, err)
	return t
}

func TestReplicasGoUpAndDownWhileWritesGoOn(t *testing.T) {
	r := newCrawlingRig(t, 3)
	topic := r.create("orders", 1, 1)
	r.fill(topic, "a", "b", "c")
	if topic = r.setReplicas(topic, 3); topic.MinInSync != 2 || len(r.nodes[3].Moves()) != 2 {
		t.Fatalf("%+v has the moves %v", topic, r.nodes[3].Moves())
	}
	r.fill(topic, "d")
	must(t, r.nodes[2].CancelMoves(r.ctx()))
	r.awaitRest(topic, 1)
	if now, err := r.nodes[3].Topic(topic.Name); err != nil || now.Replicas != 1 {
		t.Fatalf("after a cancel the topic is %+v (%v)", now, err)
	}

	r.release()
	r.awaitInSync()
	r.eventually("all are seen", func() bool {
		view, hosts := r.nodes[1].cache.View(), 0
		for id := range view.Live {
			if !view.Brokers[id].Draining {
				hosts++
			}
		}
		return hosts >= 3
	})
	topic = r.setReplicas(topic, 3)
	r.awaitRest(topic, 1, 2, 3)
	r.awaitOnDisk(3, topic, "a", "b", "c", "d")

	r.stop(1)
	r.awaitDead(1)
	_, err := r.nodes[2].AlterTopic(r.ctx(), topic.Name, TopicSettings{MinInSync: new(2)})
	must(t, err)
	_, err = r.nodes[2].AlterTopic(r.ctx(), topic.Name, TopicSettings{Replicas: new(1)})
	wantCode(t, err, apierr.InvalidRequest)
	topic = r.setReplicas(topic, 2)
	r.awaitRest(topic, 2, 3)
	r.fill(topic, "e")
	r.expect(3, topic, "a", "b", "c", "d", "e")
}

func TestAForgottenBrokerIsNotWaitedForAndComesBackAsANewOne(t *testing.T) {
	r := newRig(t, 3)
	topic, doomed := r.create("orders", 1, 3), r.create("doomed", 1, 3)
	r.fill(topic, "a")
	b := r.nodes[1]
	_, err := b.Drain(r.ctx(), 3, false)
	wantCode(t, err, apierr.NotEnoughBrokers)
	r.stop(3)
	wantCode(t, b.Forget(r.ctx(), 3), apierr.Conflict)
	must(t, b.DeleteTopic(r.ctx(), doomed.Name))
	r.join(0, 4)
	r.drain(3)
	r.awaitRest(topic, 1, 2, 4)

	must(t, b.Forget(r.ctx(), 3))
	wantCode(t, b.Forget(r.ctx(), 3), apierr.BrokerNotFound)
	r.eventually("no order is left", func() bool { return len(b.cache.View().Deleted)+len(r.state(1, topic).Dropped) == 0 })
	r.start(3)
	if status := r.nodes[3].Status().Brokers[2]; status.Draining || status.Replicas > 0 || len(r.aside(3)) != 2 {
		t.Fatalf("it is back as %+v, having set aside %q", status, r.aside(3))
	}
}

func TestMovesKeepToTheLimit(t *testing.T) {
	t.Parallel()
	const limit, batches = 100_000, 10
	for side, limits := range map[string][2]int64{"sender": {limit, 0}, "receiver": {0, limit}} {
		t.Run(side, func(t *testing.T) {
			r := newRig(t, 0)
			r.join(limits[0], 1)
			topic := r.create("orders", 1, 1)
			r.fill(topic, slices.Repeat([]string{strings.Repeat("x", limit/batches)}, batches)...)
			r.join(limits[1], 2)
			began := time.Now()
			r.drain(1)
			r.awaitRest(topic, 2)
			// The last slice is not waited for. A slow machine only adds to the time.
			if took := time.Since(began); took < 750*time.Millisecond {
				t.Fatalf("a second's worth moved in %v", took)
			}
		})
	}
}
