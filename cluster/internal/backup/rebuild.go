package backup

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/restorecheck"
	"github.com/millrace-mq/millrace/store"
)

// Rebuild marks a file that holds only what was left in etcd. Before such a file is restored, the
// brokers replace its contents with the newest copy of the metadata in their data folders, and keep
// only its group offsets. See withNewestCopy.
type Rebuild struct {
	// Version and Counters are those of the etcd that the file was read from, if any.
	restorecheck.Version
	Counters map[string]int64 `json:"counters"`

	// The fields below are set by withNewestCopy.

	// UnknownBrokers lists the brokers that may have seen later changes than those in the file.
	UnknownBrokers []int `json:"unknown_brokers"`
	// GroupEpochs has, by topic id, each partition's leader epoch at the time of the group offsets.
	GroupEpochs map[string][]int32 `json:"group_epochs"`
}

// copyReport is what a broker reports in the first round of a rebuild.
type copyReport struct {
	Folder store.Identity     `json:"folder"`
	Mark   store.MetadataMark `json:"mark"`
	// Copy is nil if the data folder has no readable copy.
	Copy *restorecheck.Copy `json:"copy"`
}

func readCopyReport(dir *store.Dir) (copyReport, error) {
	held, err := restorecheck.ReadCopy(dir)
	return copyReport{dir.Identity(), dir.MetadataMark(), held}, err
}

// isCurrent reports whether the copy has every change of settings that its broker has confirmed.
func (r copyReport) isCurrent() bool {
	return r.Copy != nil && !r.Mark.CopyBehind && r.Copy.RestoredAt == r.Folder.RestoredAt
}

// PlanRebuild returns the file to stage for a rebuild from what is left in etcd and from one broker's
// data folder. It also returns what the rebuild will restore unless another broker has a newer copy.
func PlanRebuild(left metastore.Remains, dir *store.Dir, now time.Time) (staged, expected File, err error) {
	own, copyErr := readCopyReport(dir)
	if left.ClusterID != "" && left.ClusterID != own.Folder.ClusterID {
		return staged, expected, fmt.Errorf("the data folder belongs to cluster %s, but etcd holds cluster %s; check --data, --etcd and --etcd-prefix", own.Folder.ClusterID, left.ClusterID)
	}
	switch {
	case left.StagedFile != nil:
		if staged, err = Decode(bytes.NewReader(left.StagedFile)); err != nil {
			return staged, expected, fmt.Errorf("the import in etcd: %w", err)
		}
	case len(left.Brokers) > 0:
		staged.Snapshot = left.Snapshot
		staged.Rebuild = &Rebuild{Version: restorecheck.Version{RestoredAt: left.RestoredAt, Revision: left.Revision}, Counters: left.Counters}
	case own.Copy != nil:
		staged.Snapshot = own.Copy.Metadata
		staged.Level = own.Copy.FeatureLevel
	default:
		return staged, expected, errors.Join(errors.New("neither etcd nor the data folder holds the cluster's metadata; "+
			"use another broker's folder, or import an export with millrace metadata import"), copyErr)
	}
	staged.ExportedAt, staged.Recovery, staged.Rebuild = now.UTC().Truncate(time.Millisecond), new(Recovery), cmp.Or(staged.Rebuild, new(Rebuild))
	expected, _ = withNewestCopy(staged, map[int]copyReport{own.Folder.BrokerID: own})
	return staged, expected, nil
}

// copyRank orders the copies of the metadata, and what was left in etcd.
type copyRank struct {
	restorecheck.Version
	// aheadOfEtcd means that the copy's broker has seen changes that etcd has lost.
	aheadOfEtcd bool
}

// newerThan compares revisions last. An etcd that was restored from a snapshot can reach any revision,
// and so can the copy of a broker that accepted it because it was down for all the lost changes.
func (a copyRank) newerThan(b copyRank) bool {
	return cmp.Or(cmp.Compare(a.RestoredAt, b.RestoredAt), trueFirst(b.aheadOfEtcd, a.aheadOfEtcd), cmp.Compare(a.Revision, b.Revision)) > 0
}

// withNewestCopy returns the staged file with the newest metadata among its own and the reported copies.
// It takes one copy as a whole, so a topic that was deleted does not come back from an older one. source
// is the broker whose copy that is, or 0. The arguments are not modified.
func withNewestCopy(staged File, reports map[int]copyReport) (f File, source int) {
	f, newest := staged, copyRank{Version: staged.Rebuild.Version}
	for _, id := range slices.Sorted(maps.Keys(reports)) {
		r := reports[id]
		if r.Copy == nil {
			continue
		}
		ahead := r.isCurrent() && (r.Mark.Outdated || r.Mark.Counter > staged.Rebuild.Counters[r.Folder.FolderID])
		if rank := (copyRank{r.Copy.Version, ahead}); rank.newerThan(newest) {
			f.Snapshot, newest, source = r.Copy.Metadata, rank, id
			f.Level = max(staged.Level, r.Copy.FeatureLevel)
		}
	}
	f.Rebuild = new(Rebuild)
	for _, id := range slices.Sorted(maps.Keys(f.Brokers)) {
		if r := reports[id]; !r.isCurrent() || r.Folder.FolderID != f.Brokers[id].FolderID {
			f.Rebuild.UnknownBrokers = append(f.Rebuild.UnknownBrokers, id)
		}
	}
	f.Topics, f.Rebuild.GroupEpochs = withGroupsOf(staged.Topics, f.Topics)
	return f, source
}

// withGroupsOf returns a copy of topics with the group offsets of older, and Rebuild.GroupEpochs for
// them. Topics are matched by id, so one that was deleted and created again gets no offsets.
func withGroupsOf(older, topics []meta.SavedTopic) (_ []meta.SavedTopic, epochs map[string][]int32) {
	olderByID := topicsByID(older)
	topics, epochs = slices.Clone(topics), map[string][]int32{}
	for i, t := range topics {
		old := olderByID[t.ID]
		if len(old.Groups) == 0 {
			continue
		}
		topics[i].Groups, topics[i].LastCommits = map[string][]int64{}, old.LastCommits
		for name := range old.Groups {
			topics[i].Groups[name] = make([]int64, t.Partitions)
		}
		for index, then := range old.Placement[:min(old.Partitions, t.Partitions)] {
			epochs[t.ID] = append(epochs[t.ID], then.Epoch)
			for name, offsets := range old.Groups {
				topics[i].Groups[name][index] = t.Placement[index].Partition().OffsetAfterLosses(offsets[index], then.Epoch)
			}
		}
	}
	return topics, epochs
}

func topicsByID(topics []meta.SavedTopic) map[string]meta.SavedTopic {
	byID := map[string]meta.SavedTopic{}
	for _, t := range topics {
		byID[t.ID] = t
	}
	return byID
}

// logRebuild says where the metadata is from, and what the rebuild cannot know.
func logRebuild(logger *slog.Logger, f File, source int) {
	if source == 0 {
		logger.Info("no broker has newer metadata than etcd")
	} else {
		logger.Warn("the metadata is rebuilt from the newest copy, which has no group offsets; groups go on from those that were left in etcd, or start anew",
			"copy_of_broker", source, "topics", len(f.Topics), "topics_with_group_offsets", len(f.Rebuild.GroupEpochs))
	}
	if unknown := f.Rebuild.UnknownBrokers; len(unknown) > 0 {
		logger.Warn("some brokers have no current copy of the metadata, so changes that only they saw are lost", "brokers", unknown)
	}
}
