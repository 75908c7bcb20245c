package replica

import (
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

func TestATombstoneStaysUntilAReplicaThatIsDownHasCompactedPastIt(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 b=1")
	s.catchUp(2, 3)
	s.leaveISR(3)
	s.put(1, "-a")
	s.compactEverywhere(2)
	s.expectRecords("b=1 -a", 1, 2)

	s.elect(2) // The new leader has never heard from broker 3.
	s.compactEverywhere(1)
	s.expectRecords("b=1 -a", 1, 2)

	s.catchUp(3)
	s.compactEverywhere(1)
	s.expectRecords("b=1 -a", 1, 2)
	s.compactEverywhere(1, 3)
	s.expectRecords("b=1", 1, 2, 3)
}

func TestAnIdlePartitionSendsMessagesOnlyWhileItsTombstoneBoundChanges(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 -a")
	s.catchUp(2, 3)
	s.compact(2, 3)
	var answered []pendingFetch
	for _, id := range []int{2, 3} {
		if _, stale := s.replicas[id].lastFetchIsStale(); !stale {
			t.Fatalf("broker %d does not report that it has compacted", id)
		}
		f, _ := s.replicas[id].beginNextFetch(t.Context(), 1)
		s.replicas[1].answerOrParkFetch(peer.FollowerHandshake{Broker: id}, f, func(p pendingFetch) { answered = append(answered, p) })
	}
	if s.review(1); len(answered) > 0 {
		t.Fatal("the leader answers although it has not compacted")
	}
	s.compact(1)
	if s.review(1); len(answered) != 2 {
		t.Fatalf("the leader has told %d followers of the new bound", len(answered))
	}
	s.expectFetches(2, peer.Match, "")
	if _, stale := s.replicas[2].lastFetchIsStale(); stale || s.replicas[2].tombstoneBound != 2 {
		t.Fatalf("broker 2 has the bound %d, and would fetch again: %t", s.replicas[2].tombstoneBound, stale)
	}
}

func TestANewLeaderKeepsTheTombstoneBoundOfAReplicaThatIsDown(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 -a")
	s.catchUp(2, 3)
	s.compact(1, 2, 3)
	s.catchUp(2, 3)
	s.leaveISR(3)
	s.elect(2)
	s.compactEverywhere(1)
	s.expectRecords("", 1, 2)
}

func TestAMovesNewReplicaHoldsTombstonesBack(t *testing.T) {
	s := newTable(t)
	s.dropBroker3()
	s.deliverState(1, 2)
	s.put(1, "a=1 -a b=1")
	s.compactEverywhere(2)
	s.expectRecords("b=1", 1, 2) // A dropped replica does not count.

	s.addBroker3()
	s.deliverState(1, 2, 3)
	s.put(1, "-b")
	s.compactEverywhere(2)
	s.expectRecords("-b", 1, 2)
	s.compactEverywhere(2, 3)
	s.expectRecords("", 1, 2, 3)
}

func TestAnOldDataFolderLeavesTheInSyncSetAndIsRefilled(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 b=1")
	s.catchUp(2, 3)
	restore := s.backUp(3)
	s.put(1, "-a c=1")
	s.compactEverywhere(2, 3)
	restore()

	s.expectFetches(3, peer.Match, peer.Refused)
	s.expectRecords("a=1 b=1", 3)
	if !s.replicas[3].report().Damaged {
		t.Fatal("broker 3 could be elected")
	}
	s.applyProposal(3)
	if s.state.InSync(3) {
		t.Fatalf("the in-sync set is %v", s.state.ISR)
	}
	s.expectFetches(3, peer.Reset)
	s.catchUp(3)
	s.expectRecords("b=1 c=1", 3)
	if s.applyProposal(1); !s.state.InSync(3) {
		t.Fatalf("the in-sync set is %v", s.state.ISR)
	}
}

func TestARefillGoesOnThroughRemovalsAndChangesOfLeader(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 b=1 c=1 d=1 -d")
	s.compactEverywhere(2, 3)
	s.wipe(3)
	s.must(s.broker3FetchesUpTo(1))
	s.put(1, "-a")
	s.compactEverywhere(2)
	s.must(s.broker3FetchesUpTo(2))
	s.elect(2)
	s.must(s.broker3FetchesUpTo(3))
	s.compactEverywhere(1)
	s.catchUp(3) // This fails if broker 3 must begin again.
	s.expectRecords("a=1 b=1 c=1 -a", 3)
}

func TestARefillBeginsAgainIfATombstoneAheadOfItIsRemoved(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 b=1 c=1 -c")
	s.compactEverywhere(2, 3)
	s.wipe(3)
	s.must(s.broker3FetchesUpTo(1))
	restore := s.backUp(3)
	s.put(1, "-a")
	s.compactEverywhere(2, 3)
	restore()
	s.expectFetches(3, peer.Match, peer.Refused) // The leader is about to add broker 3 to the in-sync set.
	s.leaveISR(3)                                // Any write to etcd makes sure that this no longer happens.
	s.catchUp(3)
	s.expectRecords("b=1", 3)
}

func TestAFollowerGoesOnFromInsideAJoinedBatch(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 b=1")
	s.catchUp(2, 3)
	s.leaveISR(3)
	s.put(1, "a=2 c=1 c=2")
	s.catchUp(2)
	s.elect(2)
	s.put(2, "d=1")
	s.compactEverywhere(1)
	s.catchUp(3)
	s.expectRecords("a=1 b=1 a=2 c=2 d=1", 3)
}

func TestTruncationByEpochWorksAcrossJoinedBatches(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 a=2 b=1")
	s.catchUp(2, 3)
	s.put(1, "b=lost")
	s.elect(2)
	s.leaveISR(1)
	s.put(2, "a=3 c=1")
	s.compactEverywhere(3)
	s.expectFetches(1, peer.Diverged)
	s.catchUp(1)
	s.expectRecords("a=1 a=2 b=1 a=3 c=1", 1)
}

func TestAReplicaThatMustCutBelowWhatItHasCompactedIsRefilled(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 b=1")
	s.catchUp(2, 3)
	s.leaveISR(3)
	s.put(1, "a=2")
	s.compactEverywhere(2)
	s.electWithLoss(3)
	s.expectFetches(1, peer.Diverged, peer.Reset)
	s.catchUp(1)
	s.expectRecords("a=1 b=1", 1)
}

// newPartialCopy returns a table in which broker 3 has copied only b=1 from the leader's compacted log. It
// lacks a=1, which broker 2 holds, and does not yet have the a=2 that replaced it.
func newPartialCopy(t *testing.T) *table {
	s := newTable(t)
	s.topic.MinInSync = 1
	s.put(1, "a=first b=1")
	s.catchUp(2, 3)
	s.leaveISR(2)
	s.wipe(3)
	s.put(1, "a=2")
	s.compact(1)
	s.must(s.broker3FetchesUpTo(2))
	s.expectRecords("b=1", 3)
	return s
}

func TestAPartialCopyIsRefilledIfTheRecordsThatItAwaitsAreLost(t *testing.T) {
	s := newPartialCopy(t)
	s.electWithLoss(2)
	s.catchUp(3)
	s.expectRecords("a=first b=1", 3)
}

func TestAPartialCopyNeitherLeadsNorServesARepair(t *testing.T) {
	s := newPartialCopy(t)
	if _, err := s.replicas[3].readForRepair(s.replicas[3].repairQuery(s.state, 0)); err == nil {
		t.Error("broker 3 serves a repair")
	}
	s.state.ISR = []int{1, 3} // Its data folder is older than the metadata.
	s.elect(3)
	if s.replicas[3].leadership() != nil {
		t.Error("broker 3 leads")
	}
	if s.applyProposal(3); s.state.InSync(3) || s.state.Leader != 0 {
		t.Errorf("the partition is %+v", s.state)
	}
}

func TestAPartialCopyThatAnOperatorElectsBecomesTheWholeLog(t *testing.T) {
	s := newPartialCopy(t)
	s.electWithLoss(3)
	s.wipe(2)
	s.catchUp(2)
	s.applyProposal(3)
	if change, ok := s.review(2); ok || !s.state.InSync(2) {
		t.Fatalf("the in-sync set is %v, and broker 2 proposes %+v", s.state.ISR, change.Next)
	}
}

func TestRepairFillsDamageFromBatchesThatAreJoinedDifferently(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 b=precious c=1 a=2")
	s.catchUp(2, 3)
	s.compact(1, 3)
	s.corrupt(s.folder, 2, "precious")
	s.repair(2)
	s.expectRecords("a=1 b=precious c=1 a=2", 2)
}

func TestRepairDoesNotBringBackADeletedValue(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 b=precious -a")
	s.catchUp(2, 3)
	restore := s.backUp(1)
	s.elect(2)
	s.compactEverywhere(1, 3)
	restore() // Broker 1, which is asked first, has a=1 again.
	s.catchUp(1)
	s.corrupt(s.folder, 3, "precious")
	s.repair(3)
	s.expectRecords("b=precious", 3)
}

func TestAReplicaWhoseDamageHidesARemovedTombstoneIsRefilled(t *testing.T) {
	s := newTable(t)
	s.put(1, "doomed=1 b=1")
	var tombstone store.Builder
	tombstone.Add(&store.Record{KeyKind: store.TextKey, Key: []byte("doomed"), Deleted: true, Headers: []byte(`{"why":"mistake"}`)})
	s.writeBatch(1, tombstone.Finish(""))
	s.put(1, "c=1")
	s.catchUp(2, 3)
	restore := s.backUp(3)
	s.compactEverywhere(2, 3)
	s.folder = restore()
	s.catchUp(3)
	s.corrupt(s.folder, 3, "mistake")
	s.leaveISR(3)
	s.repair(3)
	s.catchUp(3)
	s.expectRecords("b=1 c=1", 3)
}

func TestAThrottledReplyRepeatsNoBatch(t *testing.T) {
	s := newBootstrapScenario(t, 0)
	s.write(1, "", "a")
	s.write(1, "", "b", "c", "d")
	s.write(1, "", "e")
	s.catchUp(2)
	s.throttledFetch()
	s.writeBatches(1) // The part that is not throttled now ends inside the second batch.
	s.throttledFetch()
	s.expectLog(3, "a b c d e")
}
