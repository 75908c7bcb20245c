package handlers

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
)

func TestRepliesNameTheTopicIDAndGenerationOfTheirRecords(t *testing.T) {
	t.Parallel()
	config := cluster.Config{DataDir: filepath.Join(t.TempDir(), "data")}
	g, stop := testServerWithOwnBroker(t, config)
	topic := g.topic(`"partitions":3`)
	id := as[openapi.Topic](g.get(topic)).ID
	g.put(topic, 1, "1")
	check := func(g testServer, group string) (generation int64) {
		generation = as[openapi.Partition](g.get(topic + "/partitions/1")).Generation
		one := as[openapi.PartitionRecords](g.get(topic + "/partitions/1/records"))
		all := as[openapi.TopicRecords](g.get(topic + "/records"))
		poll := as[openapi.PollReply](g.post(topic+"/groups/"+group+"/poll", ""))
		equal(t, []string{one.TopicID, all.TopicID, poll.TopicID}, []string{id, id, id})
		want := openapi.Generations{1: generation}
		equal(t, []openapi.Generations{{1: one.Generation}, all.Generations, poll.Generations}, []openapi.Generations{want, want, want})
		return generation
	}
	equal(t, check(g, "before"), 0)

	stop()
	metadata, err := cluster.ExportMetadata(t.Context(), cluster.EtcdConfig{}, config.DataDir)
	if err == nil {
		err = os.RemoveAll(filepath.Join(config.DataDir, "etcd"))
	}
	if err == nil {
		err = metadata.Import(t.Context(), cluster.EtcdConfig{}, config.DataDir, false)
	}
	if err != nil {
		t.Fatal(err)
	}
	restored, _ := testServerWithOwnBroker(t, config)
	if check(restored, "after") == 0 {
		t.Error("a restore did not raise the generation")
	}
}
