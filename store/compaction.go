package store

import (
	"slices"
	"time"

	"github.com/millrace-mq/millrace/store/internal/checkpoint"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/segment"
	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// Compaction says how far a log has been compacted. It is durable, and replicas send it to each other.
// It is the zero value in a log that was never compacted, and again after a reset.
type Compaction struct {
	// Offset is the compacted offset. No key appears twice below it. A repair may lower it.
	Offset int64 `json:"offset,omitzero"`
	// RemovedBelow is the offset after the highest tombstone that this log, or a log that it was copied
	// from, has removed. It is 0 if there is none. The log has every tombstone from RemovedBelow on, and
	// no value that a tombstone below it has deleted. It is raised before the tombstone disappears, so a
	// caller that gets it after a read learns of every tombstone that the read has missed.
	RemovedBelow int64 `json:"removed_below,omitzero"`
	// ReplacedBelow is an offset above every record because of which the log lacks an older one. It may be
	// past End in a log that is still being copied. Such a log is useless without the records up to it.
	ReplacedBelow int64 `json:"replaced_below,omitzero"`
}

// erasedBelow returns an offset such that the log has no value that a tombstone below it has deleted.
func (c Compaction) erasedBelow() int64 { return max(c.Offset, c.RemovedBelow) }

// Compaction returns how far the log has been compacted. It never waits for I/O.
func (l *Log) Compaction() Compaction {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.compaction
}

// AllowTombstoneRemoval lets the log remove tombstones below offset, once their TombstoneRetention is
// over. offset must not be above the compacted offset of any replica. It replaces the previous value,
// even if it is lower, and is 0 after the log is opened or reset. The call never waits for I/O.
func (l *Log) AllowTombstoneRemoval(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rewrites.tombstoneBound = offset
}

// Compact asks the background job to close the active segment, and then to compact and compress all that
// the log holds now, as far as its Policy enables either. It returns at once. The request does not
// survive a restart.
func (l *Log) Compact() {
	l.mu.Lock()
	l.rewrites.requestedBelow, l.rewrites.retryAt = l.synced.offset, 0
	l.mu.Unlock()
	l.wakeBackgroundJob()
}

// CompactionDelay returns by how much the oldest committed record that is not yet compacted has exceeded
// Policy.CompactWithin, or 0 if compaction is on time. It never waits for I/O.
func (l *Log) CompactionDelay() time.Duration {
	now := l.now().UnixMilli()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.policy.Compact {
		return 0
	}
	return max(0, l.ageOfRecordsFrom(l.compaction.Offset, now)-l.policy.CompactWithin)
}

// ageOfRecordsFrom returns the time since the first append to the segment that holds offset, or 0 if no
// record from offset on is committed. The caller must hold mu.
func (l *Log) ageOfRecordsFrom(offset, now int64) time.Duration {
	if offset = max(offset, l.startOffset()); offset >= l.committed {
		return 0
	}
	for _, s := range l.segments[logSnapshot{segments: l.segments}.segmentIndexOf(offset):] {
		if sum := s.Summary(); sum.Epoch != NoEpoch {
			return time.Duration(now-sum.FirstAppend) * time.Millisecond
		}
	}
	return 0
}

// updateCompaction calls change with mu held, and stores the result in both slots of the checkpoint.
func (l *Log) updateCompaction(change func(*Compaction)) error {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	if err := l.prepareForFormat2(); err != nil {
		return err
	}
	l.mu.Lock()
	change(&l.compaction)
	l.mu.Unlock()
	err := l.saveCheckpoint(bothSlots)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rewrites.unsaved = err != nil
	return wrapIfFull(err)
}

// prepareForFormat2 raises the data folder's format. The caller must hold a lock that close waits for.
func (l *Log) prepareForFormat2() error {
	if l.snapshot().closed {
		return ErrClosed
	}
	return l.raiseFormatForOpenLog()
}

// checkpointedRewrites returns what the checkpoint stores for the background job. The caller must hold mu.
func (l *Log) checkpointedRewrites() checkpoint.Rewrites {
	c := l.compaction
	return checkpoint.Rewrites{
		Compacted: c.Offset, RemovedBelow: c.RemovedBelow, ReplacedBelow: c.ReplacedBelow,
		SavedBytes: l.rewrites.savedBytes, History: l.rewrites.history, Check: l.check,
	}
}

// initRewrites is the reverse of checkpointedRewrites, for a log that is being opened. Without a
// checkpoint it assumes that any record of a rewritten segment may have replaced or deleted another.
func (l *Log) initRewrites(files logLayout, entries []vfs.Entry) {
	saved := files.rewrites
	l.compaction = Compaction{Offset: min(saved.Compacted, l.synced.offset), RemovedBelow: saved.RemovedBelow, ReplacedBelow: saved.ReplacedBelow}
	l.check, l.rewrites = saved.Check, rewriteState{
		history: saved.History, savedBytes: saved.SavedBytes, passedBelow: l.compaction.Offset,
		hasLeftovers: slices.ContainsFunc(entries, segment.IsRewriteFile),
	}
	if files.hasCheckpoint || !l.policy.Compact {
		return
	}
	for _, s := range l.segments {
		if s.Summary().Flags&index.Rewritten != 0 {
			l.compaction = Compaction{RemovedBelow: s.Next(), ReplacedBelow: l.synced.offset}
		}
	}
}
