package isr

import (
	"slices"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const maxLag = 5 * time.Second

// scenario has broker 1 lead a partition on brokers 1 to 3, with min_in_sync 2. Every broker
// starts out live and connected, and has a registration equal to its id.
type scenario struct {
	*testing.T
	*Leader
	cluster ClusterState
	topic   meta.Topic
	state   meta.Partition
	silent  map[int]bool
}

func newScenario(t *testing.T, isr []int, end, watermark int64, edits ...func(*meta.Partition)) *scenario {
	s := &scenario{T: t, topic: meta.Topic{Replicas: 3}, silent: map[int]bool{}}
	s.cluster = ClusterState{Now: time.Unix(1e9, 0), MaxLag: maxLag, LeaseTTL: 3 * time.Second, Registration: 1, Live: map[int]meta.Live{}, Contacts: map[int]Contact{}}
	for id := 1; id <= 3; id++ {
		s.cluster.Live[id] = meta.Live{Registration: meta.Registration(id), Revision: int64(100 + id)}
	}
	s.state = meta.Partition{Replicas: []int{1, 2, 3}, ISR: isr, Leader: 1, Epoch: 7, LeaderRegistration: 1, Revision: 1}
	for _, edit := range edits {
		edit(&s.state)
	}
	s.Leader = New(s.state, s.topic, end, watermark, s.cluster.Now)
	s.advanceClock(0)
	return s
}

// advanceClock moves the time forward. Every live broker that is not silent sends a heartbeat.
func (s *scenario) advanceClock(d time.Duration) {
	s.cluster.Now = s.cluster.Now.Add(d)
	for id := range s.cluster.Live {
		if !s.silent[id] {
			s.cluster.Contacts[id] = Contact{LastHeard: s.cluster.Now, Following: true, Reachable: true}
		}
	}
}

func (s *scenario) write(end int64) { s.RecordOwnSync(end, s.cluster.Now) }

func (s *scenario) fetch(id int, end int64) {
	s.RecordFetch(id, s.cluster.Live[id].Registration, end, false, s.cluster)
}

func (s *scenario) kill(id int) {
	delete(s.cluster.Live, id)
	delete(s.cluster.Contacts, id)
}

func (s *scenario) editLive(id int, edit func(*meta.Live)) {
	live := s.cluster.Live[id]
	edit(&live)
	s.cluster.Live[id] = live
}

// expectProposal fails the test unless NextChangeToWrite proposes the given leader and in-sync set.
func (s *scenario) expectProposal(leader int, isr ...int) meta.PartitionChange {
	s.Helper()
	change, ok := s.NextChangeToWrite(s.cluster, Healthy)
	if !ok || change.Next.Leader != leader || !slices.Equal(change.Next.ISR, isr) {
		s.Fatalf("proposed %+v (%v), want leader %d and in-sync set %v", change.Next, ok, leader, isr)
	}
	return change
}

func (s *scenario) expectNoProposal() {
	s.Helper()
	if change, ok := s.NextChangeToWrite(s.cluster, Healthy); ok {
		s.Fatalf("proposed %+v, want nothing", change.Next)
	}
}

func (s *scenario) applyInEtcd(change meta.PartitionChange) {
	s.state = change.Next
	s.state.Revision++
	s.Update(s.state, s.topic, s.cluster.Now)
}

func (s *scenario) expectWatermark(want int64) {
	s.Helper()
	if got := s.Watermark(); got != want {
		s.Fatalf("the watermark is %d, want %d", got, want)
	}
}

func (s *scenario) expectWritable(want bool) {
	s.Helper()
	if got := s.Writable(s.cluster); got != want {
		s.Fatalf("Writable is %v, want %v", got, want)
	}
}

func TestCommittedMeansSyncedOnEveryMember(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 0, 0)
	s.write(10)
	s.fetch(2, 10)
	s.expectWatermark(0) // A majority of the in-sync set is not enough.
	s.fetch(3, 4)
	s.expectWatermark(4)
	s.fetch(3, 10)
	s.expectWatermark(10)
}

func TestWatermarkDoesNotAdvanceBelowMinInSync(t *testing.T) {
	s := newScenario(t, []int{1}, 10, 6)
	s.write(12)
	s.expectWatermark(6)
	s.expectWritable(false)
	s.fetch(2, 12)
	join := s.expectProposal(1, 1, 2)
	s.expectWatermark(6)
	s.applyInEtcd(join)
	s.expectWatermark(12)
	s.expectWritable(true)
}

func TestInSyncSetNeverShrinksBelowMinInSync(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 0, 0)
	s.write(5)
	s.kill(2)
	s.kill(3)
	s.applyInEtcd(s.expectProposal(1, 1, 3))
	s.advanceClock(time.Hour)
	s.expectNoProposal()
	s.expectWritable(false)
	s.expectWatermark(0)
}

func TestSlowFollowerIsDroppedButOneThatTrailsABusyLeaderIsNot(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 0, 0)
	s.fetch(2, 0)
	s.fetch(3, 0)
	for end := int64(10); end <= 60; end += 10 {
		s.expectNoProposal()
		s.write(end)
		s.fetch(2, end-10) // Broker 2 is always 10 records behind.
		s.advanceClock(time.Second)
	}
	s.expectProposal(1, 1, 2)
}

func TestIdleFollowerStaysInSyncWithoutFetching(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 5, 5)
	s.fetch(2, 5)
	s.fetch(3, 5)
	s.advanceClock(time.Hour)
	s.write(6)
	s.expectNoProposal()
}

func TestShrinkCountsOnlyOnceEtcdHasIt(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 0, 0)
	s.write(5)
	s.fetch(2, 5)
	s.kill(3)
	shrink := s.expectProposal(1, 1, 2)
	s.fetch(2, 5)
	s.expectWatermark(0) // Broker 3 could still be elected.
	s.applyInEtcd(shrink)
	s.expectWatermark(5)
}

func TestJoinCountsFromTheMomentItIsProposed(t *testing.T) {
	s := newScenario(t, []int{1, 2}, 5, 5)
	s.fetch(3, 5)
	s.write(9)
	s.fetch(2, 9)
	s.expectWatermark(5) // Broker 3 may already be in the in-sync set in etcd.
	s.expectProposal(1, 1, 2, 3)
	s.fetch(3, 9)
	s.expectWatermark(9)
}

func TestTimedOutJoinStaysPendingUntilTheRevisionChanges(t *testing.T) {
	s := newScenario(t, []int{1, 2}, 5, 5)
	s.fetch(3, 5)
	s.expectProposal(1, 1, 2, 3)
	s.ChangeFailed()
	s.Update(s.state, s.topic, s.cluster.Now) // A new view arrives, in which the key is unchanged.
	s.write(9)
	s.fetch(2, 9)
	s.expectWatermark(5)

	rewrite := s.expectProposal(1, 1, 2)
	if rewrite.Next.Revision != s.state.Revision || rewrite.Promotes != 0 {
		t.Fatalf("the next write is %+v, want the old state at the old revision", rewrite)
	}
	s.applyInEtcd(rewrite)
	s.expectWatermark(9)
}

func TestJoinerMustReachTheWatermarkAndTheEpochsStart(t *testing.T) {
	s := newScenario(t, []int{1, 2}, 10, 4)
	s.fetch(3, 7) // The previous leader may have committed up to offset 10.
	s.expectNoProposal()
	s.write(20)
	s.fetch(2, 20)
	s.fetch(3, 15)
	s.expectNoProposal()
	s.fetch(3, 20)
	s.expectProposal(1, 1, 2, 3)
}

func TestJoinIsTiedToTheRegistrationThatFetched(t *testing.T) {
	s := newScenario(t, []int{1, 2}, 5, 5)
	s.editLive(3, func(l *meta.Live) { l.Registration, l.Revision = 33, 133 })
	s.RecordFetch(3, 3, 5, false, s.cluster) // Broker 3 sent this before a restart, which may have emptied its disk.
	s.expectNoProposal()
	s.fetch(3, 5)
	if join := s.expectProposal(1, 1, 2, 3); join.Promotes != 3 || join.PromotesRevision != 133 {
		t.Fatalf("the join is %+v, want it to compare broker 3's live record", join)
	}
}

func TestDamagedFollowerConfirmsNothing(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 0, 0)
	s.write(5)
	s.fetch(2, 5)
	s.RecordFetch(3, 3, 5, true, s.cluster)
	s.expectWatermark(0)
	s.applyInEtcd(s.expectProposal(1, 1, 2))
	s.expectNoProposal()
}

func TestFollowerThatHasLostRecordsIsDropped(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 9, 9)
	s.fetch(3, 4)
	s.expectProposal(1, 1, 2)
}

func TestNewLeadersEndIsUnknownUntilItsEpochsStartIsCommitted(t *testing.T) {
	s := newScenario(t, []int{1, 2}, 10, 6)
	s.fetch(2, 8)
	if s.EndKnown(s.cluster) {
		t.Fatal("the end is shown as 8, though the last leader may have shown 10")
	}
	s.fetch(2, 10)
	if !s.EndKnown(s.cluster) {
		t.Fatal("the end is still unknown")
	}
}

func TestWithoutEtcdTheInSyncSetIsFixedAndALostMemberBlocksWrites(t *testing.T) {
	s := newScenario(t, []int{1, 2}, 0, 0)
	s.cluster.Registration = 0
	s.fetch(3, 0)
	s.write(5)
	s.fetch(2, 5)
	s.expectWatermark(5) // Without etcd no join is proposed, so the watermark does not wait for broker 3.

	s = newScenario(t, []int{1, 2, 3}, 0, 0)
	s.cluster.Registration = 0
	s.expectWritable(true)
	s.silent[3] = true
	s.advanceClock(maxLag + 1)
	s.expectNoProposal()
	s.expectWritable(false)
}

func TestStoppingLeaderHandsOverInANewEpoch(t *testing.T) {
	s := newScenario(t, []int{1, 3}, 5, 5)
	s.fetch(3, 5)
	s.editLive(1, func(l *meta.Live) { l.Stopping = true })
	if change := s.expectProposal(3, 1, 3); change.Next.Epoch != 8 || change.Next.LeaderRegistration != 3 || change.Promotes != 3 {
		t.Fatalf("the hand-over is %+v", change)
	}
}

func TestLeaderHandsOverOnlyToAMemberThatHasFetchedSinceItsRestart(t *testing.T) {
	s := newScenario(t, []int{1, 3}, 5, 5)
	s.fetch(2, 4)
	s.fetch(3, 5)
	s.editLive(3, func(l *meta.Live) { l.Registration = 33 })
	s.editLive(1, func(l *meta.Live) { l.Stopping = true })
	s.expectNoProposal()
}

func TestStoppingFollowerIsDroppedBeforeItExits(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 0, 0)
	s.editLive(2, func(l *meta.Live) { l.Stopping = true })
	s.applyInEtcd(s.expectProposal(1, 1, 3))
	s.fetch(2, 0)
	s.expectNoProposal()
}

func TestLeaderThatCannotWriteResigns(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 0, 0)
	s.fetch(2, 0)
	if change, _ := s.NextChangeToWrite(s.cluster, Unwritable); change.Next.Leader != 2 || change.Next.Resigned != 1 {
		t.Fatalf("proposed %+v, want a resignation to broker 2", change.Next)
	}
}

func TestLeaderThatCannotReachItsFollowersResigns(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 0, 0)
	s.silent[2], s.silent[3] = true, true
	s.advanceClock(maxLag)
	s.expectNoProposal()
	s.advanceClock(1)
	s.expectProposal(2, 1, 2, 3)
}

func TestCutOffLeaderPrefersASuccessorThatHasNotRestarted(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 0, 0)
	s.fetch(2, 0)
	s.fetch(3, 0)
	s.editLive(2, func(l *meta.Live) { l.Registration = 22 })
	s.silent[2], s.silent[3] = true, true
	s.advanceClock(maxLag + 1)
	s.expectProposal(3, 1, 2, 3)
}

func TestLeadershipReturnsToThePreferredReplica(t *testing.T) {
	for resigned, delay := range map[int]time.Duration{0: preferredLeaderDelay, 3: resignedBackoff} {
		s := newScenario(t, []int{1, 2}, 0, 0, func(p *meta.Partition) { p.Replicas, p.Resigned = []int{3, 2, 1}, resigned })
		s.fetch(2, 0)
		s.fetch(3, 0)
		s.applyInEtcd(s.expectProposal(1, 1, 2, 3))
		s.advanceClock(delay - 1)
		s.expectNoProposal()
		s.advanceClock(1)
		s.expectProposal(3, 1, 2, 3)
	}
}

func TestLeadershipDoesNotReturnToABrokerThatCannotBeCalled(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 0, 0, func(p *meta.Partition) { p.Replicas = []int{3, 2, 1} })
	s.fetch(2, 0)
	s.fetch(3, 0)
	s.advanceClock(time.Hour)
	s.cluster.Contacts[3] = Contact{LastHeard: s.cluster.Now, Following: true}
	s.expectNoProposal()
}

func TestLeaderDoesNotResignToAMemberWhoseLeaseMayBeAboutToEnd(t *testing.T) {
	s := newScenario(t, []int{1, 2}, 0, 0)
	s.cluster.LeaseTTL = 2 * maxLag
	s.silent[2] = true
	s.advanceClock(s.cluster.LeaseTTL)
	s.expectNoProposal()
}

func TestLeaderThatMayHaveBeenReplacedDoesNotShowItsEnd(t *testing.T) {
	for name, cause := range map[string]func(*scenario){
		"its lease is in doubt": func(s *scenario) {
			s.cluster.Registration, s.cluster.Contacts[2] = 0, Contact{LastHeard: s.cluster.Now}
		},
		"it has registered again": func(s *scenario) {
			s.cluster.Registration, s.cluster.Contacts[2] = 11, Contact{LastHeard: s.cluster.Now}
		},
		"it is handing over": func(s *scenario) { s.NextChangeToWrite(s.cluster, Unwritable) },
	} {
		s := newScenario(t, []int{1, 2}, 5, 5)
		s.fetch(2, 5)
		if cause(s); s.EndKnown(s.cluster) {
			t.Errorf("the end is shown though %s", name)
		}
	}
}

func TestNewLeaderKeepsTheOldOneInSyncWhileItMayStillShowItsEnd(t *testing.T) {
	s := newScenario(t, []int{1, 2, 3}, 0, 0)
	s.cluster.TakeoverWait = 100 * time.Millisecond
	delete(s.cluster.Live, 3)
	delete(s.cluster.Contacts, 3)
	s.silent[3] = true
	s.write(5)
	s.fetch(2, 5)
	s.advanceClock(s.cluster.TakeoverWait - 1)
	s.expectNoProposal()
	s.expectWatermark(0)
	s.advanceClock(1)
	if change, ok := s.NextChangeToWrite(s.cluster, Healthy); !ok || change.Next.InSync(3) {
		t.Fatalf("got %+v, %t; want broker 3 removed", change, ok)
	}
}
