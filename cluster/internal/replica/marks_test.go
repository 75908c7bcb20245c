package replica

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// sourced returns a batch of one record, whose value is its source and sequence in the form "a:5".
func (s *scenario) sourced(source string, sequence int64) store.Batch {
	var builder store.Builder
	s.must(builder.AddFromSource(&store.Record{Value: fmt.Append(nil, source, ":", sequence)}, []byte(source), sequence))
	return builder.Finish("")
}

func (s *scenario) expectMarks(broker int, want string) {
	s.Helper()
	marks, _, err := s.replicas[broker].log.Marks(false)
	s.must(err)
	var got []string
	for _, m := range marks {
		got = append(got, fmt.Sprint(m.Source, ":", m.Sequence))
	}
	if strings.Join(got, " ") != want {
		s.Fatalf("broker %d has the marks %q, want %q", broker, got, want)
	}
}

// expireRecords does to a broker's log what retention does once every committed record has expired. It
// keeps the marks, and leaves an empty log.
func (s *scenario) expireRecords(broker int) {
	log := s.replicas[broker].log
	end := log.State().Committed
	marks, _, err := log.ExportMarks(end)
	s.must(err)
	s.must(log.ResetWithMarks(end, marks))
}

// loseBaseSnapshot deletes a broker's base snapshot while its data folder is closed. The replica then
// has the same role as before.
func (s *scenario) loseBaseSnapshot(folder string, broker int) {
	path, start := filepath.Join(folder, strconv.Itoa(broker)), s.replicas[broker].log.State().Start
	s.must(s.dirs[broker].Close())
	s.must(os.Remove(filepath.Join(path, "orders-0", fmt.Sprintf("%020d.marks", start))))
	dir, err := store.OpenDir(path, store.Options{})
	s.must(err)
	s.Cleanup(func() { s.must(dir.Close()) })
	s.dirs[broker] = dir
	s.openLog(broker, true)
	s.deliverState(broker)
}

// marksNode is a peer.Node that serves one replica's marks.
type marksNode struct {
	peer.Node
	replica *Replica
}

func (n marksNode) MarksForRepair(_ context.Context, q peer.RepairQuery) (peer.RepairMarks, error) {
	return n.replica.marksForRepair(q)
}

// repairMarks lets a broker try once to repair its marks, and reports whether they are still lost.
func (s *scenario) repairMarks(broker int) (lost bool) {
	s.replicas[broker].repair(context.Background(), func(id int) peer.Node { return marksNode{replica: s.replicas[id]} })
	_, lost = s.replicas[broker].log.BaseMarks()
	return lost
}

func TestDuplicateIsAnsweredOnlyOnceTheFirstCopyIsCommitted(t *testing.T) {
	s := newScenario(t, t.TempDir())
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	s.writeBatch(1, s.sourced("a", 1))
	s.expectFetches(2, peer.Match)
	// Broker 2 has the first copy, but broker 3 lacks it, so it is not committed under either leader.
	for _, leader := range []int{1, 2} {
		if leader != s.state.Leader {
			s.elect(leader)
		}
		r := s.replicas[leader]
		if got := r.appendAndAwaitCommit(ended, nil, atAnyOffset(s.sourced("a", 1))); got.Err == nil || !got.Uncertain {
			t.Fatalf("broker %d answers %+v, want an uncertain outcome", leader, got)
		}
		if marks, err := r.committedMarks(ended); !apierr.Is(err, apierr.Timeout) {
			t.Fatalf("broker %d lists %v, %v, want a timeout", leader, marks, err)
		}
	}
	s.catchUp(1, 3)
	got := s.replicas[2].appendAndAwaitCommit(ended, nil, atAnyOffset(s.sourced("a", 1)))
	if got.Err != nil || got.FirstOffset != peer.NoOffset || !got.Duplicates.Has(0) {
		t.Fatalf("got %+v, want a duplicate", got)
	}
	s.expectLog(3, "a:1")
}

func TestMarksGoBackWhenAFollowerTruncates(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.writeBatch(1, s.sourced("a", 1))
	s.catchUp(2, 3)
	s.writeBatch(1, s.sourced("a", 2))
	s.elect(2)
	s.write(2, "", "plain")
	s.catchUp(1, 3)
	s.expectMarks(1, "a:1")
	s.elect(1)
	s.writeBatch(1, s.sourced("a", 2))
	s.expectLog(1, "a:1 plain a:2")
}

func TestFollowerThatTruncatesToItsStartKeepsItsBaseMarks(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.writeBatch(1, s.sourced("a", 1))
	s.catchUp(2, 3)
	s.expireRecords(1)
	s.writeBatch(1, s.sourced("a", 2))
	s.elect(2)
	s.expectFetches(1, peer.Diverged)
	s.expectMarks(1, "a:1") // Broker 1 is still in sync, so it could be elected now.
}

func TestFollowerThatIsResetGetsTheLeadersMarks(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.writeBatch(1, s.sourced("a", 1))
	s.catchUp(2, 3)
	s.expireRecords(1)
	s.emptyLog(3)
	s.deliverState(3)
	s.expectFetches(3, peer.Reset)
	s.expectMarks(3, "a:1")
	s.expectFetches(3, peer.Match)
}

func TestEmptyFollowerDropsTheMarksOfLostRecords(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.writeBatch(1, s.sourced("lost", 1))
	s.catchUp(2, 3)
	s.expireRecords(2)
	s.emptyLog(3)
	next := s.state.WithLeader(3, s.live[3].Registration).WithLoss(0)
	next.ISR, s.topic.MinInSync = []int{3}, 1
	s.writeState(next)
	s.deliverState(1, 2, 3)
	s.writeBatch(3, s.sourced("new", 1))
	// Broker 2 ends where the new leader does, and has no batch that could show the difference.
	s.expectFetches(2, peer.Reset, peer.Match)
	s.expectMarks(2, "new:1")

	if got, err := s.read(3, 0, true); err != nil || got.Bounds.Generation != 1 || got.Bounds.LossEpoch != next.Epoch {
		t.Fatalf("a read gives %+v, %v, want generation 1", got.Bounds, err)
	}
}

func TestLostBaseMarksComeFromAReplicaThatStartsLater(t *testing.T) {
	folder := t.TempDir()
	s := newScenario(t, folder)
	s.writeBatch(1, s.sourced("a", 1))
	s.catchUp(2, 3)
	s.expireRecords(1)
	s.writeBatch(1, s.sourced("b", 1))
	s.catchUp(2, 3)
	s.expireRecords(2)
	s.loseBaseSnapshot(folder, 1)

	got := s.replicas[1].appendAndAwaitCommit(t.Context(), nil, atAnyOffset(s.sourced("a", 1)))
	if got.Err == nil || got.Err.Code != apierr.LeaderUnavailable {
		t.Fatalf("a leader without its marks answers %+v, want leader_unavailable", got)
	}
	if change, ok := s.review(1); !ok || change.Next.InSync(1) {
		t.Fatalf("broker 1 proposes %+v, want to leave the in-sync set", change)
	}
	if s.repairMarks(1) {
		t.Fatal("the marks are still lost")
	}
	s.expectMarks(1, "a:1 b:1")
}

func TestLeaderGoesOnOnlyOnceEveryReplicaHasLostTheMarks(t *testing.T) {
	folder := t.TempDir()
	s := newScenario(t, folder)
	s.writeBatch(1, s.sourced("a", 1))
	s.catchUp(2, 3)
	for broker := range s.replicas {
		s.expireRecords(broker)
		s.loseBaseSnapshot(folder, broker)
	}
	s.expectFetches(2, peer.Match)
	if !s.repairMarks(2) || !s.repairMarks(1) {
		t.Fatal("the marks were given up, although broker 3 has not answered")
	}
	s.expectFetches(3, peer.Match)
	if !s.repairMarks(2) {
		t.Fatal("a follower gave the marks up")
	}
	if s.repairMarks(1) || s.repairMarks(2) {
		t.Fatal("the marks are still lost")
	}
	s.expectMarks(2, "")
}
