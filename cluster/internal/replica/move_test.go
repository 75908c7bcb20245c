package replica

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// dropBroker3 finishes a move that drops broker 3's replica, and empties that log. No broker is
// told of the change.
func (s *scenario) dropBroker3() {
	s.Helper()
	s.writeState(s.state.WithTarget([]int{1, 2}).WithMoveFinished())
	s.deleteReplica(3)
}

func (s *scenario) addBroker3() { s.writeState(s.state.WithTarget([]int{1, 2, 3}).WithReplica(3)) }

func TestAReplicaThatIsDroppedAndAddedAgainMustCatchUpAgain(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "a")
	s.catchUp(2, 3)
	s.dropBroker3()
	s.addBroker3()
	s.deliverState(1, 2, 3) // The leader never sees the state in which broker 3 was dropped.
	s.catchUp(2)
	if change, ok := s.review(1); ok {
		t.Fatalf("proposed %+v, and broker 3 is empty", change.Next)
	}
	s.catchUp(3)
	if change, _ := s.review(1); !change.Next.InSync(3) {
		t.Fatalf("proposed %+v", change.Next)
	}
	s.expectLog(3, "a")
}

func TestANewReplicaThatSeesItsMoveBeforeTheLeaderFetchesAgain(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.dropBroker3()
	s.deliverState(1, 2)
	s.addBroker3()
	s.deliverState(3)
	s.expectFetches(3, peer.Refused)
	s.deliverState(1)
	s.expectFetches(3, peer.Match)
}

// newBootstrapScenario returns a scenario in which a move has added broker 3, which has the given
// number of batches to copy.
func newBootstrapScenario(t *testing.T, batches int) *scenario {
	s := newScenario(t, t.TempDir())
	s.dropBroker3()
	s.addBroker3()
	s.deliverState(1, 2, 3)
	s.writeBatches(batches)
	return s
}

func (s *scenario) writeBatches(n int) {
	for range n {
		s.write(1, "", "value")
	}
	s.catchUp(2)
}

// throttledFetch plays one round trip of broker 3, with a throttle that allows one batch of
// backlog in each reply.
func (s *scenario) throttledFetch() (waited bool, backlogBytes int) {
	s.Helper()
	// Broker 3 is so slow that the high watermark does not wait for it to join.
	s.now = s.now.Add(time.Minute)
	r := s.replicas[3]
	f, _ := r.beginNextFetch(context.Background(), 1)
	var due pendingFetch
	s.replicas[1].answerOrParkFetch(peer.FollowerHandshake{Broker: 3, Registration: s.live[3].Registration}, f, func(p pendingFetch) { due = p })
	reply, batches := due.buildReply(nil, 1)
	_, err := r.handleReply(reply, batches)
	s.must(err)
	return due.delayed, reply.BacklogBytes
}

func TestThrottleAppliesToTheBacklogAndNotToNewRecords(t *testing.T) {
	const backlog = 5
	s := newBootstrapScenario(t, backlog)
	for round := range backlog {
		if waited, backlogBytes := s.throttledFetch(); !waited || backlogBytes != len(batch("", "value")) {
			t.Fatalf("round %d waited: %t, and %d bytes counted against the throttle", round, waited, backlogBytes)
		}
		if behind := len(s.values(1)) - len(s.values(3)); behind != backlog-round-1 {
			t.Fatalf("after round %d the copy is %d behind", round, behind)
		}
		s.writeBatches(3)
	}
	if waited, backlogBytes := s.throttledFetch(); waited || backlogBytes > 0 || !slices.Equal(s.values(3), s.values(1)) {
		t.Fatalf("a copy without a backlog waited: %t, and %d bytes counted against the throttle", waited, backlogBytes)
	}
}

func TestAReplicaThatWritesWaitForIsNotThrottled(t *testing.T) {
	s := newBootstrapScenario(t, 1)
	s.throttledFetch()
	// Pretend that the high watermark advanced while that reply was on its way.
	s.replicas[1].leading.backlogs[3].minLag = 1
	s.write(1, "", "new")
	if waited, backlogBytes := s.throttledFetch(); waited || backlogBytes > 0 {
		t.Fatalf("the fetch that led to its join waited: %t, and %d bytes counted against the throttle", waited, backlogBytes)
	}

	// An in-sync follower is not throttled either, although it can lack records that a new leader
	// inherited.
	s = newBootstrapScenario(t, 1)
	s.catchUp(3)
	change, _ := s.review(1)
	s.writeState(change.Next)
	s.write(1, "", "new")
	s.elect(1)
	if waited, backlogBytes := s.throttledFetch(); waited || backlogBytes > 0 {
		t.Fatalf("a member waited: %t, and %d bytes counted against the throttle", waited, backlogBytes)
	}
	s.expectLog(3, strings.Join(s.values(1), " "))
}

func TestAReplicaThatIsAboutToJoinIsNotThrottled(t *testing.T) {
	s := newBootstrapScenario(t, 2)
	s.throttledFetch()
	// Setting the clock back makes broker 3 look less than a second behind.
	s.now = time.Time{}
	s.throttledFetch()
	s.writeBatches(1)
	s.replicas[1].leading.backlogs[3].minLag = 1
	if waited, _ := s.throttledFetch(); waited || !s.replicas[1].leading.WritesWaitForJoin(3) {
		t.Fatalf("the fetch of a copy that is about to join waited: %t", waited)
	}
}

func TestAReplicaThatIsNotMovingCatchesUpAtFullSpeed(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.writeState(s.state.WithoutISRMember(3))
	s.deliverState(1, 2, 3)
	s.writeBatches(3)
	if waited, backlogBytes := s.throttledFetch(); waited || backlogBytes > 0 {
		t.Fatalf("it waited: %t, and %d bytes counted against the throttle", waited, backlogBytes)
	}
	s.expectLog(3, "value value value")
}

func TestAThrottleKeepsNoCreditFromIdleTime(t *testing.T) {
	limited, unlimited, now := moveThrottle{bytesPerSecond: 1000}, moveThrottle{}, time.Unix(1e9, 0)
	for range 2 {
		limited.recordTransfer(500, now)
		limited.recordTransfer(1000, now)
		unlimited.recordTransfer(1000, now)
		if delay := limited.delay(now.Add(time.Second)); delay != 500*time.Millisecond || unlimited.delay(now) != 0 {
			t.Fatalf("the delays are %v and %v", delay, unlimited.delay(now))
		}
		now = now.Add(time.Hour)
	}
}

func TestADamagedLeaderKeepsTheReplicasThatCouldRepairIt(t *testing.T) {
	folder := t.TempDir()
	s := newScenario(t, folder)
	for _, value := range []string{"first", "second", "third"} {
		s.write(1, "", value)
	}
	s.catchUp(2, 3)
	s.dropBroker3()
	s.topic.Replicas = 1
	s.writeState(s.state.WithoutISRMember(2).WithTarget([]int{1}))
	s.deliverState(1)
	s.corrupt(folder, 1, "second")
	if change, ok := s.review(1); ok {
		t.Fatalf("proposed %+v, and only broker 2 has the second record", change.Next)
	}

	// A move that the damage blocks can still be cancelled.
	s.topic.Replicas = 2
	s.writeState(s.state.WithReplica(3).WithTarget([]int{1, 2}))
	s.topic.MinInSync = 1
	s.deliverState(1)
	if change, _ := s.review(1); change.Next.Moving() || !slices.Equal(change.Next.Dropped, []int{3}) {
		t.Fatalf("proposed %+v", change.Next)
	}
}
