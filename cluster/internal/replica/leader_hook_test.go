package replica

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// hookCall holds the arguments of one call of Config.OnLead.
type hookCall struct {
	ctx context.Context
	*Leader
}

// recordHookCalls installs a hook that sends its arguments to the returned channel, and then
// runs until its context ends.
func (s *scenario) recordHookCalls() <-chan hookCall {
	calls := make(chan hookCall, 8)
	s.hooks.stillLeads = func(context.Context, meta.PartitionKey, meta.Partition) bool { return true }
	s.hooks.onLead = func(ctx context.Context, l *Leader) {
		calls <- hookCall{ctx, l}
		<-ctx.Done()
	}
	s.Cleanup(func() {
		for _, r := range s.replicas {
			r.retire()
		}
		s.hooks.wait()
	})
	return calls
}

// startAppend calls Append on a new goroutine, and returns once the batch is in the leader's
// log. The returned function waits for Append's results.
func startAppend(t *testing.T, l *Leader, value string) (wait func() (int64, error)) {
	t.Helper()
	var offset int64
	done, end := make(chan error, 1), l.replica.log.State().End
	go func() {
		var err error
		offset, err = l.Append(t.Context(), batch("", value))
		done <- err
	}()
	for deadline := time.Now().Add(time.Minute); l.replica.log.State().End == end; runtime.Gosched() {
		if time.Now().After(deadline) {
			t.Fatal("the batch never reached the log")
		}
	}
	return func() (int64, error) {
		err := <-done
		return offset, err
	}
}

func TestHookAppendsAndReadsOnlyCommittedRecords(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "a")
	s.catchUp(2, 3)
	calls := s.recordHookCalls()
	s.elect(2)
	l := <-calls
	if l.Key() != s.replicas[2].partitionKey() || l.Epoch() != s.state.Epoch {
		t.Fatalf("the hook got partition %v in epoch %d", l.Key(), l.Epoch())
	}

	wait := startAppend(t, l.Leader, "b")
	if chunk, err := l.Read(t.Context(), peer.Earliest, 1<<20, nil); err != nil || chunk.Next != 1 {
		t.Fatalf("before the commit, Read gave %+v, %v, want only the first record", chunk, err)
	}
	s.catchUp(1, 3)
	if offset, err := wait(); err != nil || offset != 1 {
		t.Fatalf("Append gave %d, %v, want offset 1", offset, err)
	}
	chunk, err := l.Read(t.Context(), 1, 1<<20, []byte("kept"))
	if err != nil || chunk.Next != 2 || !chunk.Bounds.EndKnown || len(chunk.Batches) != len("kept")+len(batch("", "b")) {
		t.Fatalf("after the commit, Read gave %+v, %v, want the second record", chunk, err)
	}
	if _, err := l.Read(t.Context(), 3, 1<<20, nil); !apierr.Is(err, apierr.OffsetOutOfRange) {
		t.Fatalf("past the end, Read gave %v", err)
	}
}

func TestHookContextEndsWithTheLeadership(t *testing.T) {
	for name, end := range map[string]func(*scenario){
		"another leader":    func(s *scenario) { s.elect(2) },
		"a new epoch":       func(s *scenario) { s.elect(1) },
		"a resignation":     func(s *scenario) { s.writeState(s.state.WithoutLeader()); s.deliverState(1) },
		"a removed replica": func(s *scenario) { s.replicas[1].retire() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, t.TempDir())
			calls := s.recordHookCalls()
			s.elect(1)
			l := <-calls
			s.writeState(s.state.WithoutISRMember(3))
			s.deliverState(1)
			if l.ctx.Err() != nil {
				t.Fatal("a change of the in-sync set ended the context")
			}
			end(s)
			if l.ctx.Err() == nil {
				t.Fatal("the context outlived the leadership")
			}
		})
	}
}

func TestHookOfAnEarlierEpochCannotAppendOrRead(t *testing.T) {
	s := newScenario(t, t.TempDir())
	calls := s.recordHookCalls()
	s.elect(1)
	old := <-calls
	s.elect(1)
	current := <-calls
	if _, err := old.Append(t.Context(), batch("", "x")); !apierr.Is(err, apierr.LeaderUnavailable) || errors.Is(err, store.ErrUncertain) {
		t.Fatalf("Append gave %v, want a certain leader_unavailable", err)
	}
	if _, err := old.Read(t.Context(), 0, 1<<20, nil); !apierr.Is(err, apierr.LeaderUnavailable) {
		t.Fatalf("Read gave %v, want leader_unavailable", err)
	}
	if _, err := current.Read(t.Context(), 0, 1<<20, nil); err != nil {
		t.Fatalf("in the current epoch, Read gave %v", err)
	}
	s.expectLog(1, "")
}

func TestHookOfADeposedLeaderCommitsNothing(t *testing.T) {
	s := newScenario(t, t.TempDir())
	calls := s.recordHookCalls()
	s.elect(1)
	deposed := <-calls
	s.writeState(s.state.WithLeader(2, s.live[2].Registration))
	s.deliverState(2, 3) // Broker 1 still believes that it leads.
	wait := startAppend(t, deposed.Leader, "x")
	s.write(2, "", "a")
	s.deliverState(1)
	if _, err := wait(); !apierr.Is(err, apierr.LeaderUnavailable) || !errors.Is(err, store.ErrUncertain) {
		t.Fatalf("Append gave %v, want an uncertain leader_unavailable", err)
	}
	s.catchUp(1, 3)
	s.expectLog(1, "a")
}

func TestHookAppendFailsBelowMinInSync(t *testing.T) {
	s := newScenario(t, t.TempDir())
	l := s.hookLeader()
	wait := startAppend(t, l, "a")
	s.writeState(s.state.WithoutISRMember(2).WithoutISRMember(3))
	s.deliverState(1)
	if _, err := wait(); !apierr.Is(err, apierr.NotEnoughReplicas) || !errors.Is(err, store.ErrUncertain) {
		t.Fatalf("a waiting Append gave %v, want an uncertain not_enough_replicas", err)
	}
	if _, err := l.Append(t.Context(), batch("", "b")); !apierr.Is(err, apierr.NotEnoughReplicas) || errors.Is(err, store.ErrUncertain) {
		t.Fatalf("a new Append gave %v, want a certain not_enough_replicas", err)
	}
	s.expectLog(1, "a")
}

func TestHookAppendWritesEvenIfItsContextHasEnded(t *testing.T) {
	s := newScenario(t, t.TempDir())
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.hookLeader().Append(ended, batch("", "a")); !apierr.Is(err, apierr.Timeout) || !errors.Is(err, store.ErrUncertain) {
		t.Fatalf("Append gave %v, want an uncertain timeout", err)
	}
	s.catchUp(2, 3)
	if bounds, err := s.hookLeader().Bounds(); err != nil || bounds.End != 1 {
		t.Fatalf("Bounds gave %+v, %v, want the record to be committed", bounds, err)
	}
}

func TestEpochStartCountsInheritedRecordsThatAreNotYetCommitted(t *testing.T) {
	s := newScenario(t, t.TempDir())
	first := s.hookLeader()
	s.write(1, "", "a")
	s.elect(1)
	second := s.hookLeader()
	if first.EpochStart() != 0 || second.EpochStart() != 1 {
		t.Fatalf("the epochs start at %d and %d, want 0 and 1", first.EpochStart(), second.EpochStart())
	}
	if bounds, err := second.Bounds(); err != nil || bounds.End != 0 || bounds.EndKnown {
		t.Fatalf("Bounds gave %+v, %v, want an unknown end", bounds, err)
	}
	if _, err := first.Bounds(); !apierr.Is(err, apierr.LeaderUnavailable) {
		t.Fatalf("in the earlier epoch, Bounds gave %v", err)
	}
}
