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
func (r *rig) flipBit(id int, t Topic, value string) {
	r.Helper()
	path := filepath.Join(r.folder(id, t), "00000000000000000000.log")
	data, err := os.ReadFile(path)
	must(r.TB, err)
	data[bytes.Index(data, []byte(value))] ^= 1
	must(r.TB, os.WriteFile(path, data, 0o600))
}

func TestReplicaThatLostItsDataNeverLeadsBeforeItIsFilled(t *testing.T) {
	losses := map[string]func(*rig, Topic) string{
		"a new disk":       func(r *rig, _ Topic) string { return r.nodes[1].config.DataDir },
		"a missing folder": func(r *rig, topic Topic) string { return r.folder(1, topic) },
	}
	for name, lost := range losses {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3)
			topic := r.create("orders", 1, 3)
			r.produce(1, topic, "a", "b")
			r.kill(1, 2, 3)
			must(t, os.RemoveAll(lost(r, topic)))

			r.start(1)
			if p := r.state(1, topic); p.InSync(1) || p.Leader == 1 {
				t.Fatalf("the partition is %+v, want broker 1 out of it", p)
			}
			r.start(2, 3)
			r.awaitISR(1, topic, 1, 2, 3)
			r.awaitOnDisk(1, topic, "a", "b")
			r.expect(1, topic, "a", "b")
		})
	}
}

func TestDamagedLeaderGivesWayAndHeals(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	want := []string{"first", "second", "third"}
	for _, value := range want {
		r.produce(1, topic, value)
	}
	r.stop(1)
	r.flipBit(1, topic, "second")
	r.start(1)
	r.eventually("the damaged replica leads", func() bool { return r.state(2, topic).Leader == 1 })
	r.expect(2, topic, want...)
	r.awaitOnDisk(1, topic, want...)
	r.awaitISR(2, topic, 1, 2, 3)
}

func TestReplicasDamagedInDifferentPlacesHealEachOther(t *testing.T) {
	r := newRig(t, 2)
	topic := r.create("orders", 1, 2)
	want := []string{"first", "second", "third", "fourth"}
	for _, value := range want {
		r.produce(1, topic, value)
	}
	r.kill(1, 2)
	r.flipBit(1, topic, "second")
	r.flipBit(2, topic, "third")
	r.start(1, 2)
	r.eventually("every record can be read", func() bool {
		for offset := range int64(len(want)) {
			if _, err := r.nodes[1].Read(r.ctx(), topic, query(0, offset), nil); err != nil {
				return false
			}
		}
		return true
	})
	r.expect(2, topic, want...)
}

func TestSoleDamagedCopyServesTheRest(t *testing.T) {
	r := newRig(t, 1)
	topic := r.create("orders", 1, 1)
	for _, value := range []string{"first", "second", "third"} {
		r.produce(1, topic, value)
	}
	r.stop(1)
	r.flipBit(1, topic, "second")
	r.start(1)
	_, err := r.nodes[1].Read(r.ctx(), topic, query(0, 1), nil)
	wantCode(t, err, apierr.CorruptRecord)
	if got := *apierr.From(err).Range; got != (apierr.Range{Start: 1, End: 2}) {
		t.Fatalf("the damage is %+v, want offset 1 alone", got)
	}
	r.produce(1, topic, "fourth")
	chunk, err := r.nodes[1].Read(r.ctx(), topic, query(0, 2), nil)
	must(t, err)
	if got := values(chunk.Batches); !slices.Equal(got, []string{"third", "fourth"}) {
		t.Fatalf("after the damage come %q", got)
	}
}

func TestLeaderFromOutsideTheInSyncSetTakesAnOperator(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	r.produce(1, topic, "kept")
	r.stop(3)
	r.produce(1, topic, "lost")
	r.stop(2, 1)
	r.start(3)
	wantCode(t, r.try(3, topic, "", "refused").Err, apierr.LeaderUnavailable)
	refusal := r.nodes[3].Elect(r.ctx(), topic, 0, 3, false)
	wantCode(t, refusal, apierr.Conflict)
	if !strings.Contains(refusal.Error(), "outside the in-sync set") { // having just restarted would be refused too
		t.Fatalf("refused for another reason: %v", refusal)
	}
	wantCode(t, r.nodes[3].Elect(r.ctx(), topic, 0, 1, true), apierr.Conflict)
	wantCode(t, r.nodes[3].Elect(r.ctx(), topic, 0, 9, true), apierr.BrokerNotFound)

	must(t, r.nodes[3].Elect(r.ctx(), topic, 0, 3, true))
	r.start(1, 2)
	r.produce(3, topic, "new")
	for id := range r.nodes {
		r.awaitOnDisk(id, topic, "kept", "new")
	}
}

func TestMemberThatMayHaveLostItsTailIsNotElectedOnRequest(t *testing.T) {
	r := newRig(t, 2)
	topic := r.create("orders", 1, 2)
	r.produce(1, topic, "a")
	r.stop(2, 1)
	r.start(2)
	wantCode(t, r.nodes[2].Elect(r.ctx(), topic, 0, 2, false), apierr.Conflict)
	r.start(1)
	r.awaitInSync()
	must(t, r.nodes[2].Elect(r.ctx(), topic, 0, 2, false))
}

func TestElectingAMemberThatMayHaveLostItsTailRecordsTheLoss(t *testing.T) {
	r := newRig(t, 2)
	topic := r.create("orders", 1, 2)
	r.stop(2, 1)
	r.start(2)
	must(t, r.nodes[2].Elect(r.ctx(), topic, 0, 2, true))
	if p := r.state(2, topic); !p.LostSince(p.Epoch-1) || p.InSync(1) {
		t.Fatalf("the partition is %+v, so broker 1 could refuse to follow", p)
	}
}

func TestElectedMemberStaysThePreferredLeader(t *testing.T) {
	r := newRig(t, 3)
	topic := r.create("orders", 1, 3)
	must(t, r.nodes[2].Elect(r.ctx(), topic, 0, 3, false))
	if p := r.state(1, topic); p.Leader != 3 || p.Replicas[0] != 3 || len(p.ISR) != 3 || p.Losses != nil {
		t.Fatalf("the partition is %+v", p)
	}
	r.produce(1, topic, "a")
}
