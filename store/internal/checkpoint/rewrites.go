package checkpoint

import "slices"

// Rewrites is the progress of a log's compaction and of the check of its checksums. The order of the
// fields here and in the types below is part of the file format. store.Compaction explains the offsets.
type Rewrites struct {
	Compacted, RemovedBelow, ReplacedBelow int64
	SavedBytes                             int64
	History                                History
	Check                                  Check
}

// Check is the progress of the periodic check of checksums.
type Check struct {
	Started   int64 // Started is when the latest check began, in epoch milliseconds, or 0.
	Next, End int64 // The offsets [Next, End) remain to be checked.
}

// History tells when the compacted offset passed a few recent values, oldest first. Unused steps are zero.
type History [8]Step

// Step says that the offsets below Offset had been compacted by Time, in epoch milliseconds.
type Step struct{ Offset, Time int64 }

// CompactedBy returns an offset below which everything had been compacted by the given time.
func (h *History) CompactedBy(time int64) (offset int64) {
	for _, s := range h {
		if s.Time <= time {
			offset = max(offset, s.Offset)
		}
	}
	return offset
}

// Add records a new step. The history is kept for questions about the time that lies horizon before the
// present. To fit, it merges steps, which makes an offset seem compacted up to a third of horizon later.
func (h *History) Add(s Step, horizon int64) {
	steps := slices.DeleteFunc(slices.Clone(h[:]), func(old Step) bool { return old.Offset == 0 })
	for len(steps) > 1 && steps[1].Time <= s.Time-horizon {
		steps = steps[1:]
	}
	if n := len(steps); n == len(h) || n > 1 && s.Time-steps[n-2].Time < horizon/3 {
		steps = steps[:n-1]
	}
	*h = History{}
	copy(h[:], append(steps, s))
}
