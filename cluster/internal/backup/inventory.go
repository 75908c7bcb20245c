package backup

import (
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

// logInventory lists the logs in one broker's data folder.
type logInventory struct {
	Broker meta.Broker  `json:"broker"`
	Logs   []replicaLog `json:"copies"`
	// RestoredAt is the time of the last restore that the data folder took part in, in epoch
	// milliseconds.
	RestoredAt int64 `json:"restored_at"`
	// Level is the feature level that the folder's contents need, which is the folder's
	// format. It is above the export's level if the cluster's was raised after the export.
	Level meta.Level `json:"feature_level,omitzero"`
	// SawOutdated is true if the broker has found that etcd was restored from an older snapshot.
	// An export from that etcd is older than the logs, however recently it was made.
	SawOutdated bool `json:"saw_outdated,omitzero"`
}

// replicaLog describes one broker's log of one partition.
type replicaLog struct {
	meta.PartitionKey
	LastEpoch int32 `json:"last_epoch"`
	End       int64 `json:"end"`
	Committed int64 `json:"committed"`
	Damaged   bool  `json:"damaged,omitzero"`
	// LastEpochStart is the offset at which LastEpoch begins. ExportedEnd is the offset after
	// the last record whose leader epoch is not newer than the file's group offsets.
	LastEpochStart int64 `json:"last_epoch_start"`
	ExportedEnd    int64 `json:"exported_end"`
	// OldestAppend and NewestAppend are the times of the last append to the oldest and to the
	// newest segment that is not empty, in epoch milliseconds. They are 0 for an empty log.
	OldestAppend int64 `json:"oldest_append"`
	NewestAppend int64 `json:"newest_append"`
	// LaterBytes is the size of all segments but the first.
	LaterBytes int64 `json:"later_bytes"`
	// LaterEpochs has the start of each of the log's epochs that is newer than the exported one,
	// oldest first. It is filled in only if the topic has queues.
	LaterEpochs []epochStart `json:"later_epochs,omitempty"`

	broker int
	// recent means that the log was written to after the export, or that its partition was
	// added after it.
	recent bool
}

// epochStart is the offset of a log's first record in a leader epoch.
type epochStart struct {
	Epoch  int32 `json:"leader_epoch"`
	Offset int64 `json:"offset"`
}

// openAndDescribeLogs opens every log in the data folder, with retention turned off, and describes it.
func openAndDescribeLogs(dir *store.Dir, f File) (logs []replicaLog, err error) {
	holdings, err := dir.Holdings()
	if err != nil {
		return nil, err
	}
	topics := topicsByID(f.Topics)
	for _, h := range holdings {
		if h.Missing || h.TopicID == "" {
			continue
		}
		var exportedEpoch int32
		if known := topics[h.TopicID].Placement; h.Partition < len(known) {
			exportedEpoch = known[h.Partition].Epoch
		}
		groupsEpoch := exportedEpoch
		if f.Rebuild != nil && h.Partition < len(f.Rebuild.GroupEpochs[h.TopicID]) {
			groupsEpoch = f.Rebuild.GroupEpochs[h.TopicID][h.Partition]
		}
		c, err := describeLog(dir, h.PartitionID, exportedEpoch, groupsEpoch, topics[h.TopicID])
		if err != nil {
			return nil, fmt.Errorf("a restore must see every log, so repair %s-%d or move its folder away: %w", h.Topic, h.Partition, err)
		}
		logs = append(logs, c)
	}
	return logs, nil
}

func describeLog(dir *store.Dir, id store.PartitionID, exportedEpoch, groupsEpoch int32, t meta.SavedTopic) (replicaLog, error) {
	// A log that has lost its checkpoint must know that it is compacted as it opens.
	log, err := dir.Open(id, store.Policy{Compact: t.Compact})
	if err != nil {
		return replicaLog{}, err
	}
	state, segments := log.State(), log.Segments()
	c := replicaLog{
		PartitionKey: meta.PartitionKey{TopicID: id.TopicID, Index: id.Partition},
		LastEpoch:    state.LastEpoch, End: state.End, Committed: state.Committed, Damaged: state.Damaged,
		LaterBytes: state.SizeBytes - segments[0].SizeBytes,
	}
	for _, s := range segments {
		if c.OldestAppend == 0 {
			c.OldestAppend = s.LastAppend
		}
		c.NewestAppend = max(c.NewestAppend, s.LastAppend)
	}
	if _, c.LastEpochStart, err = log.EpochEnd(state.LastEpoch - 1); err != nil {
		return c, err
	}
	for epoch := state.LastEpoch; len(t.Queues) > 0 && epoch > exportedEpoch; {
		start := epochStart{Epoch: epoch}
		if epoch, start.Offset, err = log.EpochEnd(epoch - 1); err != nil {
			return c, err
		}
		c.LaterEpochs = append(c.LaterEpochs, start)
	}
	slices.Reverse(c.LaterEpochs)
	_, c.ExportedEnd, err = log.EpochEnd(groupsEpoch)
	return c, err
}
