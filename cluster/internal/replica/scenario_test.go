package replica

import (
	"context"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestFollowerKeepsCommittedRecordsBeyondItsOwnWatermark(t *testing.T) {
	s := newScenario(t, t.TempDir())
	acknowledged := s.write(1, "", "a")
	s.expectFetches(2, peer.Match)
	s.expectFetches(3, peer.Match)
	s.sendFetch(2) // Both followers confirm the record, but neither learns that it is committed.
	s.sendFetch(3)
	if !acknowledged() || s.replicas[3].log.State().Committed != 0 {
		t.Fatal("the record should be acknowledged, with broker 3 unaware")
	}
	s.elect(2)
	s.expectLog(3, "a")
	s.expectFetches(3, peer.Match)
	s.elect(3)
	s.expectLog(3, "a")
}

func TestOldLeadersLogIsTruncatedWhereItsEpochEnded(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "a")
	s.catchUp(2, 3)
	acknowledged := s.write(1, "", "x")
	s.elect(2)
	s.write(2, "", "b") // The logs of brokers 1 and 2 are now equally long.
	s.expectFetches(1, peer.Diverged)
	s.catchUp(1, 3)
	s.expectLog(1, "a b")
	if acknowledged() {
		t.Fatal("a record that was cut is acknowledged, because its offset has been committed")
	}
}

func TestFollowerTruncatesToTheSmallerEndAndAsksAgain(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "a")
	s.catchUp(2, 3)
	s.write(1, "", "b") // Only broker 1 has this record of epoch 1.
	s.elect(2)
	s.write(2, "", "x") // Only broker 2 has this record of epoch 2.
	s.elect(1)
	s.write(1, "", "c") // This is in epoch 3.
	s.elect(2)
	s.write(2, "", "y") // This is in epoch 4.
	s.elect(1)
	// The leader names epoch 3, which ends at 3; broker 2's own epoch 2 ends at 2.
	s.expectFetches(2, peer.Diverged)
	s.expectLog(2, "a x")
	s.expectFetches(2, peer.Diverged)
	s.expectLog(2, "a")
	s.catchUp(2)
	s.expectLog(2, "a b c")
}

func TestDivergentFetchConfirmsNoRecords(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "a")
	s.catchUp(2, 3)
	s.write(1, "", "x")
	s.elect(2)
	acknowledged := s.write(2, "", "b")
	s.catchUp(3)
	s.sendFetch(1) // Broker 1's log ends at offset 2, like the leader's.
	if acknowledged() {
		t.Fatal("acknowledged, though broker 1 holds another record there")
	}
	s.catchUp(1)
	if !acknowledged() {
		t.Fatal("never acknowledged")
	}
}

func TestFetchInAnotherEpochIsRefused(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.writeState(s.state.WithLeader(1, 1))
	s.deliverState(1)
	s.expectFetches(2, peer.Refused)
	s.writeState(s.state.WithLeader(1, 1))
	s.deliverState(2)
	s.expectFetches(2, peer.Refused)
	s.deliverState(1)
	s.expectFetches(2, peer.Match)
}

func TestReplyFromAnEarlierEpochIsIgnored(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "x")
	reply, batches, _ := s.sendFetch(3)
	s.elect(2)
	if superseded, _ := s.replicas[3].handleReply(reply, batches); !superseded {
		t.Fatal("the old leader's reply was acted on")
	}
	s.expectLog(3, "")
}

func TestFollowerBelowTheLeadersStartResumesThere(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "a")
	s.catchUp(2, 3)
	s.must(s.replicas[2].log.Reset(10)) // Pretend that the log grew to offset 10, and that retention emptied it.
	s.elect(2)
	s.write(2, "", "k")
	s.expectFetches(3, peer.Reset, peer.Match)
	s.expectLog(3, "k")
	if start := s.replicas[3].log.State().Start; start != 10 {
		t.Fatalf("the follower starts at %d, want 10", start)
	}
}

func TestFollowerRefusesToTruncateCommittedRecordsUnlessLossWasAccepted(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "a")
	s.catchUp(2, 3)
	s.write(1, "", "b")
	s.catchUp(2, 3)
	s.must(s.replicas[3].log.Truncate(1)) // Broker 3's disk loses a synced write.
	s.elect(3)
	s.expectFetches(2, peer.Diverged, "") // Broker 2 has stopped following.
	s.expectLog(2, "a b")

	s.writeState(s.state.WithLeader(3, 3).WithLoss(1))
	s.deliverState(2, 3)
	s.catchUp(2)
	s.expectLog(2, "a")
}

func TestDuplicateWaitsForItsFirstCopyToCommit(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "key", "a")
	s.expectFetches(2, peer.Match)
	s.elect(2)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	retry := func() peer.AppendResult {
		return s.replicas[2].appendAndAwaitCommit(ended, nil, atAnyOffset(batch("key", "a")))
	}
	if got := retry(); got.Err == nil || !got.Uncertain {
		t.Fatalf("got %+v while broker 3 lacks the record, want an uncertain failure", got)
	}
	s.catchUp(1, 3)
	if got := retry(); got != (peer.AppendResult{}) {
		t.Fatalf("got %+v, want offset 0", got)
	}
	s.expectLog(3, "a")
}

func TestIdempotencyKeyOfATruncatedBatchIsForgotten(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "key", "a")
	s.elect(2)
	s.write(2, "", "b")
	s.catchUp(1, 3)
	s.elect(1)
	s.write(1, "key", "a")
	s.expectLog(1, "b a")
}

func TestDuplicateIsAnsweredWhileWritesAreRefused(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "key", "a")
	s.catchUp(2, 3)
	s.writeState(s.state.WithoutISRMember(2).WithoutISRMember(3))
	s.deliverState(1)
	if got := s.replicas[1].appendAndAwaitCommit(t.Context(), nil, peer.PartitionBatch{Batch: batch("key", "a"), ExpectedOffset: 7}); got != (peer.AppendResult{}) {
		t.Fatalf("got %+v, want offset 0", got)
	}
	if got := s.replicas[1].appendAndAwaitCommit(t.Context(), nil, atAnyOffset(batch("", "b"))); got.Err == nil || got.Err.Code != apierr.NotEnoughReplicas || got.Uncertain {
		t.Fatalf("got %+v, want a certain not_enough_replicas", got)
	}
}

func TestReadsShowOnlyCommittedRecords(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "a")
	s.catchUp(2, 3)
	s.write(1, "", "b")
	if chunk, err := s.read(1, 0, true); err != nil || chunk.Next != 1 || chunk.Bounds.End != 1 {
		t.Fatalf("got %+v, %v, want the first record alone", chunk, err)
	}
}

func TestReadBetweenTheWatermarkAndTheLogsEndIsEmptyAndNotOutOfRange(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "a", "b")
	s.expectFetches(2, peer.Match)
	s.elect(2) // A client may already have read both records from broker 1.
	if chunk, err := s.read(2, 2, true); err != nil || len(chunk.Batches) > 0 || chunk.Next != 2 || chunk.Bounds.EndKnown {
		t.Fatalf("got %+v, %v, want nothing yet and no end", chunk, err)
	}
}

func TestLeaderConfirmsThatItLeadsBeforeItAnswersOutOfRange(t *testing.T) {
	s := newScenario(t, t.TempDir())
	for stillLeads, want := range map[bool]apierr.Code{true: apierr.OffsetOutOfRange, false: apierr.LeaderUnavailable} {
		if _, err := s.read(1, 5, stillLeads); !apierr.Is(err, want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestNamedLeaderThatWasNotElectedInThisProcessDoesNotLead(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.replicas[1].assignRole(s.state, meta.Topic{Replicas: 3}, false)
	if got := s.replicas[1].appendAndAwaitCommit(t.Context(), nil, atAnyOffset(batch("", "a"))); got.Err == nil || got.Uncertain {
		t.Fatalf("got %+v, want a rejection", got)
	}
	s.expectFetches(2, peer.Refused)
}

func TestDamagedLeaderAsksNoFollowerToTruncateAndLeavesTheInSyncSet(t *testing.T) {
	folder := t.TempDir()
	s := newScenario(t, folder)
	s.write(1, "", "a")
	s.catchUp(2, 3)
	s.write(1, "", "precious")
	s.expectFetches(2, peer.Match)
	s.expectFetches(3, peer.Match)
	s.elect(2)
	s.write(2, "", "c")
	s.corrupt(folder, 2, "precious")
	s.expectFetches(3, peer.Refused)
	s.expectLog(3, "a precious")
	if change, ok := s.review(2); !ok || change.Next.Leader != 0 || change.Next.InSync(2) {
		t.Fatalf("the damaged leader proposes %+v", change.Next)
	}
}

func TestHungWriteDelaysOnlyTheNextRole(t *testing.T) {
	s := newScenario(t, t.TempDir())
	r := s.replicas[1]
	r.gate.RLock() // This stands for an append whose fsync hangs.
	s.elect(2)
	s.elect(1)
	if r.leadership() != nil {
		t.Fatal("it leads while a write of an earlier epoch is in the log")
	}
	s.now = s.now.Add(2 * time.Hour)
	if change, ok := s.review(1); !ok || change.Next.Leader != 0 || r.report().Open {
		t.Fatalf("it proposes %+v and reports %+v, want it to step down and to report itself as not open", change.Next, r.report())
	}

	begun := newSignal()
	r.watch(begun)
	r.gate.RUnlock()
	<-begun
	if l := r.leadership(); l.epoch != s.state.Epoch {
		t.Fatalf("it leads in epoch %d, want %d", l.epoch, s.state.Epoch)
	}
}

func TestFollowerTruncatesCommittedRecordsThatItCannotRead(t *testing.T) {
	folder := t.TempDir()
	s := newScenario(t, folder)
	s.write(1, "", "a")
	s.write(1, "", "precious")
	s.catchUp(2, 3)
	s.elect(1)
	s.write(1, "", "x") // Only broker 1 has this record of epoch 2.
	s.elect(2)
	s.corrupt(folder, 1, "precious")
	s.writeState(s.state.WithoutISRMember(1))
	s.deliverState(1, 2, 3)
	// The damage hides where epoch 1 ends, so the log is truncated below its high watermark.
	s.expectFetches(1, peer.Diverged)
	s.catchUp(1)
	s.expectLog(1, "a precious")
}

func TestRestartedMemberDeclinesAHandOverFromAResigningLeader(t *testing.T) {
	s := newScenario(t, t.TempDir())
	s.write(1, "", "a")
	s.catchUp(2, 3)
	old := s.replicas[2]
	s.must(old.log.Truncate(0)) // Recovery mistook damage for an unfinished write, and removed it.
	s.replicas[2] = newReplica(2, old.id, old.log, false, old.host, old.logger)
	handOver := func(to int) {
		next := s.state.WithLeader(to, s.live[to].Registration)
		next.Resigned = 1
		s.writeState(next)
		s.deliverState(1, 2, 3)
	}
	handOver(2)
	s.expectFetches(3, peer.Refused)
	if change, ok := s.review(2); !ok || change.Next.Leader != 0 {
		t.Fatalf("it proposes %+v, want an election", change.Next)
	}
	handOver(3)
	s.catchUp(2)
	s.expectLog(2, "a")
}
