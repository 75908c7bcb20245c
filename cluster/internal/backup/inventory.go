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
}

// logCopy is one broker's log of one partition.
type logCopy struct {
	meta.PartitionKey
	LastEpoch int32 `json:"last_epoch"`
	End       int64 `json:"end"`
	Committed int64 `json:"committed"`
	Damaged   bool  `json:"damaged,omitzero"`
	// OldestAppend and NewestAppend are the last appends to the first and the
	// last segment that have any, in epoch milliseconds, or 0.
	OldestAppend int64 `json:"oldest_append"`
	NewestAppend int64 `json:"newest_append"`
	// LaterBytes is the size of all segments but the first.
	LaterBytes int64 `json:"later_bytes"`

	broker int
}

// listCopies opens every log in the folder, with no retention.
func listCopies(dir *store.Dir) (copies []logCopy, err error) {
	holdings, err := dir.Holdings()
	if err != nil {
		return nil, err
	}
	for _, h := range holdings {
		if h.Missing || h.TopicID == "" {
			continue
		}
		log, err := dir.Open(h.PartitionID, store.Policy{})
		if err != nil {
			return nil, fmt.Errorf("a restore must see every log, so mend this one or move its folder away: %w", err)
		}
		state, segments := log.State(), log.Segments()
		c := logCopy{
			PartitionKey: meta.PartitionKey{TopicID: h.TopicID, Index: h.Partition},
			LastEpoch:    state.LastEpoch, End: state.End, Committed: state.Committed, Damaged: state.Damaged,
			LaterBytes: state.SizeBytes - segments[0].SizeBytes,
		}
		for _, s := range segments {
			if c.OldestAppend == 0 {
				c.OldestAppend = s.LastAppend
			}
			c.NewestAppend = max(c.NewestAppend, s.LastAppend)
		}
		copies = append(copies, c)
	}
	return copies, nil
}
