package backup

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

func committedLog(broker int, lastEpoch int32, end int64) replicaLog {
	return replicaLog{broker: broker, LastEpoch: lastEpoch, End: end, Committed: end, ExportedEnd: end}
}

func TestTheLogsDecideWhoIsInSync(t *testing.T) {
	type ids = []int
	notMoving := meta.Placement{Replicas: ids{1, 2, 3}, ISR: ids{1, 2}, Epoch: 4}
	moving := meta.Placement{Replicas: ids{1, 2}, ISR: ids{1}, Epoch: 4, Target: ids{2}, Adding: ids{2}, Dropped: ids{3}}
	for name, c := range map[string]struct {
		exported meta.Placement
		outdated bool
		logs     []replicaLog
		want     meta.Placement
	}{
		"nothing has changed": {notMoving, false, []replicaLog{committedLog(1, 4, 9), committedLog(2, 4, 9), committedLog(3, 4, 5)}, notMoving},
		"a member's folder is older": {notMoving, false, []replicaLog{committedLog(1, 4, 7), committedLog(2, 4, 9)},
			meta.Placement{Replicas: ids{1, 2, 3}, ISR: ids{2}, Epoch: 4}},
		"a cut-off leader's tail is passed over": {notMoving, false,
			[]replicaLog{committedLog(1, 2, 9), committedLog(2, 2, 9), {broker: 3, LastEpoch: 3, LastEpochStart: 8, End: 12, Committed: 8}}, notMoving},
		"another has led since": {notMoving, true, []replicaLog{committedLog(1, 4, 20), committedLog(2, 4, 9), committedLog(3, 7, 12)},
			meta.Placement{Replicas: ids{1, 2, 3}, ISR: ids{3}, Epoch: 7}},
		"retention has emptied a copy": {notMoving, false, []replicaLog{committedLog(1, 4, 5), committedLog(2, store.NoEpoch, 9)},
			meta.Placement{Replicas: ids{1, 2, 3}, ISR: ids{2}, Epoch: 4}},
		"a damaged copy is not in sync": {notMoving, false, []replicaLog{{broker: 1, LastEpoch: 4, End: 9, Damaged: true}, committedLog(2, 4, 9)},
			meta.Placement{Replicas: ids{1, 2, 3}, ISR: ids{2}, Epoch: 4}},
		"a replica has moved since": {notMoving, true, []replicaLog{committedLog(1, 5, 9), committedLog(3, 5, 9), committedLog(5, 5, 9)},
			meta.Placement{Replicas: ids{1, 5, 3}, ISR: ids{1, 3, 5}, Epoch: 5}},
		"only a copy that was behind is left": {notMoving, false, []replicaLog{committedLog(3, 4, 5)},
			meta.Placement{Replicas: ids{1, 2, 3}, ISR: ids{}, Epoch: 4}},
		"a move goes on": {moving, false, []replicaLog{committedLog(1, 4, 9), committedLog(2, 4, 3), committedLog(3, 3, 2)}, moving},
		"a copy that was to be dropped has come back": {moving, true, []replicaLog{committedLog(3, 8, 30)},
			meta.Placement{Replicas: ids{3}, ISR: ids{3}, Epoch: 8}},
	} {
		got, _ := withBestLogsInSync(c.exported, c.logs, c.outdated)
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

// The generated logs never diverge, so each is a prefix of the longest.
func TestAnOutdatedFileKeepsTheLongestLog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers := rapid.Permutation([]int{1, 2, 3, 4, 5})
		replicas := brokers.Draw(t, "replicas")[:rapid.IntRange(1, 4).Draw(t, "count")]
		p := meta.Placement{
			Replicas: replicas, ISR: replicas[:rapid.IntRange(0, len(replicas)).Draw(t, "in sync")],
			Adding: replicas[rapid.IntRange(1, len(replicas)).Draw(t, "original replicas"):], Dropped: []int{6},
			Epoch: rapid.Int32Range(0, 5).Draw(t, "epoch"),
		}
		var logs []replicaLog
		var longest int64
		for _, id := range brokers.Draw(t, "holders")[:rapid.IntRange(1, 5).Draw(t, "copies")] {
			end := rapid.Int64Range(1, 20).Draw(t, "end")
			logs, longest = append(logs, committedLog(id, int32(end/4), end)), max(longest, end)
		}
		logs[0].recent = true
		got, end := withBestLogsInSync(p, logs, true)
		if end != longest || len(got.ISR) == 0 || got.Epoch < max(p.Epoch, int32(longest/4)) || got.Dropped != nil ||
			len(slices.Compact(slices.Sorted(slices.Values(got.Replicas)))) != len(p.OriginalReplicas()) {
			t.Fatalf("got %+v ending at %d", got, end)
		}
		for _, id := range got.ISR {
			if !slices.Contains(got.Replicas, id) || !slices.ContainsFunc(logs, func(c replicaLog) bool { return c.broker == id && c.End == longest }) {
				t.Fatalf("broker %d is in sync in %+v", id, got)
			}
		}
	})
}

func TestRetentionIsTurnedOffIfItMightDeleteRecords(t *testing.T) {
	exported := time.UnixMilli(1_000_000)
	for name, c := range map[string]struct {
		copy   replicaLog
		keep   bool
		lifted bool
	}{
		"nothing is due":          {copy: replicaLog{OldestAppend: 999_000, NewestAppend: 999_000, LaterBytes: 99}},
		"records are too old":     {copy: replicaLog{OldestAppend: 900_000, NewestAppend: 999_000}, lifted: true},
		"the log is too large":    {copy: replicaLog{LaterBytes: 100}, lifted: true},
		"the log is newer":        {copy: replicaLog{OldestAppend: 1_000_001, NewestAppend: 1_000_001}, lifted: true},
		"the importer knows best": {copy: replicaLog{OldestAppend: 900_000, NewestAppend: 1_000_001}, keep: true},
	} {
		topic := meta.Topic{Partitions: 1, RetentionMS: 60_000, RetentionBytes: 100}
		f := File{ExportedAt: exported, KeepRetention: c.keep, Snapshot: meta.Snapshot{
			Brokers: map[int]meta.Broker{1: {}},
			Topics:  []meta.SavedTopic{{Topic: topic, Placement: []meta.Placement{{Replicas: []int{1}, ISR: []int{1}}}}},
		}}
		if c.lifted {
			topic.RetentionMS, topic.RetentionBytes = 0, 0
		}
		got := reconcile(f, map[int]logInventory{1: {Logs: []replicaLog{c.copy}}}, exported.Add(time.Second), slog.New(slog.DiscardHandler))
		if got.Topics[0].Topic != topic {
			t.Errorf("%s: got %+v", name, got.Topics[0].Topic)
		}
	}
}

func TestARecoveryTrustsNeitherItsMetadataNorLostBrokers(t *testing.T) {
	type ids = []int
	now := time.UnixMilli(1_000_000)
	for _, lastEpochs := range [][]int32{{4, 4, 4}, {4, 4, 6}} {
		topic := meta.SavedTopic{Topic: meta.Topic{ID: "t", Name: "orders", Partitions: 3, RetentionMS: 60_000}, Placement: []meta.Placement{
			{Replicas: ids{1, 2, 3}, ISR: ids{1, 2, 3}, Epoch: 4, Dropped: ids{4}},
			{Replicas: ids{1, 2, 3}, ISR: ids{2, 3}, Epoch: 4},
			{Replicas: ids{1, 2, 3}, ISR: ids{2, 3}, Epoch: 4},
		}}
		f := File{ExportedAt: now, Recovery: &Recovery{Lost: ids{2, 3}}, Snapshot: meta.Snapshot{
			Brokers: map[int]meta.Broker{1: {}, 2: {}, 3: {}}, Topics: []meta.SavedTopic{topic},
		}}
		if diff := cmp.Diff([]string{"partition 1 of orders", "partition 2 of orders"}, f.LogsInSyncOnlyOnLostBrokers()); diff != "" {
			t.Error(diff)
		}
		var held logInventory
		for index, epoch := range lastEpochs {
			log := committedLog(1, epoch, 9)
			log.PartitionKey, log.NewestAppend = meta.PartitionKey{TopicID: "t", Index: index}, now.UnixMilli()-1
			held.Logs = append(held.Logs, log)
		}
		got := reconcile(f, map[int]logInventory{1: held}, now, slog.New(slog.DiscardHandler)).Topics[0]
		want := []meta.Placement{
			{Replicas: ids{1, 2, 3}, ISR: ids{1}, Epoch: 4 + EpochGap},
			{Replicas: ids{1, 2, 3}, ISR: ids{}, Epoch: 4 + EpochGap},
			{Replicas: ids{1, 2, 3}, ISR: ids{}, Epoch: lastEpochs[2] + EpochGap},
		}
		if lastEpochs[2] > 4 { // The copy has followed a later leader, so the in-sync set in the file is stale.
			want[2].ISR = ids{1}
		}
		if diff := cmp.Diff(want, got.Placement); diff != "" || got.RetentionMS != 0 {
			t.Errorf("with last epochs %v, retention is %d ms, and placement (-want +got):\n%s", lastEpochs, got.RetentionMS, diff)
		}
	}
}
