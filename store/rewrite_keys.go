package store

import (
	"errors"
	"math"

	"github.com/millrace-mq/millrace/store/internal/keyindex"
)

// mergeKeyRuns merges runs of the key index until few enough are left for quick lookups. Compaction takes
// whole runs, so no merge crosses the point at which it will begin, or at which it will end.
func (j *rewriteJob) mergeKeyRuns() error {
	for {
		runs, err := j.keyRuns()
		if err != nil {
			return err
		}
		passed, rest := splitRuns(runs, j.passedBelow())
		closed, active := splitRuns(rest, j.end)
		picked := keyindex.PickMerge(passed, 2, math.MaxInt64)
		if picked == nil {
			picked = keyindex.PickMerge(closed, 4, maxPassKeys)
		}
		if picked == nil {
			picked = keyindex.PickMerge(active, 4, maxPassKeys)
		}
		if picked == nil {
			return nil
		}
		j.mu.Lock()
		start, noTombstonesBelow := j.startOffset(), j.rewrites.noTombstonesBelow
		j.mu.Unlock()
		merged, err := j.keyFolder.Merge(picked, start, noTombstonesBelow, j.pace)
		if errors.Is(err, ErrFull) { // Compaction works without the merge, and may make room for it.
			return nil
		} else if err == nil {
			err = j.installMergedRun(picked, merged)
		}
		if err != nil {
			return err
		}
	}
}

func (j *rewriteJob) installMergedRun(old []*keyindex.Run, merged *keyindex.Run) error {
	j.keyIndexMu.Lock()
	defer j.keyIndexMu.Unlock()
	if !j.keyIndexHas(old...) { // A lookup has found one of them damaged.
		return errors.Join(errStartOver, merged.Remove())
	}
	return j.keyIndex.Replace(old, merged)
}
