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
func (s *stage) dropThird() {
	s.Helper()
	s.commit(s.record.WithTarget([]int{1, 2}).WithMoveFinished())
	s.deleteCopy(3)
}

func (s *stage) addThird() { s.commit(s.record.WithTarget([]int{1, 2, 3}).WithReplica(3)) }

func TestWhatADeletedCopyHeldIsNotCreditedToTheNext(t *testing.T) {
	s := newStage(t, t.TempDir())
	s.write(1, "", "a")
	s.catchUp(2, 3)
	s.dropThird()
	s.addThird()
	s.tell(1, 2, 3) // the leader never sees a record without broker 3
	s.catchUp(2)
	if change, ok := s.review(1); ok {
		t.Fatalf("proposed %+v, and broker 3 is empty", change.Next)
	}
	s.catchUp(3)
	if change, _ := s.review(1); !change.Next.InSync(3) {
		t.Fatalf("proposed %+v", change.Next)
	}
	s.holds(3, "a")
}

func TestANewCopyThatHearsOfItsMoveFirstAsksAgain(t *testing.T) {
	s := newStage(t, t.TempDir())
	s.dropThird()
	s.tell(1, 2)
	s.addThird()
	s.tell(3)
	s.fetches(3, peer.Refused)
	s.tell(1)
	s.fetches(3, peer.Match)
}

// newFilling is a stage on which broker 3 is to copy a backlog of so many batches.
func newFilling(t *testing.T, batches int) *stage {
	s := newStage(t, t.TempDir())
	s.dropThird()
	s.addThird()
	s.tell(1, 2, 3)
	s.writeBatches(batches)
	return s
}

func (s *stage) writeBatches(n int) {
	for range n {
		s.write(1, "", "value")
	}
	s.catchUp(2)
}

// slice is broker 3's round trip under a limit of one batch a reply.
func (s *stage) slice() (waited bool, chargedBytes int) {
	s.Helper()
	s.now = s.now.Add(time.Minute) // too slow to be awaited
	r := s.replicas[3]
	f, _ := r.nextFetch(context.Background(), 1)
	var due owed
	s.replicas[1].admit(peer.Hello{Broker: 3, Registration: s.live[3].Registration}, f, func(o owed) { due = o })
	reply, batches := due.settle(nil, 1)
	_, err := r.absorb(reply, batches)
	s.must(err)
	return due.wait, reply.BacklogBytes
}

func TestACopyGainsAtTheLimitHoweverFastRecordsArrive(t *testing.T) {
	const backlog = 5
	s := newFilling(t, backlog)
	for round := range backlog {
		if waited, charged := s.slice(); !waited || charged != len(batch("", "value")) {
			t.Fatalf("round %d waited: %t, and was charged %d bytes", round, waited, charged)
		}
		if behind := len(s.values(1)) - len(s.values(3)); behind != backlog-round-1 {
			t.Fatalf("after round %d the copy is %d behind", round, behind)
		}
		s.writeBatches(3)
	}
	if waited, charged := s.slice(); waited || charged > 0 || !slices.Equal(s.values(3), s.values(1)) {
		t.Fatalf("a copy without a backlog waited: %t, and was charged %d bytes", waited, charged)
	}
}

func TestACopyThatWritesWaitForIsNeverHeldBack(t *testing.T) {
	s := newFilling(t, 1)
	s.slice()
	s.replicas[1].leading.backlogs[3].gap = 1 // as if the watermark had run ahead during that reply
	s.write(1, "", "new")
	if waited, charged := s.slice(); waited || charged > 0 {
		t.Fatalf("the fetch that opens its joining waited: %t, and was charged %d bytes", waited, charged)
	}

	// A member can be behind a new leader's start.
	s = newFilling(t, 1)
	s.catchUp(3)
	change, _ := s.review(1)
	s.commit(change.Next)
	s.write(1, "", "new")
	s.elect(1)
	if waited, charged := s.slice(); waited || charged > 0 {
		t.Fatalf("a member waited: %t, and was charged %d bytes", waited, charged)
	}
	s.holds(3, strings.Join(s.values(1), " "))
}

func TestAnAwaitedCopyIsNeverHeldBack(t *testing.T) {
	s := newFilling(t, 2)
	s.slice()
	s.now = time.Time{} // whatever it owes, it has not owed it for long
	s.slice()
	s.writeBatches(1)
	s.replicas[1].leading.backlogs[3].gap = 1
	if waited, _ := s.slice(); waited || !s.replicas[1].leading.Awaits(3) {
		t.Fatalf("the fetch of a copy that is about to join waited: %t", waited)
	}
}

func TestAReplicaThatIsNotMovingCatchesUpAtFullSpeed(t *testing.T) {
	s := newStage(t, t.TempDir())
	s.commit(s.record.WithoutInSync(3))
	s.tell(1, 2, 3)
	s.writeBatches(3)
	if waited, charged := s.slice(); waited || charged > 0 {
		t.Fatalf("it waited: %t, and was charged %d bytes", waited, charged)
	}
	s.holds(3, "value value value")
}

func TestAThrottleKeepsNoCreditFromIdleTime(t *testing.T) {
	limited, unlimited, now := throttle{bytesPerSecond: 1000}, throttle{}, time.Unix(1e9, 0)
	for range 2 {
		limited.spend(500, now)
		limited.spend(1000, now)
		unlimited.spend(1000, now)
		if rest := limited.rest(now.Add(time.Second)); rest != 500*time.Millisecond || unlimited.rest(now) != 0 {
			t.Fatalf("the rests are %v and %v", rest, unlimited.rest(now))
		}
		now = now.Add(time.Hour)
	}
}

func TestADamagedLeaderKeepsTheCopiesThatCouldRepairIt(t *testing.T) {
	folder := t.TempDir()
	s := newStage(t, folder)
	for _, value := range []string{"first", "second", "third"} {
		s.write(1, "", value)
	}
	s.catchUp(2, 3)
	s.dropThird()
	s.topic.Replicas = 1
	s.commit(s.record.WithoutInSync(2).WithTarget([]int{1}))
	s.tell(1)
	s.spoil(folder, 1, "second")
	if change, ok := s.review(1); ok {
		t.Fatalf("proposed %+v, and only broker 2 has the second record", change.Next)
	}

	// A cancel is still the way out of a move that the damage holds up.
	s.topic.Replicas = 2
	s.commit(s.record.WithReplica(3).WithTarget([]int{1, 2}))
	s.topic.MinInSync = 1
	s.tell(1)
	if change, _ := s.review(1); change.Next.Moving() || !slices.Equal(change.Next.Dropped, []int{3}) {
		t.Fatalf("proposed %+v", change.Next)
	}
}
