package cluster

import (
	"os"
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

func TestProduceDoesNotWaitForABootstrappingReplica(t *testing.T) {
	skipIfShort(t)
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", 1, 2)
	tc.produceEach(topic, "a", "b", "c")
	tc.join(stalledRate, 3)
	tc.stop(2)
	tc.awaitDead(2)
	tc.drain(2)
	tc.awaitCopying(2, 3)
	ctx := tc.ctx()
	wantCode(t, tc.nodes[1].Produce(ctx, topic, []Share{partitionBatch(0, "", "d")})[0].Err, apierr.NotEnoughReplicas)
	must(t, ctx.Err())
}

func TestACopyWithRecordsThatItsLeaderLostIsSetAsideWhenDropped(t *testing.T) {
	tc := newTestCluster(t, 1)
	halted := make(chan struct{}, 1)
	tc.add(2)
	tc.watchLog(2, func(message string) {
		if message == "the leader lacks committed records; replication has stopped, and this copy is kept" && len(halted) == 0 {
			halted <- struct{}{}
		}
	})
	tc.start(2)
	topic, old := tc.create("orders", 1, 2), t.TempDir()
	tc.produceEach(topic, "a")
	tc.stop(2, 1)
	must(t, os.CopyFS(old, os.DirFS(tc.folder(1, topic))))
	tc.start(1, 2)
	tc.awaitInSync()
	tc.produceEach(topic, "b")
	tc.eventually("broker 2 knows that both are committed", func() bool {
		reports, err := tc.nodes[2].replicas.Report(tc.ctx(), []meta.PartitionKey{{TopicID: topic.ID}})
		return err == nil && reports.Replicas[0].Committed == 2
	})
	_, err := tc.nodes[1].AlterTopic(tc.ctx(), topic.Name, TopicSettings{MinInSync: new(1)})
	must(t, err)
	tc.stop(2, 1)
	must(t, os.RemoveAll(tc.folder(1, topic)))
	must(t, os.CopyFS(tc.folder(1, topic), os.DirFS(old)))
	tc.start(1, 2)
	tc.eventually("broker 2 stops following", func() bool { return len(halted) > 0 })

	tc.setReplicas(topic, 1)
	tc.awaitReplicas(topic, 1)
	tc.eventually("the order is carried out", func() bool { return len(tc.state(2, topic).Dropped) == 0 })
	var kept []string
	for _, folder := range tc.setAsideFolders(2) {
		_, err := store.Inspect(folder, func(_ string, _ int64, b store.Batch) error {
			kept = append(kept, values(b)...)
			return nil
		})
		must(t, err)
	}
	if !slices.Equal(kept, []string{"a", "b"}) {
		t.Fatalf("broker 2 has kept %q", kept)
	}
}

func TestManyDeletionsDoNotHoldUpANewTopic(t *testing.T) {
	skipIfShort(t)
	const partitions = 60
	tc := newTestCluster(t, 2)
	topic := tc.create("orders", partitions, 2)
	tc.stop(2)
	tc.awaitDead(2)
	tc.setReplicas(topic, 1)
	tc.eventually("every copy is dropped", func() bool { return len(tc.nodes[1].Moves()) == 0 })

	// Assign a new partition to broker 2 as soon as it has deleted its first replica.
	urgent, err := tc.nodes[1].Broker.config.topicDefaults().NewTopic("urgent", TopicSettings{Partitions: new(1), Replicas: new(1)})
	must(t, err)
	deleted, openedInTime := 0, make(chan bool, 1)
	tc.watchLog(2, func(message string) {
		if message != "removed a copy that has moved away" {
			return
		}
		switch deleted++; deleted {
		case 1:
			if _, err := tc.nodes[1].client.CreateTopic(t.Context(), urgent, []meta.Partition{{Replicas: []int{2}, ISR: []int{2}}}); err != nil {
				t.Error(err)
			}
		case partitions:
			_, err := os.Stat(tc.folder(2, Topic{Name: "urgent"}))
			openedInTime <- err == nil
		}
	})
	tc.start(2)
	tc.eventually("broker 2 has deleted its copies", func() bool { return len(openedInTime) > 0 })
	if !<-openedInTime {
		t.Fatal("the new partition had to wait for every deletion")
	}
}
