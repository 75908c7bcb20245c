package isr

import (
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// newMoveScenario returns a scenario in which a move to the given target has added an empty
// replica on broker 4. Brokers 1 to 3 hold 10 records.
func newMoveScenario(t *testing.T, target ...int) *scenario {
	s := newScenario(t, []int{1, 2, 3}, 10, 10, func(p *meta.Partition) { *p = p.WithTarget(target).WithReplica(4) })
	s.cluster.Live[4] = meta.Live{Registration: 4, Revision: 104}
	s.advanceClock(0)
	s.fetch(2, 10)
	s.fetch(3, 10)
	return s
}

// bootstrapBroker4 lets broker 4 catch up and join the in-sync set.
func (s *scenario) bootstrapBroker4() {
	s.Helper()
	s.fetch(4, 10)
	s.applyInEtcd(s.expectProposal(1, 1, 2, 3, 4))
}

// setTarget changes the move's target, as a cancel or a new plan would.
func (s *scenario) setTarget(target ...int) {
	s.applyInEtcd(meta.PartitionChange{Next: s.state.WithTarget(target)})
}

func TestTheOldReplicaStaysUntilTheNewOneIsInSync(t *testing.T) {
	s := newMoveScenario(t, 1, 2, 4)
	s.fetch(4, 9)
	s.expectNoProposal()
	s.bootstrapBroker4()
	next := s.expectProposal(1, 1, 2, 4).Next
	if !slices.Equal(next.Replicas, []int{1, 2, 4}) || !slices.Equal(next.Dropped, []int{3}) || next.Moving() {
		t.Fatalf("the move ends in %+v", next)
	}
}

func TestAMoveWaitsForARestartedNewReplicaToFetchAgain(t *testing.T) {
	s := newMoveScenario(t, 1, 2, 4)
	s.bootstrapBroker4()
	s.editLive(4, func(l *meta.Live) { l.Registration = 44 })
	s.expectNoProposal()
	s.fetch(4, 10)
	s.expectProposal(1, 1, 2, 4)
}

func TestALeaderHandsOverInsteadOfDroppingItsOwnReplica(t *testing.T) {
	s := newMoveScenario(t, 4, 2, 3)
	s.bootstrapBroker4()
	clear(s.cluster.Contacts)
	s.expectNoProposal() // No follower answers calls, so requests could not be forwarded to a new leader.
	s.advanceClock(0)
	if next := s.expectProposal(4, 1, 2, 3, 4).Next; !slices.Contains(next.Replicas, 1) {
		t.Fatalf("handed over as %+v", next)
	}
}

func TestFinishingKeepsMinInSyncLiveMembers(t *testing.T) {
	s := newMoveScenario(t, 1, 2, 4)
	s.topic.MinInSync = 3
	s.bootstrapBroker4()
	s.kill(2)
	s.applyInEtcd(s.expectProposal(1, 1, 3, 4))
	s.expectNoProposal()
	s.expectWritable(true)
}

func TestCancellingKeepsANewReplicaThatMinInSyncNeeds(t *testing.T) {
	s := newMoveScenario(t, 1, 2, 4)
	s.bootstrapBroker4()
	s.setTarget(1, 2, 3)
	s.kill(2)
	s.kill(3)
	s.applyInEtcd(s.expectProposal(1, 1, 4))
	s.expectNoProposal()

	s.cluster.Live[3] = meta.Live{Registration: 33}
	s.advanceClock(0)
	s.fetch(3, 10)
	s.applyInEtcd(s.expectProposal(1, 1, 3, 4))
	s.expectProposal(1, 1, 3)
}

func TestACancelledReplicaIsDroppedOnlyWhileWritesArePossible(t *testing.T) {
	s := newMoveScenario(t, 1, 2, 4)
	s.setTarget(1, 2, 5)
	s.kill(2)
	s.kill(3)
	s.applyInEtcd(s.expectProposal(1, 1, 2))
	s.expectNoProposal()

	s.cluster.Live[2] = meta.Live{Registration: 22}
	s.advanceClock(0)
	s.fetch(2, 10)
	if next := s.expectProposal(1, 1, 2).Next; !slices.Equal(next.Dropped, []int{4}) || !slices.Equal(next.Moves(), []meta.Move{{From: 3, To: 5}}) {
		t.Fatalf("proposed %+v", next)
	}
}

func TestAFailingLeaderDropsNothing(t *testing.T) {
	s := newScenario(t, []int{1, 2}, 10, 10) // No follower has fetched, so the leader cannot hand over.
	s.topic.Replicas = 1
	s.setTarget(1)
	if change, ok := s.NextChangeToWrite(s.cluster, Unwritable); ok {
		t.Fatalf("proposed %+v", change.Next)
	}
	s.expectProposal(1, 1)
}

func TestRaisingReplicasDoesNotBlockWritesWhileReplicasBootstrap(t *testing.T) {
	for _, topic := range []meta.Topic{{Replicas: 3}, {Replicas: 3, MinInSync: 2}} {
		s := newScenario(t, []int{1}, 10, 10)
		s.topic, s.state.Replicas = topic, []int{1}
		s.applyInEtcd(meta.PartitionChange{Next: s.state.WithTarget([]int{1, 2, 3}).WithReplica(2).WithReplica(3)})
		s.expectWritable(true)
		s.write(12)
		s.expectWatermark(12)

		s.fetch(2, 12)
		s.applyInEtcd(s.expectProposal(1, 1, 2))
		s.fetch(3, 12)
		s.applyInEtcd(s.expectProposal(1, 1, 2, 3))
		s.applyInEtcd(s.expectProposal(1, 1, 2, 3))
		s.kill(2)
		s.kill(3)
		s.expectWritable(false)
	}
}

func TestATargetSmallerThanTheReplicaCountDropsNothing(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 10, 10)
	s.fetch(2, 10)
	s.fetch(3, 10)
	s.setTarget(1) // This was planned when the topic had 1 replica, but it now has 3 again.
	s.expectNoProposal()
}

func TestAMoveFinishesAmongFullBrokersUnlessThatWouldStopWrites(t *testing.T) {
	full := func(l *meta.Live) { l.Full = true }
	s := newMoveScenario(t, 1, 2, 4)
	s.topic.MinInSync = 3
	s.bootstrapBroker4()
	s.editLive(3, full)
	s.editLive(2, full)
	s.applyInEtcd(s.expectProposal(1, 1, 2, 4)) // Of the two full brokers, the one in the target stays in sync.
	if next := s.expectProposal(1, 1, 2, 4).Next; !slices.Equal(next.Dropped, []int{3}) {
		t.Fatalf("proposed %+v", next)
	}

	s = newScenario(t, []int{1, 2}, 10, 10)
	s.topic.Replicas = 2
	s.fetch(2, 10)
	s.setTarget(1, 2)
	s.editLive(1, full)
	s.editLive(2, full)
	if next := s.expectProposal(1, 1, 2).Next; !slices.Equal(next.Dropped, []int{3}) {
		t.Fatalf("proposed %+v", next)
	}

	s = newScenario(t, []int{1, 2, 3}, 10, 10)
	s.topic.Replicas = 2
	s.fetch(2, 10)
	s.fetch(3, 10)
	s.setTarget(1, 2)
	s.editLive(2, full)
	s.applyInEtcd(s.expectProposal(1, 1, 3))
	s.expectNoProposal()
}
