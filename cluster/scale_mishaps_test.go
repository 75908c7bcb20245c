package cluster

import (
	"os"
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

func TestWritesAreNotHeldForACopyThatIsFilling(t *testing.T) {
	r := newRig(t, 2)
	topic := r.create("orders", 1, 2)
	r.fill(topic, "a", "b", "c")
	r.join(crawl, 3)
	r.stop(2)
	r.awaitDead(2)
	r.drain(2)
	r.awaitCopying(2, 3)
	ctx := r.ctx()
	wantCode(t, r.nodes[1].Produce(ctx, topic, []Share{share(0, "", "d")})[0].Err, apierr.NotEnoughReplicas)
	must(t, ctx.Err())
}

func TestACopyWithRecordsThatItsLeaderLostIsSetAsideWhenDropped(t *testing.T) {
	r := newRig(t, 1)
	halted := make(chan struct{}, 1)
	r.add(2)
	r.watchLog(2, func(message string) {
		if message == "the leader lacks committed records; replication has stopped, and this copy is kept" && len(halted) == 0 {
			halted <- struct{}{}
		}
	})
	r.start(2)
	topic, old := r.create("orders", 1, 2), t.TempDir()
	r.fill(topic, "a")
	r.stop(2, 1)
	must(t, os.CopyFS(old, os.DirFS(r.folder(1, topic))))
	r.start(1, 2)
	r.awaitInSync()
	r.fill(topic, "b")
	r.eventually("broker 2 knows that both are committed", func() bool {
		reports, err := r.nodes[2].replicas.Report(r.ctx(), []meta.PartitionKey{{TopicID: topic.ID}})
		return err == nil && reports.Replicas[0].Committed == 2
	})
	_, err := r.nodes[1].AlterTopic(r.ctx(), topic.Name, TopicSettings{MinInSync: new(1)})
	must(t, err)
	r.stop(2, 1)
	must(t, os.RemoveAll(r.folder(1, topic)))
	must(t, os.CopyFS(r.folder(1, topic), os.DirFS(old)))
	r.start(1, 2)
	r.eventually("broker 2 stops following", func() bool { return len(halted) > 0 })

	r.setReplicas(topic, 1)
	r.awaitRest(topic, 1)
	r.eventually("the order is carried out", func() bool { return len(r.state(2, topic).Dropped) == 0 })
	var kept []string
	for _, folder := range r.aside(2) {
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
	const partitions = 60
	r := newRig(t, 2)
	topic := r.create("orders", partitions, 2)
	r.stop(2)
	r.awaitDead(2)
	r.setReplicas(topic, 1)
	r.eventually("every copy is dropped", func() bool { return len(r.nodes[1].Moves()) == 0 })

	// Broker 2 is given a partition as it begins to delete.
	urgent, err := r.nodes[1].Broker.config.topicDefaults().NewTopic("urgent", TopicSettings{Partitions: new(1), Replicas: new(1)})
	must(t, err)
	deleted, openedInTime := 0, make(chan bool, 1)
	r.watchLog(2, func(message string) {
		if message != "removed a copy that has moved away" {
			return
		}
		switch deleted++; deleted {
		case 1:
			if _, err := r.nodes[1].client.CreateTopic(t.Context(), urgent, []meta.Partition{{Replicas: []int{2}, ISR: []int{2}}}); err != nil {
				t.Error(err)
			}
		case partitions:
			_, err := os.Stat(r.folder(2, Topic{Name: "urgent"}))
			openedInTime <- err == nil
		}
	})
	r.start(2)
	r.eventually("broker 2 has deleted its copies", func() bool { return len(openedInTime) > 0 })
	if !<-openedInTime {
		t.Fatal("the new partition had to wait for every deletion")
	}
}
