package isr

import (
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// newMove is a scene in which broker 4 has been added for a target. The log
// has 10 records, which brokers 2 and 3 hold.
func newMove(t *testing.T, target ...int) *scene {
	s := newScene(t, []int{1, 2, 3}, 10, 10, func(p *meta.Partition) { *p = p.WithTarget(target).WithReplica(4) })
	s.w.Live[4] = meta.Live{Registration: 4, Revision: 104}
	s.wait(0)
	s.fetch(2, 10)
	s.fetch(3, 10)
	return s
}

func (s *scene) fill() {
	s.Helper()
	s.fetch(4, 10)
	s.etcdApplies(s.proposes(1, 1, 2, 3, 4))
}

// retarget is a cancel, or another plan.
func (s *scene) retarget(target ...int) {
	s.etcdApplies(meta.PartitionChange{Next: s.state.WithTarget(target)})
}

func TestTheOldCopyStaysUntilTheNewOneIsInSync(t *testing.T) {
	s := newMove(t, 1, 2, 4)
	s.fetch(4, 9)
	s.proposesNothing()
	s.fill()
	next := s.proposes(1, 1, 2, 4).Next
	if !slices.Equal(next.Replicas, []int{1, 2, 4}) || !slices.Equal(next.Dropped, []int{3}) || next.Moving() {
		t.Fatalf("the move ends in %+v", next)
	}
}

func TestANewCopyThatHasRestartedMustShowWhatItHolds(t *testing.T) {
	s := newMove(t, 1, 2, 4)
	s.fill()
	s.mark(4, func(l *meta.Live) { l.Registration = 44 })
	s.proposesNothing()
	s.fetch(4, 10)
	s.proposes(1, 1, 2, 4)
}

func TestALeaderHandsOverAndLeavesItsOwnCopyToItsSuccessor(t *testing.T) {
	s := newMove(t, 4, 2, 3)
	s.fill()
	clear(s.w.Contacts)
	s.proposesNothing() // while clients' requests could not be forwarded to them
	s.wait(0)
	if next := s.proposes(4, 1, 2, 3, 4).Next; !slices.Contains(next.Replicas, 1) {
		t.Fatalf("handed over as %+v", next)
	}
}

func TestFinishingKeepsMinInSyncLiveMembers(t *testing.T) {
	s := newMove(t, 1, 2, 4)
	s.topic.MinInSync = 3
	s.fill()
	s.die(2)
	s.etcdApplies(s.proposes(1, 1, 3, 4))
	s.proposesNothing()
	s.writableIs(true)
}

func TestCancellingKeepsANewCopyThatTheQuorumRestsOn(t *testing.T) {
	s := newMove(t, 1, 2, 4)
	s.fill()
	s.retarget(1, 2, 3)
	s.die(2)
	s.die(3)
	s.etcdApplies(s.proposes(1, 1, 4))
	s.proposesNothing()

	s.w.Live[3] = meta.Live{Registration: 33}
	s.wait(0)
	s.fetch(3, 10)
	s.etcdApplies(s.proposes(1, 1, 3, 4))
	s.proposes(1, 1, 3)
}

func TestACopyThatIsNoLongerWantedStopsFillingUnlessItIsNeeded(t *testing.T) {
	s := newMove(t, 1, 2, 4)
	s.retarget(1, 2, 5)
	s.die(2)
	s.die(3)
	s.etcdApplies(s.proposes(1, 1, 2))
	s.proposesNothing()

	s.w.Live[2] = meta.Live{Registration: 22}
	s.wait(0)
	s.fetch(2, 10)
	if next := s.proposes(1, 1, 2).Next; !slices.Equal(next.Dropped, []int{4}) || !slices.Equal(next.Moves(), []meta.Move{{From: 3, To: 5}}) {
		t.Fatalf("proposed %+v", next)
	}
}

func TestAFailingLeaderDropsNothing(t *testing.T) {
	s := newScene(t, []int{1, 2}, 10, 10) // nobody has fetched, so it cannot give way
	s.topic.Replicas = 1
	s.retarget(1)
	if change, ok := s.Review(s.w, Unwritable); ok {
		t.Fatalf("proposed %+v", change.Next)
	}
	s.proposes(1, 1)
}

func TestRaisingReplicasDoesNotBlockWritesWhileCopiesFill(t *testing.T) {
	for _, topic := range []meta.Topic{{Replicas: 3}, {Replicas: 3, MinInSync: 2}} {
		s := newScene(t, []int{1}, 10, 10)
		s.topic, s.state.Replicas = topic, []int{1}
		s.etcdApplies(meta.PartitionChange{Next: s.state.WithTarget([]int{1, 2, 3}).WithReplica(2).WithReplica(3)})
		s.writableIs(true)
		s.write(12)
		s.watermarkIs(12)

		s.fetch(2, 12)
		s.etcdApplies(s.proposes(1, 1, 2))
		s.fetch(3, 12)
		s.etcdApplies(s.proposes(1, 1, 2, 3))
		s.etcdApplies(s.proposes(1, 1, 2, 3))
		s.die(2)
		s.die(3)
		s.writableIs(false)
	}
}

func TestATargetThatTheTopicHasOutgrownDropsNothing(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 10, 10)
	s.fetch(2, 10)
	s.fetch(3, 10)
	s.retarget(1) // planned while replicas was 1, and it is 3 again
	s.proposesNothing()
}

func TestAMoveFinishesAmongFullBrokersUnlessThatWouldStopWrites(t *testing.T) {
	full := func(l *meta.Live) { l.Full = true }
	s := newMove(t, 1, 2, 4)
	s.topic.MinInSync = 3
	s.fill()
	s.mark(3, full)
	s.mark(2, full)
	s.etcdApplies(s.proposes(1, 1, 2, 4)) // of the two, the one that is to stay stays
	if next := s.proposes(1, 1, 2, 4).Next; !slices.Equal(next.Dropped, []int{3}) {
		t.Fatalf("proposed %+v", next)
	}

	s = newScene(t, []int{1, 2}, 10, 10)
	s.topic.Replicas = 2
	s.fetch(2, 10)
	s.retarget(1, 2)
	s.mark(1, full)
	s.mark(2, full)
	if next := s.proposes(1, 1, 2).Next; !slices.Equal(next.Dropped, []int{3}) {
		t.Fatalf("proposed %+v", next)
	}

	s = newScene(t, []int{1, 2, 3}, 10, 10)
	s.topic.Replicas = 2
	s.fetch(2, 10)
	s.fetch(3, 10)
	s.retarget(1, 2)
	s.mark(2, full)
	s.etcdApplies(s.proposes(1, 1, 3))
	s.proposesNothing()
}
