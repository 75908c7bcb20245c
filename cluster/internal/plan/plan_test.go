package plan

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// TestMain fixes the seed of the property tests. Pass -rapid.seed=0 to use a random seed.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "300")); err != nil {
		panic(err)
	}
	m.Run()
}

// brokersIn returns a cluster that has one live broker for each rack given. The ids start at 1.
func brokersIn(racks ...string) Cluster {
	c := Cluster{Brokers: map[int]meta.Broker{}, Live: map[int]meta.Live{}}
	for i, rack := range racks {
		c.Brokers[i+1], c.Live[i+1] = meta.Broker{Rack: rack}, meta.Live{Registration: meta.Registration(i + 1)}
	}
	return c
}

func brokers(n int) Cluster { return brokersIn(make([]string, n)...) }

// withTopic adds a topic that has one partition for each list of replicas. All the replicas are
// in sync, and none is moving.
func (c Cluster) withTopic(layout ...[]int) Cluster {
	name := fmt.Sprintf("t%05d", len(c.Partitions))
	topic := meta.Topic{Name: name, ID: name, Partitions: len(layout), Replicas: len(layout[0])}
	for i, replicas := range layout {
		p := meta.Partition{Replicas: replicas, ISR: replicas}.WithLeader(replicas[0], meta.Registration(replicas[0]))
		c.Partitions = append(c.Partitions, meta.TopicPartition{Key: meta.PartitionKey{TopicID: name, Index: i}, Topic: topic, Partition: p})
	}
	return c
}

// roundRobin returns lists of replicas that rotate over the brokers with ids 1 to brokers.
func roundRobin(partitions, replicas, brokers int) (layout [][]int) {
	for i := range partitions {
		var ids []int
		for rank := range replicas {
			ids = append(ids, (i+rank)%brokers+1)
		}
		layout = append(layout, ids)
	}
	return layout
}

// withChanges returns the cluster as it is once the changes have been written.
func (c Cluster) withChanges(changes []meta.TopicPartition) Cluster {
	c.Partitions = slices.Clone(c.Partitions)
	for _, p := range changes {
		i, _ := slices.BinarySearchFunc(c.Partitions, p, ComparePartitions)
		c.Partitions[i] = p
	}
	return c
}

func (c Cluster) drain(id int) { c.Brokers[id] = meta.Broker{Rack: c.Brokers[id].Rack, Draining: true} }

// totals returns how many replicas and leaderships the targets give to each live broker that is
// not draining.
func (c Cluster) totals() (held, led []int) {
	for _, id := range slices.Sorted(maps.Keys(c.Live)) {
		if c.Brokers[id].Draining {
			continue
		}
		var copies, leaderships int
		for _, p := range c.Partitions {
			copies += oneIf(slices.Contains(p.TargetReplicas(), id))
			leaderships += oneIf(p.TargetReplicas()[0] == id)
		}
		held, led = append(held, copies), append(led, leaderships)
	}
	return held, led
}

func (c Cluster) moves() (all []meta.Move) {
	for _, p := range c.Partitions {
		all = append(all, p.Moves()...)
	}
	return all
}

func (c Cluster) racksOf(ids []int) int {
	racks := map[string]bool{}
	for _, id := range ids {
		racks[c.Brokers[id].Rack] = true
	}
	return len(racks)
}

func spread(counts []int) int { return slices.Max(counts) - slices.Min(counts) }

// fewestMoves returns the smallest number of moves that brings the counts to within one of each
// other.
func fewestMoves(held []int) int {
	total, above, below := 0, 0, 0
	for _, n := range held {
		total += n
	}
	for _, n := range held {
		above, below = above+max(0, n-(total+len(held)-1)/len(held)), below+max(0, total/len(held)-n)
	}
	return max(above, below)
}

// withRandomTopics adds topics that are placed at random on a random number of the brokers. Each
// topic's replica count is drawn from replicas.
func withRandomTopics(t *rapid.T, c Cluster, replicas *rapid.Generator[int]) Cluster {
	for range rapid.IntRange(1, 6).Draw(t, "topics") {
		n := replicas.Draw(t, "replicas")
		ids := slices.Sorted(maps.Keys(c.Brokers))[:rapid.IntRange(n, len(c.Brokers)).Draw(t, "brokers in use")]
		var layout [][]int
		for range rapid.IntRange(1, 12).Draw(t, "partitions") {
			layout = append(layout, rapid.Permutation(ids).Draw(t, "holders")[:n])
		}
		c = c.withTopic(layout...)
	}
	return c
}

func checkTargets(t *rapid.T, c Cluster) {
	for _, p := range c.Partitions {
		if distinct := slices.Compact(slices.Sorted(slices.Values(p.TargetReplicas()))); len(distinct) != p.Topic.Replicas || NeedsReconcile(p, c.Brokers) {
			t.Fatalf("%v has the target %v, and has %d replicas", p.Key, p.TargetReplicas(), p.Topic.Replicas)
		}
	}
}

func checkEven(t *rapid.T, c Cluster) {
	if held, led := c.totals(); spread(held) > 1 || spread(led) > 1 {
		t.Fatalf("brokers hold %v and lead %v", held, led)
	}
}

func TestRebalanceIsEvenToWithinOneAndThenHasNothingToDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 8).Draw(t, "brokers")
		c := withRandomTopics(t, brokers(n), rapid.IntRange(1, min(n, 4)))
		c = c.withChanges(Rebalance(c))
		checkTargets(t, c)
		checkEven(t, c)
		if again := Rebalance(c); len(again) > 0 {
			t.Fatalf("a second plan changes %+v", again)
		}
	})
}

func TestRebalanceMakesTheFewestMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 8).Draw(t, "brokers")
		c := withRandomTopics(t, brokers(n), rapid.Just(rapid.IntRange(1, min(n, 4)).Draw(t, "replicas")))
		held, _ := c.totals()
		if moves := c.withChanges(Rebalance(c)).moves(); len(moves) != fewestMoves(held) {
			t.Fatalf("brokers that hold %v take %d moves, not %v", held, fewestMoves(held), moves)
		}
	})
}

func TestRebalancePutsRacksFirstAndIsEvenOverRacksOfEqualSize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 1, 9).Draw(t, "racks")
		equal := rapid.Bool().Draw(t, "equal racks")
		if equal {
			racks = slices.Repeat(slices.Compact(slices.Sorted(slices.Values(racks))), rapid.IntRange(1, 3).Draw(t, "rack size"))
		}
		c := withRandomTopics(t, brokersIn(racks...), rapid.Just(rapid.IntRange(1, min(len(racks), 4)).Draw(t, "replicas")))
		c = c.withChanges(Rebalance(c))
		checkTargets(t, c)
		for _, p := range c.Partitions {
			if c.racksOf(p.TargetReplicas()) != min(p.Topic.Replicas, c.racksOf(slices.Collect(maps.Keys(c.Brokers)))) {
				t.Fatalf("%v has the target %v", p.Key, p.TargetReplicas())
			}
		}
		if equal {
			checkEven(t, c)
		}
		if again := Rebalance(c); len(again) > 0 {
			t.Fatalf("a second plan changes %+v", again)
		}
	})
}

func TestNewBrokersGetTheirShareOfEachTopic(t *testing.T) {
	c := brokers(5).withTopic(roundRobin(30, 3, 3)...).withTopic(roundRobin(15, 2, 3)...).withTopic(roundRobin(15, 1, 3)...)
	c = c.withChanges(Rebalance(c))
	for _, topic := range [][]meta.TopicPartition{c.Partitions[:30], c.Partitions[30:45], c.Partitions[45:]} {
		c.Partitions = topic
		if held, led := c.totals(); spread(held) > 2 || spread(led) > 2 {
			t.Errorf("of %s, brokers hold %v and lead %v", topic[0].Topic.Name, held, led)
		}
	}
}

func TestRebalanceLeavesDeadBrokersAloneAndGivesFullOnesNothing(t *testing.T) {
	c := brokers(5).withTopic(roundRobin(12, 2, 3)...)
	delete(c.Live, 1)
	c.Live[5] = meta.Live{Registration: 5, Full: true}
	moves := c.withChanges(Rebalance(c)).moves()
	if len(moves) != 5 || slices.ContainsFunc(moves, func(m meta.Move) bool { return m.From == 1 || m.To != 4 }) {
		t.Fatalf("the moves are %v", moves)
	}
}

func TestADrainMovesJustWhatTheBrokerHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(2, 8).Draw(t, "brokers")
		c := withRandomTopics(t, brokers(n), rapid.IntRange(1, min(n-1, 4)))
		id := rapid.IntRange(1, n).Draw(t, "drained")
		held, _ := c.totals()
		if c.drain(id); rapid.Bool().Draw(t, "dead") {
			delete(c.Live, id)
		}
		c = c.withChanges(Reconcile(c))
		checkTargets(t, c)
		if moves := c.moves(); len(moves) != held[id-1] || slices.ContainsFunc(moves, func(m meta.Move) bool { return m.From != id }) {
			t.Fatalf("broker %d holds %d, and the moves are %v", id, held[id-1], moves)
		}
	})
}

func TestADrainKeepsCopiesInTheirRacks(t *testing.T) {
	c := brokersIn("a", "b", "a", "b").withTopic([]int{1, 2}, []int{2, 1}, []int{3, 2})
	c.drain(1)
	if moves := c.withChanges(Reconcile(c)).moves(); !slices.Equal(moves, []meta.Move{{From: 1, To: 3}, {From: 1, To: 3}}) {
		t.Fatalf("the moves are %v", moves)
	}
}

func TestAChangeOfReplicasOnlyAddsOrOnlyDrops(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 7).Draw(t, "brokers")
		was, now := rapid.IntRange(1, n).Draw(t, "was"), rapid.IntRange(1, n).Draw(t, "now")
		c := brokers(n).withTopic(roundRobin(n*rapid.IntRange(1, 4).Draw(t, "rounds"), was, n)...)
		for i := range c.Partitions {
			c.Partitions[i].Topic.Replicas = now
		}
		c = c.withChanges(Reconcile(c))
		checkTargets(t, c)
		checkEven(t, c)
		for _, m := range c.moves() {
			if (m.From == 0) != (now > was) || (m.To == 0) != (now < was) {
				t.Fatalf("going from %d replicas to %d takes the move %v", was, now, m)
			}
		}
	})
}

func TestLoweringReplicasKeepsTheReplicasThatAreInSync(t *testing.T) {
	c := brokers(3).withTopic(roundRobin(6, 3, 3)...)
	delete(c.Live, 1)
	for i := range c.Partitions {
		c.Partitions[i].Topic.Replicas, c.Partitions[i].ISR = 1, []int{1, 3}
	}
	for _, p := range c.withChanges(Reconcile(c)).Partitions {
		if !slices.Equal(p.Target, []int{3}) {
			t.Fatalf("%v has the target %v", p.Key, p.Target)
		}
	}
}

func TestCancelRestoresEveryPartitionsOriginalReplicas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before := withRandomTopics(t, brokers(6), rapid.IntRange(1, 3))
		c := before.withChanges(Rebalance(before))
		if rapid.Bool().Draw(t, "started") {
			c = c.withChanges(StartMoves(c))
		}
		for i, p := range c.withChanges(CancelMovesAndReconcile(c, func(meta.TopicPartition) bool { return true })).Partitions {
			if !slices.Equal(p.TargetReplicas(), before.Partitions[i].Replicas) || !slices.Equal(p.Replicas, c.Partitions[i].Replicas) {
				t.Fatalf("%+v was on %v", p.Partition, before.Partitions[i].Replicas)
			}
		}
	})
}

func TestBootstrappingReplicasPerBrokerAreLimited(t *testing.T) {
	c := brokers(2).withTopic(roundRobin(3*MaxBootstrapping, 1, 1)...)
	c.drain(1)
	c = c.withChanges(Reconcile(c))
	started := StartMoves(c)
	if c = c.withChanges(started); len(started) != MaxBootstrapping || len(StartMoves(c)) > 0 {
		t.Fatalf("%d copies start, and then %d", len(started), len(StartMoves(c)))
	}
	c.Partitions[0].ISR = []int{1, 2}
	c.Partitions[1].Partition = c.Partitions[1].WithoutLeader()
	if more := StartMoves(c); len(more) != 2 {
		t.Fatalf("%d copies start in place of one that has caught up and one that has no leader", len(more))
	}
}

func TestABrokerRejoinsOnlyOnceItsOldCopyIsDeleted(t *testing.T) {
	c := brokers(2).withTopic([]int{1})
	p := &c.Partitions[0]
	p.Target, p.Dropped = []int{2}, []int{2}
	if started := StartMoves(c); len(started) > 0 {
		t.Fatalf("%+v has a replica that is about to be deleted", started[0].Partition)
	}
	p.Partition = p.WithoutDropOrder(2)
	if started := StartMoves(c); len(started) != 1 || !started[0].Bootstrapping(2) {
		t.Fatalf("started %+v", started)
	}
}

func BenchmarkRebalanceOf10000Partitions(b *testing.B) {
	c := brokers(10)
	for range 100 {
		c = c.withTopic(roundRobin(100, 3, 5)...)
	}
	for b.Loop() {
		Rebalance(c)
	}
}
