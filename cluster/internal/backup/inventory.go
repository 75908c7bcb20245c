package backup

import (
	"fmt"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

// inventory is what one broker has in its data folder.
type inventory struct {
	Broker meta.Broker `json:"broker"`
	Copies []logCopy   `json:"copies"`
	// RestoredAt is that of the folder's identity.
	RestoredAt int64 `json:"restored_at"`
	// Level is the feature level that the folder's contents need, which is the folder's
	// format. It is above the export's level if the cluster's was raised after the export.
	Level meta.Level `json:"feature_level,omitzero"`
}

// logCopy is one broker's log of one partition.
type logCopy struct {
	meta.PartitionKey
	LastEpoch int32 `json:"last_epoch"`
	End       int64 `json:"end"`
	Committed int64 `json:"committed"`
	Damaged   bool  `json:"damaged,omitzero"`
	// LastEpochStart is the offset at which LastEpoch begins, and ExportedEnd
	// that at which the epochs known to the file end.
	LastEpochStart int64 `json:"last_epoch_start"`
	ExportedEnd    int64 `json:"exported_end"`
	// OldestAppend and NewestAppend are the last appends to the first and the
	// last segment that have any, in epoch milliseconds, or 0.
	OldestAppend int64 `json:"oldest_append"`
	NewestAppend int64 `json:"newest_append"`
	// LaterBytes is the size of all segments but the first.
	LaterBytes int64 `json:"later_bytes"`

	broker int
	// recent means that it was written to after the export, or made since.
	recent bool
}

// listCopies opens every log in the folder, with no retention.
func listCopies(dir *store.Dir, f File) (copies []logCopy, err error) {
	holdings, err := dir.Holdings()
	if err != nil {
		return nil, err
	}
	placements := map[string][]meta.Placement{}
	for _, t := range f.Topics {
		placements[t.ID] = t.Placement
	}
	for _, h := range holdings {
		if h.Missing || h.TopicID == "" {
			continue
		}
		var exportedEpoch int32
		if known := placements[h.TopicID]; h.Partition < len(known) {
			exportedEpoch = known[h.Partition].Epoch
		}
		c, err := examine(dir, h.PartitionID, exportedEpoch)
		if err != nil {
			return nil, fmt.Errorf("a restore must see every log, so mend %s-%d or move its folder away: %w", h.Topic, h.Partition, err)
		}
		copies = append(copies, c)
	}
	return copies, nil
}

func examine(dir *store.Dir, id store.PartitionID, exportedEpoch int32) (logCopy, error) {
	log, err := dir.Open(id, store.Policy{})
	if err != nil {
		return logCopy{}, err
	}
	state, segments := log.State(), log.Segments()
	c := logCopy{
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
	_, c.ExportedEnd, err = log.EpochEnd(exportedEpoch)
	return c, err
}
