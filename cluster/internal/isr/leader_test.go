package isr

import (
	"slices"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const maxLag = 5 * time.Second

// scene is broker 1 leading a partition on brokers 1 to 3 with a quorum of 2.
// Every broker is live, under a registration equal to its id, and is heard from.
type scene struct {
	*testing.T
	*Leader
	w     ClusterState
	topic meta.Topic
	state meta.Partition
	muted map[int]bool
}

func newScene(t *testing.T, isr []int, end, watermark int64, edits ...func(*meta.Partition)) *scene {
	s := &scene{T: t, topic: meta.Topic{Replicas: 3}, muted: map[int]bool{}}
	s.w = ClusterState{Now: time.Unix(1e9, 0), MaxLag: maxLag, LeaseTTL: 3 * time.Second, Registration: 1, Live: map[int]meta.Live{}, Contacts: map[int]Contact{}}
	for id := 1; id <= 3; id++ {
		s.w.Live[id] = meta.Live{Registration: meta.Registration(id), Revision: int64(100 + id)}
	}
	s.state = meta.Partition{Replicas: []int{1, 2, 3}, ISR: isr, Leader: 1, Epoch: 7, LeaderRegistration: 1, Revision: 1}
	for _, edit := range edits {
		edit(&s.state)
	}
	s.Leader = New(s.state, s.topic, end, watermark, s.w.Now)
	s.wait(0)
	return s
}

func (s *scene) wait(d time.Duration) {
	s.w.Now = s.w.Now.Add(d)
	for id := range s.w.Live {
		if !s.muted[id] {
			s.w.Contacts[id] = Contact{LastHeard: s.w.Now, Following: true, Reachable: true}
		}
	}
}

func (s *scene) write(end int64) { s.Synced(end, s.w.Now) }

func (s *scene) fetch(id int, end int64) { s.Fetched(id, s.w.Live[id].Registration, end, false, s.w) }

func (s *scene) die(id int) {
	delete(s.w.Live, id)
	delete(s.w.Contacts, id)
}

func (s *scene) mark(id int, edit func(*meta.Live)) {
	live := s.w.Live[id]
	edit(&live)
	s.w.Live[id] = live
}

// proposes expects the next write to name this leader and in-sync set.
func (s *scene) proposes(leader int, isr ...int) meta.PartitionChange {
	s.Helper()
	change, ok := s.Review(s.w, Healthy)
	if !ok || change.Next.Leader != leader || !slices.Equal(change.Next.ISR, isr) {
		s.Fatalf("proposed %+v (%v), want leader %d and in-sync set %v", change.Next, ok, leader, isr)
	}
	return change
}

func (s *scene) proposesNothing() {
	s.Helper()
	if change, ok := s.Review(s.w, Healthy); ok {
		s.Fatalf("proposed %+v, want nothing", change.Next)
	}
}

func (s *scene) etcdApplies(change meta.PartitionChange) {
	s.state = change.Next
	s.state.Revision++
	s.Update(s.state, s.topic, s.w.Now)
}

func (s *scene) watermarkIs(want int64) {
	s.Helper()
	if got := s.Watermark(); got != want {
		s.Fatalf("the watermark is %d, want %d", got, want)
	}
}

func (s *scene) writableIs(want bool) {
	s.Helper()
	if got := s.Writable(s.w); got != want {
		s.Fatalf("Writable is %v, want %v", got, want)
	}
}

func TestCommittedMeansSyncedOnEveryMember(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 0, 0)
	s.write(10)
	s.fetch(2, 10)
	s.watermarkIs(0) // a majority is not enough
	s.fetch(3, 4)
	s.watermarkIs(4)
	s.fetch(3, 10)
	s.watermarkIs(10)
}

func TestWatermarkStandsStillBelowTheQuorum(t *testing.T) {
	s := newScene(t, []int{1}, 10, 6)
	s.write(12)
	s.watermarkIs(6)
	s.writableIs(false)
	s.fetch(2, 12)
	join := s.proposes(1, 1, 2)
	s.watermarkIs(6)
	s.etcdApplies(join)
	s.watermarkIs(12)
	s.writableIs(true)
}

func TestInSyncSetNeverShrinksBelowTheQuorum(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 0, 0)
	s.write(5)
	s.die(2)
	s.die(3)
	s.etcdApplies(s.proposes(1, 1, 3))
	s.wait(time.Hour)
	s.proposesNothing()
	s.writableIs(false)
	s.watermarkIs(0)
}

func TestSlowFollowerIsDroppedButOneThatTrailsABusyLeaderIsNot(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 0, 0)
	s.fetch(2, 0)
	s.fetch(3, 0)
	for end := int64(10); end <= 60; end += 10 {
		s.proposesNothing()
		s.write(end)
		s.fetch(2, end-10) // never level with the leader
		s.wait(time.Second)
	}
	s.proposes(1, 1, 2)
}

func TestIdleFollowerStaysInSyncWithoutFetching(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 5, 5)
	s.fetch(2, 5)
	s.fetch(3, 5)
	s.wait(time.Hour)
	s.write(6)
	s.proposesNothing()
}

func TestShrinkCountsOnlyOnceEtcdHasIt(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 0, 0)
	s.write(5)
	s.fetch(2, 5)
	s.die(3)
	shrink := s.proposes(1, 1, 2)
	s.fetch(2, 5)
	s.watermarkIs(0) // broker 3 could still be elected
	s.etcdApplies(shrink)
	s.watermarkIs(5)
}

func TestJoinCountsFromTheMomentItIsProposed(t *testing.T) {
	s := newScene(t, []int{1, 2}, 5, 5)
	s.fetch(3, 5)
	s.write(9)
	s.fetch(2, 9)
	s.watermarkIs(5) // broker 3 may be a member by now
	s.proposes(1, 1, 2, 3)
	s.fetch(3, 9)
	s.watermarkIs(9)
}

func TestTimedOutJoinStaysOpenUntilTheRevisionMoves(t *testing.T) {
	s := newScene(t, []int{1, 2}, 5, 5)
	s.fetch(3, 5)
	s.proposes(1, 1, 2, 3)
	s.ChangeFailed()
	s.Update(s.state, s.topic, s.w.Now) // news of etcd, with the key as it was
	s.write(9)
	s.fetch(2, 9)
	s.watermarkIs(5)

	closing := s.proposes(1, 1, 2)
	if closing.Next.Revision != s.state.Revision || closing.Promotes != 0 {
		t.Fatalf("the closing write is %+v, want the old record under the old comparison", closing)
	}
	s.etcdApplies(closing)
	s.watermarkIs(9)
}

func TestJoinerMustReachTheWatermarkAndTheEpochsStart(t *testing.T) {
	s := newScene(t, []int{1, 2}, 10, 4)
	s.fetch(3, 7) // the last leader may have committed up to 10
	s.proposesNothing()
	s.write(20)
	s.fetch(2, 20)
	s.fetch(3, 15)
	s.proposesNothing()
	s.fetch(3, 20)
	s.proposes(1, 1, 2, 3)
}

func TestJoinIsTiedToTheRegistrationThatFetched(t *testing.T) {
	s := newScene(t, []int{1, 2}, 5, 5)
	s.mark(3, func(l *meta.Live) { l.Registration, l.Revision = 33, 133 })
	s.Fetched(3, 3, 5, false, s.w) // sent before it restarted, perhaps on an empty disk
	s.proposesNothing()
	s.fetch(3, 5)
	if join := s.proposes(1, 1, 2, 3); join.Promotes != 3 || join.PromotesRevision != 133 {
		t.Fatalf("the join is %+v, want it to compare broker 3's live record", join)
	}
}

func TestDamagedFollowerConfirmsNothing(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 0, 0)
	s.write(5)
	s.fetch(2, 5)
	s.Fetched(3, 3, 5, true, s.w)
	s.watermarkIs(0)
	s.etcdApplies(s.proposes(1, 1, 2))
	s.proposesNothing()
}

func TestFollowerThatComesBackShorterIsDropped(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 9, 9)
	s.fetch(3, 4)
	s.proposes(1, 1, 2)
}

func TestNewLeadersEndIsUnknownUntilItsEpochsStartIsCommitted(t *testing.T) {
	s := newScene(t, []int{1, 2}, 10, 6)
	s.fetch(2, 8)
	if s.EndKnown(s.w) {
		t.Fatal("the end is shown as 8, though the last leader may have shown 10")
	}
	s.fetch(2, 10)
	if !s.EndKnown(s.w) {
		t.Fatal("the end is still unknown")
	}
}

func TestWithoutEtcdTheSetStandsAndALostMemberBlocksWrites(t *testing.T) {
	s := newScene(t, []int{1, 2}, 0, 0)
	s.w.Registration = 0
	s.fetch(3, 0)
	s.write(5)
	s.fetch(2, 5)
	s.watermarkIs(5) // no join is opened that could not be closed

	s = newScene(t, []int{1, 2, 3}, 0, 0)
	s.w.Registration = 0
	s.writableIs(true)
	s.muted[3] = true
	s.wait(maxLag + 1)
	s.proposesNothing()
	s.writableIs(false)
}

func TestStoppingLeaderHandsOverInANewEpoch(t *testing.T) {
	s := newScene(t, []int{1, 3}, 5, 5)
	s.fetch(3, 5)
	s.mark(1, func(l *meta.Live) { l.Stopping = true })
	if change := s.proposes(3, 1, 3); change.Next.Epoch != 8 || change.Next.LeaderRegistration != 3 || change.Promotes != 3 {
		t.Fatalf("the hand-over is %+v", change)
	}
}

func TestLeaderHandsOverOnlyToAMemberThatHasShownItsLog(t *testing.T) {
	s := newScene(t, []int{1, 3}, 5, 5)
	s.fetch(2, 4)
	s.fetch(3, 5)
	s.mark(3, func(l *meta.Live) { l.Registration = 33 })
	s.mark(1, func(l *meta.Live) { l.Stopping = true })
	s.proposesNothing()
}

func TestStoppingFollowerIsDroppedBeforeItGoes(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 0, 0)
	s.mark(2, func(l *meta.Live) { l.Stopping = true })
	s.etcdApplies(s.proposes(1, 1, 3))
	s.fetch(2, 0)
	s.proposesNothing()
}

func TestLeaderThatCannotWriteResigns(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 0, 0)
	s.fetch(2, 0)
	if change, _ := s.Review(s.w, Unwritable); change.Next.Leader != 2 || change.Next.Resigned != 1 {
		t.Fatalf("proposed %+v, want a resignation to broker 2", change.Next)
	}
}

func TestLeaderThatCannotReachItsSetResigns(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 0, 0)
	s.muted[2], s.muted[3] = true, true
	s.wait(maxLag)
	s.proposesNothing()
	s.wait(1)
	s.proposes(2, 1, 2, 3)
}

func TestCutOffLeaderPrefersASuccessorThatHasNotRestarted(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 0, 0)
	s.fetch(2, 0)
	s.fetch(3, 0)
	s.mark(2, func(l *meta.Live) { l.Registration = 22 })
	s.muted[2], s.muted[3] = true, true
	s.wait(maxLag + 1)
	s.proposes(3, 1, 2, 3)
}

func TestLeadershipReturnsToThePreferredReplica(t *testing.T) {
	for resigned, delay := range map[int]time.Duration{0: settleTime, 3: distrustTime} {
		s := newScene(t, []int{1, 2}, 0, 0, func(p *meta.Partition) { p.Replicas, p.Resigned = []int{3, 2, 1}, resigned })
		s.fetch(2, 0)
		s.fetch(3, 0)
		s.etcdApplies(s.proposes(1, 1, 2, 3))
		s.wait(delay - 1)
		s.proposesNothing()
		s.wait(1)
		s.proposes(3, 1, 2, 3)
	}
}

func TestLeadershipDoesNotReturnToABrokerThatCannotBeCalled(t *testing.T) {
	s := newScene(t, []int{1, 2, 3}, 0, 0, func(p *meta.Partition) { p.Replicas = []int{3, 2, 1} })
	s.fetch(2, 0)
	s.fetch(3, 0)
	s.wait(time.Hour)
	s.w.Contacts[3] = Contact{LastHeard: s.w.Now, Following: true}
	s.proposesNothing()
}

func TestLeaderDoesNotResignToAMemberWhoseLeaseMayBeAboutToEnd(t *testing.T) {
	s := newScene(t, []int{1, 2}, 0, 0)
	s.w.LeaseTTL = 2 * maxLag
	s.muted[2] = true
	s.wait(s.w.LeaseTTL)
	s.proposesNothing()
}

func TestLeaderThatMayHaveBeenReplacedDoesNotShowItsEnd(t *testing.T) {
	for name, doubt := range map[string]func(*scene){
		"its lease is in doubt":   func(s *scene) { s.w.Registration, s.w.Contacts[2] = 0, Contact{LastHeard: s.w.Now} },
		"it has registered again": func(s *scene) { s.w.Registration, s.w.Contacts[2] = 11, Contact{LastHeard: s.w.Now} },
		"it is handing over":      func(s *scene) { s.Review(s.w, Unwritable) },
	} {
		s := newScene(t, []int{1, 2}, 5, 5)
		s.fetch(2, 5)
		if doubt(s); s.EndKnown(s.w) {
			t.Errorf("the end is shown though %s", name)
		}
	}
}
