package isr

import (
	"testing"
	"time"
)

// fetchWhileLeaderWrites plays one round trip of broker 2, during which the leader syncs 10 more
// records.
func (s *scenario) fetchWhileLeaderWrites(took time.Duration) {
	sent := s.End()
	s.write(sent + 10)
	s.advanceClock(took)
	s.fetch(2, sent)
}

// newSoloLeaderScenario returns a scenario in which the leader is the only in-sync replica, and
// commits without waiting for a follower.
func newSoloLeaderScenario(t *testing.T) *scenario {
	s := newScenario(t, []int{1}, 10, 10)
	s.topic.MinInSync = 1
	s.Update(s.state, s.topic, s.cluster.Now)
	s.fetch(2, 0)
	return s
}

func TestAFollowerThatIsAlwaysOneRoundTripBehindJoins(t *testing.T) {
	s := newSoloLeaderScenario(t)
	s.fetchWhileLeaderWrites(time.Millisecond)
	s.fetchWhileLeaderWrites(time.Millisecond)
	s.expectProposal(1, 1, 2)
	s.expectWatermark(20)
}

func TestWritesWaitOnlyBrieflyForAFollowerToJoin(t *testing.T) {
	s := newSoloLeaderScenario(t)
	s.fetchWhileLeaderWrites(2 * time.Second)
	s.write(30)
	s.expectWatermark(30) // Broker 2 is too far behind for the watermark to wait for it.

	s.fetchWhileLeaderWrites(time.Millisecond)
	s.write(50)
	s.expectWatermark(40)
	s.advanceClock(2 * time.Second)
	s.expectNoProposal()
	s.expectWatermark(50)
}
