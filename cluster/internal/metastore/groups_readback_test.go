package metastore

import (
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

func TestACommitReturnsWhatEtcdHoldsWhoeverElseWrites(t *testing.T) {
	ctx, c := newClient(t)
	topic := create(ctx, c, "orders", 1)
	key := meta.GroupKey{TopicID: topic.ID, Name: "g"}
	g := must(c.CreateGroup(ctx, topic, "g", meta.GroupStart{}))
	lease := must(c.GrantLease(ctx, time.Hour))
	random := rand.New(rand.NewPCG(1, 2))
	putClaim := func(change *GroupChange, partition int) {
		claim := g.Claims[partition]
		claim.Offset++
		change.PutClaim(partition, claim)
	}
	otherWrites := []func(*GroupChange){
		func(change *GroupChange) { putClaim(change, random.IntN(6)) },
		func(change *GroupChange) {
			change.PutStart(meta.GroupStart{Starts: []meta.StartOffset{{Offset: g.Revision}}})
		},
		func(change *GroupChange) {
			change.PutLiveMember("a", meta.LiveMember{Lease: lease, Revision: g.Live["a"].Revision})
		},
		func(change *GroupChange) { change.DeleteLiveMember("a", g.Live["a"]) },
		func(change *GroupChange) { // This one can leave the number of keys as it is.
			change.DeleteMember("a", g.Members["a"])
			change.PutMember(strconv.FormatInt(g.Revision, 10), meta.Member{})
		},
	}

	var series commitSeries
	keysOnly := 0
	for step := range 150 {
		if step%6 == 5 {
			change := c.NewGroupChange(key, g.Start.Revision)
			otherWrites[step/6%len(otherWrites)](change)
			g = must(change.Commit(ctx))
		}
		change := c.NewGroupChange(key, g.Start.Revision)
		putClaim(change, random.IntN(2))
		change.PutMember("a", meta.Member{Turn: step, Revision: g.Members["a"].Revision})
		got := must(series.commit(ctx, change))
		if len(series.keys) > 0 && series.keys[0].Value == nil {
			keysOnly++
		}
		if g = must(c.Group(ctx, key)); !reflect.DeepEqual(got, g) {
			t.Fatalf("step %d: the commit returned %+v, and etcd holds %+v", step, got, g)
		}
	}
	if keysOnly == 0 {
		t.Error("every commit read the group's values")
	}
}
