package replica

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
	"github.com/millrace-mq/millrace/store/memfs"
)

func TestAHungWriteDoesNotHoldTheOtherPartitionsOfItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &scenario{tester: t, now: time.Now(), live: map[int]meta.Live{1: {Registration: 1}}, topic: meta.Topic{Replicas: 1}}
		s.state = meta.Partition{Replicas: []int{1}, ISR: []int{1}}.WithLeader(1, 1)
		files, node := memfs.New(), &localNode{self: 1, replicas: newRegistry()}
		dir, err := store.OpenDir("/data", store.Options{FS: files})
		s.must(err)
		defer func() { s.must(dir.Close()) }()
		var batches []peer.PartitionBatch
		// The first batch is too large for the journal, which the others share.
		for i, value := range []string{strings.Repeat("x", 1<<20), "a", "b", "c"} {
			id := scenarioLogID
			id.Partition = i
			log, err := dir.Open(id, store.Policy{})
			s.must(err)
			r := newReplica(1, id, log, true, scenarioHost{s, 1}, slog.New(slog.DiscardHandler))
			r.assignRole(s.state, s.topic, true)
			defer r.retire()
			node.replicas.add(r)
			batches = append(batches, peer.PartitionBatch{Key: r.partitionKey(), Batch: batch("", value), ExpectedOffset: store.AnyOffset})
		}
		resume, answered := make(chan struct{}), make(chan []peer.AppendResult)
		files.SetHook(func(op memfs.Op) error {
			if op.Name == "sync" && strings.HasSuffix(op.Path, "orders-0/00000000000000000000.log") {
				<-resume
			}
			return nil
		})
		go func() {
			results, _ := node.Append(t.Context(), batches) // Errors are in the results.
			answered <- results
		}()
		<-time.After(2 * slowSyncDelay)
		for _, b := range batches[1:] {
			if committed := node.replicas.get(b.Key).log.State().Committed; committed != 1 {
				t.Errorf("partition %d has committed %d records, want 1", b.Key.Index, committed)
			}
		}
		close(resume)
		for i, result := range <-answered {
			if result.Err != nil || result.FirstOffset != 0 {
				t.Errorf("partition %d: got %+v", i, result)
			}
		}
		if syncs := dir.JournalStats().Syncs; syncs != 1 {
			t.Errorf("the journal was synced %d times, want once", syncs)
		}
	})
}
