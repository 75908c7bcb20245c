package isr

import (
	"testing"
	"time"
)

// trail is a round trip of broker 2's, during which the leader syncs 10 more records.
func (s *scene) trail(took time.Duration) {
	sent := s.End()
	s.write(sent + 10)
	s.wait(took)
	s.fetch(2, sent)
}

// newBusyScene has a leader that commits alone, and so never waits for anyone.
func newBusyScene(t *testing.T) *scene {
	s := newScene(t, []int{1}, 10, 10)
	s.topic.MinInSync = 1
	s.Update(s.state, s.topic, s.w.Now)
	s.fetch(2, 0)
	return s
}

func TestAFollowerThatIsAlwaysOneRoundTripBehindJoins(t *testing.T) {
	s := newBusyScene(t)
	s.trail(time.Millisecond)
	s.trail(time.Millisecond)
	s.proposes(1, 1, 2)
	s.watermarkIs(20)
}

func TestWritesWaitOnlyBrieflyForAFollowerToJoin(t *testing.T) {
	s := newBusyScene(t)
	s.trail(2 * time.Second)
	s.write(30)
	s.watermarkIs(30) // it is too far behind to wait for

	s.trail(time.Millisecond)
	s.write(50)
	s.watermarkIs(40)
	s.wait(2 * time.Second)
	s.proposesNothing()
	s.watermarkIs(50)
}
