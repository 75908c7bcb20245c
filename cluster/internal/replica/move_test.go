package replica

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// dropThird leaves a stage with two replicas, and broker 3 with an empty log.
// Broker 1 is not told.
func (s *scenario) dropThird() {
	s.Helper()
	s.writeState(s.state.WithTarget([]int{1, 2}).WithMoveFinished())
	s.deleteReplica(3)
}

func (s *scenario) addThird() { s.writeState(s.state.WithTarget([]int{1, 2, 3}).WithReplica(3)) }

func TestWhatADeletedCopyHeldIsNotCreditedToTheNext(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "a")
	s.catchUp(2, 3)
	s.dropThird()
	s.addThird()
	s.deliverState(1, 2, 3) // the leader never sees a record without broker 3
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

func TestANewCopyThatHearsOfItsMoveFirstAsksAgain(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.dropThird()
	s.deliverState(1, 2)
	s.addThird()
	s.deliverState(3)
	s.expectFetches(3, peer.Refused)
	s.deliverState(1)
	s.expectFetches(3, peer.Match)
}

// newBootstrapScenario is a stage on which broker 3 is to copy a backlog of so many batches.
func newBootstrapScenario(t *testing.T, batches int) *scenario {
	s := newScenario(t, t.TempDir())
	s.dropThird()
	s.addThird()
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

// throttledFetch is broker 3's round trip under a limit of one batch a reply.
func (s *scenario) throttledFetch() (waited bool, chargedBytes int) {
	s.Helper()
	s.now = s.now.Add(time.Minute) // too slow to be awaited
	r := s.replicas[3]
	f, _ := r.nextFetch(context.Background(), 1)
	var due pendingFetch
	s.replicas[1].handleFetch(peer.Handshake{Broker: 3, Registration: s.live[3].Registration}, f, func(p pendingFetch) { due = p })
	reply, batches := due.buildReply(nil, 1)
	_, err := r.handleReply(reply, batches)
	s.must(err)
	return due.delayed, reply.BacklogBytes
}

func TestACopyGainsAtTheLimitHoweverFastRecordsArrive(t *testing.T) {
	const backlog = 5
	s := newBootstrapScenario(t, backlog)
	for round := range backlog {
		if waited, charged := s.throttledFetch(); !waited || charged != len(batch("", "value")) {
			t.Fatalf("round %d waited: %t, and was charged %d bytes", round, waited, charged)
		}
		if behind := len(s.values(1)) - len(s.values(3)); behind != backlog-round-1 {
			t.Fatalf("after round %d the copy is %d behind", round, behind)
		}
		s.writeBatches(3)
	}
	if waited, charged := s.throttledFetch(); waited || charged > 0 || !slices.Equal(s.values(3), s.values(1)) {
		t.Fatalf("a copy without a backlog waited: %t, and was charged %d bytes", waited, charged)
	}
}

func TestACopyThatWritesWaitForIsNeverHeldBack(t *testing.T) {
	s := newBootstrapScenario(t, 1)
	s.throttledFetch()
	s.replicas[1].leading.backlogs[3].minLag = 1 // as if the watermark had run ahead during that reply
	s.write(1, "", "new")
	if waited, charged := s.throttledFetch(); waited || charged > 0 {
		t.Fatalf("the fetch that opens its joining waited: %t, and was charged %d bytes", waited, charged)
	}

	// A member can be behind a new leader's start.
	s = newBootstrapScenario(t, 1)
	s.catchUp(3)
	change, _ := s.review(1)
	s.writeState(change.Next)
	s.write(1, "", "new")
	s.elect(1)
	if waited, charged := s.throttledFetch(); waited || charged > 0 {
		t.Fatalf("a member waited: %t, and was charged %d bytes", waited, charged)
	}
	s.expectLog(3, strings.Join(s.values(1), " "))
}

func TestAnAwaitedCopyIsNeverHeldBack(t *testing.T) {
	s := newBootstrapScenario(t, 2)
	s.throttledFetch()
	s.now = time.Time{} // whatever it owes, it has not owed it for long
	s.throttledFetch()
	s.writeBatches(1)
	s.replicas[1].leading.backlogs[3].minLag = 1
	if waited, _ := s.throttledFetch(); waited || !s.replicas[1].leading.AwaitsJoin(3) {
		t.Fatalf("the fetch of a copy that is about to join waited: %t", waited)
	}
}

func TestAReplicaThatIsNotMovingCatchesUpAtFullSpeed(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.writeState(s.state.WithoutInSync(3))
	s.deliverState(1, 2, 3)
	s.writeBatches(3)
	if waited, charged := s.throttledFetch(); waited || charged > 0 {
		t.Fatalf("it waited: %t, and was charged %d bytes", waited, charged)
	}
	s.expectLog(3, "value value value")
}

func TestAThrottleKeepsNoCreditFromIdleTime(t *testing.T) {
	limited, unlimited, now := throttle{bytesPerSecond: 1000}, throttle{}, time.Unix(1e9, 0)
	for range 2 {
		limited.record(500, now)
		limited.record(1000, now)
		unlimited.record(1000, now)
		if rest := limited.delay(now.Add(time.Second)); rest != 500*time.Millisecond || unlimited.delay(now) != 0 {
			t.Fatalf("the rests are %v and %v", rest, unlimited.delay(now))
		}
		now = now.Add(time.Hour)
	}
}

func TestADamagedLeaderKeepsTheCopiesThatCouldRepairIt(t *testing.T) {
	folder := t.TempDir()
	s := newScenario(t, folder)
	for _, value := range []string{"first", "second", "third"} {
		s.write(1, "", value)
	}
	s.catchUp(2, 3)
	s.dropThird()
	s.topic.Replicas = 1
	s.writeState(s.state.WithoutInSync(2).WithTarget([]int{1}))
	s.deliverState(1)
	s.corrupt(folder, 1, "second")
	if change, ok := s.review(1); ok {
		t.Fatalf("proposed %+v, and only broker 2 has the second record", change.Next)
	}

	// A cancel is still the way out of a move that the damage holds up.
	s.topic.Replicas = 2
	s.writeState(s.state.WithReplica(3).WithTarget([]int{1, 2}))
	s.topic.MinInSync = 1
	s.deliverState(1)
	if change, _ := s.review(1); change.Next.Moving() || !slices.Equal(change.Next.Dropped, []int{3}) {
		t.Fatalf("proposed %+v", change.Next)
	}
}
