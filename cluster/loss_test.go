package cluster

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// flipBit damages a value in a stopped broker's copy of partition 0.
func (tc *testCluster) flipBit(id int, t Topic, value string) {
	tc.Helper()
	path := filepath.Join(tc.folder(id, t), "00000000000000000000.log")
	data, err := os.ReadFile(path)
	must(tc.TB, err)
	data[bytes.Index(data, []byte(value))] ^= 1
	must(tc.TB, os.WriteFile(path, data, 0o600))
}

func TestReplicaThatLostItsDataNeverLeadsBeforeItIsFilled(t *testing.T) {
	skipIfShort(t)
	losses := map[string]func(*testCluster, Topic) string{
		"a new disk":       func(tc *testCluster, _ Topic) string { return tc.nodes[1].config.DataDir },
		"a missing folder": func(tc *testCluster, topic Topic) string { return tc.folder(1, topic) },
	}
	for name, lost := range losses {
		t.Run(name, func(t *testing.T) {
			tc := newTestCluster(t, 3)
			topic := tc.create("orders", 1, 3)
			tc.produce(1, topic, "a", "b")
			tc.kill(1, 2, 3)
			must(t, os.RemoveAll(lost(tc, topic)))

			tc.start(1)
			if p := tc.state(1, topic); p.InSync(1) || p.Leader == 1 {
				t.Fatalf("the partition is %+v, want broker 1 out of it", p)
			}
			tc.start(2, 3)
			tc.awaitISR(1, topic, 1, 2, 3)
			tc.awaitOnDisk(1, topic, "a", "b")
			tc.wantRecords(1, topic, "a", "b")
		})
	}
}

func TestDamagedLeaderResignsAndIsRepaired(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	want := []string{"first", "second", "third"}
	for _, value := range want {
		tc.produce(1, topic, value)
	}
	tc.stop(1)
	tc.flipBit(1, topic, "second")
	tc.start(1)
	tc.eventually("the damaged replica leads", func() bool { return tc.state(2, topic).Leader == 1 })
	tc.wantRecords(2, topic, want...)
	tc.awaitOnDisk(1, topic, want...)
	tc.awaitISR(2, topic, 1, 2, 3)
}

func TestReplicasDamagedInDifferentPlacesHealEachOther(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 2)
	want := []string{"first", "second", "third", "fourth"}
	for _, value := range want {
		tc.produce(1, topic, value)
	}
	tc.kill(1, 2)
	tc.flipBit(1, topic, "second")
	tc.flipBit(2, topic, "third")
	tc.start(1, 2)
	tc.eventually("every record can be read", func() bool {
		for offset := range int64(len(want)) {
			if _, err := tc.nodes[1].Read(tc.ctx(), topic, query(0, offset), nil); err != nil {
				return false
			}
		}
		return true
	})
	tc.wantRecords(2, topic, want...)
}

func TestSoleDamagedCopyServesTheRest(t *testing.T) {
	tc := newTestCluster(t, 1)
	topic := tc.create("orders", 1, 1)
	for _, value := range []string{"first", "second", "third"} {
		tc.produce(1, topic, value)
	}
	tc.stop(1)
	tc.flipBit(1, topic, "second")
	tc.start(1)
	_, err := tc.nodes[1].Read(tc.ctx(), topic, query(0, 1), nil)
	wantCode(t, err, apierr.CorruptRecord)
	if got := *apierr.From(err).Range; got != (apierr.Range{Start: 1, End: 2}) {
		t.Fatalf("the damage is %+v, want offset 1 alone", got)
	}
	tc.produce(1, topic, "fourth")
	chunk, err := tc.nodes[1].Read(tc.ctx(), topic, query(0, 2), nil)
	must(t, err)
	if got := values(chunk.Batches); !slices.Equal(got, []string{"third", "fourth"}) {
		t.Fatalf("after the damage come %q", got)
	}
}

func TestOnlyAnOperatorElectsALeaderFromOutsideTheInSyncSet(t *testing.T) {
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	tc.produce(1, topic, "kept")
	tc.stop(3)
	tc.produce(1, topic, "lost")
	tc.stop(2, 1)
	tc.start(3)
	wantCode(t, tc.tryProduce(3, topic, "", "refused").Err, apierr.LeaderUnavailable)
	refusal := tc.nodes[3].Elect(tc.ctx(), topic, 0, 3, false)
	wantCode(t, refusal, apierr.Conflict)
	// Check the message, because a broker that has just restarted is refused with the same
	// code.
	if !strings.Contains(refusal.Error(), "outside the in-sync set") {
		t.Fatalf("refused for another reason: %v", refusal)
	}
	wantCode(t, tc.nodes[3].Elect(tc.ctx(), topic, 0, 1, true), apierr.Conflict)
	wantCode(t, tc.nodes[3].Elect(tc.ctx(), topic, 0, 9, true), apierr.BrokerNotFound)

	must(t, tc.nodes[3].Elect(tc.ctx(), topic, 0, 3, true))
	tc.start(1, 2)
	tc.produce(3, topic, "new")
	for id := range tc.nodes {
		tc.awaitOnDisk(id, topic, "kept", "new")
	}
}

func TestMemberThatMayHaveLostItsTailIsNotElectedOnRequest(t *testing.T) {
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 2)
	tc.produce(1, topic, "a")
	tc.stop(2, 1)
	tc.start(2)
	wantCode(t, tc.nodes[2].Elect(tc.ctx(), topic, 0, 2, false), apierr.Conflict)
	tc.start(1)
	tc.awaitInSync()
	must(t, tc.nodes[2].Elect(tc.ctx(), topic, 0, 2, false))
}

func TestElectingAMemberThatMayHaveLostItsTailRecordsTheLoss(t *testing.T) {
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 2)
	tc.stop(2, 1)
	tc.start(2)
	must(t, tc.nodes[2].Elect(tc.ctx(), topic, 0, 2, true))
	if p := tc.state(2, topic); !p.LostDataSinceEpoch(p.Epoch-1) || p.InSync(1) {
		t.Fatalf("the partition is %+v, so broker 1 could refuse to follow", p)
	}
}

func TestElectedMemberStaysThePreferredLeader(t *testing.T) {
	tc := newTestCluster(t, 3)
	topic := tc.create("orders", 1, 3)
	must(t, tc.nodes[2].Elect(tc.ctx(), topic, 0, 3, false))
	if p := tc.state(1, topic); p.Leader != 3 || p.Replicas[0] != 3 || len(p.ISR) != 3 || p.Losses != nil {
		t.Fatalf("the partition is %+v", p)
	}
	tc.produce(1, topic, "a")
}
