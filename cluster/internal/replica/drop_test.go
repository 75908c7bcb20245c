package replica

import (
	"context"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// newInternalScenario returns a scenario for an internal topic in which every batch has its own
// segment. All three brokers hold the committed records "a" and "old".
func newInternalScenario(t *testing.T, folder string) *scenario {
	s := newScenario(t, folder)
	s.topic.Name = "_internal"
	s.deliverState(1, 2, 3)
	s.setSegmentBytes(1, 1, 2, 3)
	s.write(1, "", "a")
	s.write(1, "", "old")
	s.catchUp(2, 3)
	return s
}

func (s *scenario) setSegmentBytes(bytes int64, brokers ...int) {
	for _, id := range brokers {
		s.replicas[id].log.SetPolicy(store.Policy{SegmentBytes: bytes})
	}
}

// hookLeader returns what Config.OnLead would be given for broker 1's current leadership.
func (s *scenario) hookLeader() *Leader {
	return &Leader{replica: s.replicas[1], leadership: s.replicas[1].leadership()}
}

func (s *scenario) removeBroker3FromISR() {
	s.writeState(s.state.WithoutISRMember(3))
	s.deliverState(1, 2, 3)
}

// snapshotAndDrop has broker 1 commit a snapshot of two batches with the help of the given
// followers, and drop everything before it.
func (s *scenario) snapshotAndDrop(followers ...int) {
	s.Helper()
	start := s.replicas[1].log.State().End
	s.write(1, "", "snap")
	s.write(1, "", "shot")
	s.catchUp(followers...)
	s.must(s.hookLeader().DropBefore(start))
	s.expectLog(1, "snap shot")
}

// fetchOneBatch is a round trip whose reply is cut short after its first batch, as the size
// limit would cut it.
func (s *scenario) fetchOneBatch(follower int) {
	s.Helper()
	reply, batches, _ := s.sendFetch(follower)
	first, _, err := store.ParseBatch(batches)
	s.must(err)
	_, err = s.replicas[follower].handleReply(reply, first)
	s.must(err)
}

// repair has a broker try once to repair its log from the other replicas.
func (s *scenario) repair(broker int) {
	s.replicas[broker].repair(context.Background(), func(id int) peer.Node {
		replicas := newRegistry()
		replicas.add(s.replicas[id])
		return &localNode{self: id, replicas: replicas}
	})
}

func (s *scenario) expectBroker3Joins(want bool) {
	s.Helper()
	if change, ok := s.review(1); (ok && change.Next.InSync(3)) != want {
		s.Fatalf("the leader proposes %+v (%t), want broker 3 to join: %t", change.Next, ok, want)
	}
}

func TestDropBeforeNeedsTheLeadershipACommittedOffsetAndAnInternalTopic(t *testing.T) {
	s := newInternalScenario(t, t.TempDir())
	earlier := s.hookLeader()
	s.elect(1)
	if err := earlier.DropBefore(1); !apierr.Is(err, apierr.LeaderUnavailable) {
		t.Errorf("an earlier leadership got %v", err)
	}
	s.write(1, "", "uncommitted")
	if err := s.hookLeader().DropBefore(3); !apierr.Is(err, apierr.OffsetOutOfRange) {
		t.Errorf("an uncommitted offset gave %v", err)
	}
	s.topic.Name = "orders"
	s.deliverState(1)
	if err := s.hookLeader().DropBefore(1); err == nil {
		t.Error("an ordinary topic gave no error")
	}
	s.expectLog(1, "a old uncommitted")
}

func TestFollowersOfAnIdlePartitionDropAfterTheLeader(t *testing.T) {
	s := newInternalScenario(t, t.TempDir())
	s.write(1, "", "snapshot")
	s.catchUp(2, 3)
	// Broker 2's fetch is parked when the leader drops, and broker 3's is still on its way.
	var answered []pendingFetch
	f, _ := s.replicas[2].beginNextFetch(context.Background(), 1)
	s.replicas[1].answerOrParkFetch(peer.FollowerHandshake{Broker: 2, Registration: 2}, f, func(p pendingFetch) { answered = append(answered, p) })
	delete(s.replicas[1].leading.parkedFetches, 3)

	s.must(s.hookLeader().DropBefore(2))
	if len(answered) != 1 {
		t.Fatalf("the parked fetch was answered %d times", len(answered))
	}
	_, err := s.replicas[2].handleReply(answered[0].buildReply(nil, maxReplyBytes))
	s.must(err)
	s.expectLog(2, "snapshot")
	s.expectFetches(3, peer.Match, "")
	s.expectLog(3, "snapshot")
}

func TestFollowerOfAnOrdinaryTopicIgnoresTheLeadersStart(t *testing.T) {
	s := newInternalScenario(t, t.TempDir())
	s.topic.Name = "orders"
	s.deliverState(1, 2, 3)
	s.write(1, "", "b")
	s.must(s.replicas[1].log.DropBefore(2)) // This stands for retention.
	s.catchUp(2, 3)
	s.expectLog(2, "a old b")
}

func TestFollowerKeepsOldRecordsUntilItHasTheWholeSnapshot(t *testing.T) {
	s := newInternalScenario(t, t.TempDir())
	s.write(1, "", "b")
	s.write(1, "", "c")
	s.catchUp(2, 3)
	s.removeBroker3FromISR()
	s.write(1, "", "snap")
	s.write(1, "", "shot")
	s.catchUp(2)
	s.must(s.hookLeader().DropBefore(3))

	reply, batches, _ := s.sendFetch(3)
	first, _, err := store.ParseBatch(batches)
	s.must(err)
	reply.Watermark = reply.LogStart // A restarted leader's watermark can be this low.
	_, err = s.replicas[3].handleReply(reply, first)
	s.must(err)
	s.expectLog(3, "a old b c snap")
	s.catchUp(3)
	s.expectLog(3, "c snap shot")
}

func TestFollowerBeforeTheLeadersStartJoinsOnlyWithTheWholeSnapshot(t *testing.T) {
	for _, empty := range []bool{false, true} {
		s := newInternalScenario(t, t.TempDir())
		s.removeBroker3FromISR()
		if empty {
			s.emptyLog(3)
			s.deliverState(3)
		}
		s.write(1, "", "b")
		s.snapshotAndDrop(2)

		s.expectFetches(3, peer.Reset)
		s.fetchOneBatch(3)
		s.fetchOneBatch(3) // This fetch reports half of the snapshot, and receives the rest.
		s.expectBroker3Joins(false)
		s.catchUp(3)
		s.expectBroker3Joins(true)
		s.expectLog(3, "snap shot")
	}
}

func TestDroppingClearsDamageThatTheLeaderCanNoLongerRepair(t *testing.T) {
	folder := t.TempDir()
	s := newInternalScenario(t, folder)
	s.corrupt(folder, 3, "old")
	s.removeBroker3FromISR()
	s.snapshotAndDrop(2, 3)
	s.catchUp(2)
	s.repair(3)
	if !s.replicas[3].log.State().Damaged {
		t.Fatal("broker 3 repaired a record that the others have dropped")
	}
	s.catchUp(3)
	s.expectLog(3, "snap shot")
	s.expectBroker3Joins(true)
}

func TestFollowerWithADamagedSnapshotDropsOnlyAfterItsRepair(t *testing.T) {
	folder := t.TempDir()
	s := newInternalScenario(t, folder)
	s.snapshotAndDrop(2, 3)
	s.corrupt(folder, 3, "old")
	s.corrupt(folder, 3, "snap")
	s.removeBroker3FromISR()
	s.catchUp(2, 3)
	if start := s.replicas[3].log.State().Start; start != 0 {
		t.Fatalf("broker 3 dropped up to offset %d while its snapshot was damaged", start)
	}
	s.repair(3)
	s.expectLog(3, "snap shot")
	s.catchUp(3)
	s.expectBroker3Joins(true)
}

func TestDamageInASegmentThatSpansTheLeadersStartLastsUntilTheNextDrop(t *testing.T) {
	folder := t.TempDir()
	s := newInternalScenario(t, folder)
	s.setSegmentBytes(1<<20, 3)
	s.snapshotAndDrop(2, 3)
	s.corrupt(folder, 3, "old")
	s.removeBroker3FromISR()
	s.catchUp(3)
	s.expectBroker3Joins(false)

	s.setSegmentBytes(1, 3)
	s.snapshotAndDrop(2, 3)
	s.catchUp(3)
	s.expectLog(3, "snap shot")
	s.expectBroker3Joins(true)
}
