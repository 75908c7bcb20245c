package backup

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/restorecheck"
	"github.com/millrace-mq/millrace/store"
)

func twoBrokersWith(topics ...meta.SavedTopic) meta.Snapshot {
	return meta.Snapshot{Brokers: map[int]meta.Broker{1: {FolderID: "1"}, 2: {FolderID: "2"}}, Topics: topics}
}

// leftInEtcd returns a staged file from an etcd at revision 50, in which both brokers' counters are 5.
func leftInEtcd(topics ...meta.SavedTopic) File {
	return File{Snapshot: twoBrokersWith(topics...), Recovery: new(Recovery), Rebuild: &Rebuild{
		Version: restorecheck.Version{Revision: 50}, Counters: map[string]int64{"1": 5, "2": 5},
	}}
}

func reportOf(broker int, counter, revision int64, topics ...meta.SavedTopic) copyReport {
	return copyReport{
		Folder: store.Identity{FolderID: fmt.Sprint(broker)}, Mark: store.MetadataMark{Counter: counter},
		Copy: &restorecheck.Copy{Version: restorecheck.Version{Revision: revision}, Metadata: twoBrokersWith(topics...)},
	}
}

func TestARebuildTakesTheNewestCopy(t *testing.T) {
	fullDisk, noCopy, newFolder, laterRestore := reportOf(2, 9, 20), reportOf(2, 0, 0), reportOf(2, 0, 45), reportOf(2, 1, 3)
	fullDisk.Mark.CopyBehind, noCopy.Copy, newFolder.Folder.FolderID = true, nil, "other"
	laterRestore.Folder.RestoredAt, laterRestore.Copy.RestoredAt = 1000, 1000
	for name, c := range map[string]struct {
		first, second copyReport
		source        int
		unknown       []int
	}{
		"etcd has lost nothing":                  {reportOf(1, 5, 40), reportOf(2, 5, 50), 0, nil},
		"one was down for the latest changes":    {reportOf(1, 6, 60), reportOf(2, 7, 70), 2, nil},
		"etcd's revision was bumped":             {reportOf(1, 6, 30), reportOf(2, 5, 20), 1, nil},
		"one has accepted the snapshot":          {reportOf(1, 6, 60), reportOf(2, 5, 1_000_000), 1, nil},
		"the snapshot is from before a recovery": {reportOf(1, 6, 60), laterRestore, 2, nil},
		"one could not write its copy":           {reportOf(1, 5, 40), fullDisk, 0, []int{2}},
		"one ran a release that keeps no copy":   {reportOf(1, 6, 60), noCopy, 1, []int{2}},
		"one has a new folder":                   {reportOf(1, 6, 60), newFolder, 1, []int{2}},
		"one is lost":                            {reportOf(1, 6, 60), copyReport{}, 1, []int{2}},
	} {
		f, source := withNewestCopy(leftInEtcd(), map[int]copyReport{1: c.first, 2: c.second})
		if source != c.source || !slices.Equal(f.Rebuild.UnknownBrokers, c.unknown) {
			t.Errorf("%s: got the copy of broker %d, and the unknown brokers %v", name, source, f.Rebuild.UnknownBrokers)
		}
	}
}

func TestARebuildKeepsOnlyGroupOffsetsThatStillApply(t *testing.T) {
	topic := func(id string, groups map[string][]int64, placement ...meta.Placement) meta.SavedTopic {
		return meta.SavedTopic{Topic: meta.Topic{ID: id, Partitions: len(placement)}, Placement: placement, Groups: groups}
	}
	then, lostData := meta.Placement{Epoch: 2}, meta.Placement{Epoch: 4, Losses: []meta.Loss{{Epoch: 3, Offset: 4}}}
	staged := leftInEtcd(topic("grown", map[string][]int64{"g": {7, 8}}, then, then), topic("deleted", map[string][]int64{"g": {9}}, then))
	f, _ := withNewestCopy(staged, map[int]copyReport{1: reportOf(1, 6, 60, topic("grown", nil, then, lostData, then), topic("created again", nil, then))})
	want := []meta.SavedTopic{topic("grown", map[string][]int64{"g": {7, 4, 0}}, then, lostData, then), topic("created again", nil, then)}
	if diff := cmp.Diff(want, f.Topics) + cmp.Diff(map[string][]int32{"grown": {2, 2}}, f.Rebuild.GroupEpochs); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestARebuildKeepsRetentionOnlyIfItIsCertainAndDeletesNothing(t *testing.T) {
	now := time.UnixMilli(1_000_000)
	for name, c := range map[string]struct {
		log     replicaLog
		unknown []int
		kept    bool
	}{
		"every broker has a copy":        {kept: true},
		"a broker has none":              {unknown: []int{2}},
		"a log is newer than the copy":   {log: replicaLog{LastEpoch: 1}},
		"a topic is newer than the copy": {log: replicaLog{PartitionKey: meta.PartitionKey{TopicID: "other"}}},
		"records are too old":            {log: replicaLog{OldestAppend: 900_000}},
	} {
		f := leftInEtcd(meta.SavedTopic{
			Topic: meta.Topic{Partitions: 1, RetentionMS: 60_000, Compact: true}, Placement: []meta.Placement{{Replicas: []int{1}, ISR: []int{1}}},
		})
		f.ExportedAt, f.Rebuild.UnknownBrokers = now, c.unknown
		got := reconcile(f, map[int]logInventory{1: {Logs: []replicaLog{c.log}, SawOutdated: true}}, now, slog.New(slog.DiscardHandler))
		if kept := got.Topics[0].RetentionMS > 0; kept != c.kept {
			t.Errorf("%s: got %+v", name, got.Topics[0].Topic)
		}
	}
}
