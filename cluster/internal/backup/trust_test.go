package backup

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

const exportedAt = 1_000_000

// reconciledTopic reconciles the inventories with an export of one partition, whose in-sync set
// is brokers 1 and 2 of 3 in epoch 4, and returns the resulting topic.
func reconciledTopic(inventories map[int]logInventory) meta.SavedTopic {
	f := File{ExportedAt: time.UnixMilli(exportedAt), Snapshot: meta.Snapshot{
		Brokers: map[int]meta.Broker{1: {}, 2: {}, 3: {}},
		Topics: []meta.SavedTopic{{
			Topic:     meta.Topic{Partitions: 1, RetentionMS: 60_000},
			Placement: []meta.Placement{{Replicas: []int{1, 2, 3}, ISR: []int{1, 2}, Epoch: 4}},
		}},
	}}
	return reconcile(f, inventories, f.ExportedAt, slog.New(slog.DiscardHandler)).Topics[0]
}

func inventoryOf(logs ...replicaLog) logInventory { return logInventory{Logs: logs} }

func TestOnlyACopyWithAllCommittedRecordsIsInSync(t *testing.T) {
	behind := replicaLog{LastEpoch: 4, End: 5, Committed: 5}
	later := replicaLog{LastEpoch: 4, End: 12, Committed: 12, NewestAppend: exportedAt + 1}
	addedPartition := replicaLog{PartitionKey: meta.PartitionKey{Index: 1}}
	for name, c := range map[string]struct {
		inventories map[int]logInventory
		want        []int
	}{
		"it was behind, and only another partition went on": {map[int]logInventory{3: inventoryOf(behind, addedPartition)}, nil},
		"it was behind, and has caught up since":            {map[int]logInventory{3: inventoryOf(later)}, []int{3}},
		"a member has had a new folder since": {map[int]logInventory{
			1: {Broker: meta.Broker{FolderID: "new"}, Logs: []replicaLog{{LastEpoch: store.NoEpoch}}},
		}, nil},
		"a leader was cut off after the export": {map[int]logInventory{
			1: inventoryOf(replicaLog{LastEpoch: 5, LastEpochStart: 10, End: 11, Committed: 10}), 2: inventoryOf(later), 3: inventoryOf(later),
		}, []int{2, 3}},
		"a loss was accepted after the export": {map[int]logInventory{
			1: inventoryOf(later), 3: inventoryOf(replicaLog{LastEpoch: 5, LastEpochStart: 5, End: 7, Committed: 7}),
		}, []int{3}},
		"a member's older folder has a tail that was cut since": {map[int]logInventory{
			1: inventoryOf(replicaLog{LastEpoch: 2, End: 12, Committed: 8}), 3: inventoryOf(replicaLog{LastEpoch: 3, LastEpochStart: 9, End: 11, Committed: 11}),
		}, []int{3}},
		"an emptied copy is as long as two that differ": {map[int]logInventory{
			1: inventoryOf(replicaLog{LastEpoch: store.NoEpoch, LastEpochStart: 9, End: 9, Committed: 9}),
			2: inventoryOf(replicaLog{LastEpoch: 3, End: 9, Committed: 7}),
			3: inventoryOf(replicaLog{LastEpoch: 4, LastEpochStart: 7, End: 9, Committed: 9}),
		}, []int{3}},
	} {
		if got := reconciledTopic(c.inventories).Placement[0].ISR; !slices.Equal(got, c.want) {
			t.Errorf("%s: %v are in sync, want %v", name, got, c.want)
		}
	}
}

func TestATopicCreatedSinceShowsThatTheFileIsOutdated(t *testing.T) {
	created := replicaLog{PartitionKey: meta.PartitionKey{TopicID: "later"}, NewestAppend: exportedAt + 1}
	if got := reconciledTopic(map[int]logInventory{1: inventoryOf(replicaLog{}, created)}); got.RetentionMS != 0 {
		t.Errorf("a retention of %d ms is kept", got.RetentionMS)
	}
}
