package store

import (
	"errors"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/segment"
)

// maintain does a log's periodic work. It expires idempotency keys, recovers from a failure,
// applies retention, and stores the indexes, the marks and the checkpoint. On an idle log it does no I/O.
func (l *Log) maintain() error {
	now := l.now().UnixMilli()
	l.expireKeys(now)

	var err error
	if l.adminMu.TryLock() { // A busy log is skipped, so that it does not delay the other logs.
		if !l.snapshot().closed {
			err = l.recoverExpireAndStore(now)
		}
		l.adminMu.Unlock()
	}
	return errors.Join(err, l.saveCheckpoint(ifChanged))
}

// recoverExpireAndStore recovers a failed log, applies retention, and stores the indexes and the marks.
// The caller must hold adminMu.
func (l *Log) recoverExpireAndStore(now int64) error {
	if err := l.recoverIfFailed(); err != nil {
		return err
	}
	// Expired segments are deleted first, because on a full disk that frees space for the later steps.
	if err := l.dropExpiredSegments(now); err != nil {
		return err
	}
	if s := l.activeSegmentIfExpired(now); s != nil {
		l.writeMu.Lock()
		err := l.rollIfActive(s)
		l.writeMu.Unlock()
		if err = errors.Join(err, l.dropExpiredSegments(now)); err != nil {
			return err
		}
	}
	return errors.Join(l.flushIndexesIfDue(), l.snapshotMarksIfDue())
}

// maxIndexDelay is the number of rounds for which a log that keeps using the journal puts off its indexes.
// Such a log is one of many, so an fsync for each costs much, and it leaves little to scan after a crash.
const maxIndexDelay = 4

// flushIndexesIfDue is flushIndexes for a round of maintenance. The caller must hold adminMu.
func (l *Log) flushIndexesIfDue() error {
	if l.usedJournal.Swap(false) && l.indexDelay < maxIndexDelay {
		l.indexDelay++
		return nil
	}
	l.indexDelay = 0
	return l.flushIndexes()
}

// recoverIfFailed recovers a failed log. It does not wait for writers if the log has not failed.
// The caller must hold adminMu.
func (l *Log) recoverIfFailed() error {
	if !l.State().Failed {
		return nil
	}
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	return l.recover()
}

// DropBefore durably removes the segments that end at or below both offset and the high watermark,
// as retention would. It never removes the active segment or a part of a segment, so Start may stay
// below offset. If there is nothing to remove, DropBefore does no I/O and waits for none.
// If the disk fails, the log may already show the new Start, and deletes the files as it recovers.
func (l *Log) DropBefore(offset int64) error {
	if n, err := l.countSegmentsBefore(offset); n == 0 {
		return err
	}
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	n, err := l.countSegmentsBefore(offset) // The log may have changed during the wait for adminMu.
	if n == 0 {
		return err
	}
	if err := l.recoverIfFailed(); err != nil {
		return err
	}
	return wrapIfFull(l.dropOldestSegments(n))
}

// countSegmentsBefore returns the number of segments that DropBefore(offset) may remove, or 0 and
// ErrClosed.
func (l *Log) countSegmentsBefore(offset int64) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return 0, ErrClosed
	}
	return max(0, logSnapshot{segments: l.segments}.segmentIndexOf(min(offset, l.committed))), nil
}

// pastRetention reports whether a batch with this append time is older than the retention. The caller
// must hold mu.
func (l *Log) pastRetention(appendTime, now int64) bool {
	return l.policy.Retention > 0 && now-appendTime >= l.policy.Retention.Milliseconds()
}

// activeSegmentIfExpired returns the active segment if its first batch is older than the retention,
// and otherwise nil. Retention never deletes the active segment, so the caller then starts a new
// one. This lets an idle log become empty, and keeps a slow log from holding records for more than
// twice the retention.
func (l *Log) activeSegmentIfExpired(now int64) *segment.Segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	if sum := l.activeSegment().Summary(); sum.Epoch != NoEpoch && l.pastRetention(sum.FirstAppend, now) {
		return l.activeSegment()
	}
	return nil
}

// countExpiredSegments returns how many of the oldest segments retention should delete. The caller
// must hold mu.
func (l *Log) countExpiredSegments(now int64) int {
	n, size := 0, l.sizeBytes()
	for i, s := range l.segments[:len(l.segments)-1] {
		size -= s.Size()
		tooLarge := l.policy.RetentionBytes > 0 && size >= l.policy.RetentionBytes
		switch {
		case s.Next() > l.committed:
			return n
		case tooLarge || l.pastRetention(l.lastAppend, now):
			n = i + 1
		case s.EndsInGap(): // Damage hides the age of this segment, so it is deleted only together with the next one.
		case l.pastRetention(s.Summary().LastAppend, now):
			n = i + 1
		default:
			return n
		}
	}
	return n
}

// dropExpiredSegments deletes the segments that are past retention, without blocking writes. The
// caller must hold adminMu.
func (l *Log) dropExpiredSegments(now int64) error {
	l.mu.Lock()
	n := l.countExpiredSegments(now)
	l.mu.Unlock()
	return l.dropOldestSegments(n)
}

// dropOldestSegments removes the n oldest segments from the log and deletes their files, while
// writes go on. The caller must hold adminMu.
func (l *Log) dropOldestSegments(n int) error {
	if n == 0 {
		return nil
	}
	// The marks that the dropped batches have set must be durable before those batches are gone.
	base, err := l.prepareBaseSnapshot(l.snapshot().segments[n].Base())
	if err != nil {
		return err
	}
	l.readMu.Lock()
	l.mu.Lock()
	dropped := l.segments[:n]
	l.setSegments(slices.Clone(l.segments[n:]))
	l.forgetSnapshotsOutsideLog()
	l.marks.base = base
	if l.startOffset() == l.synced.offset {
		l.synced.epoch = NoEpoch
		if l.queued.offset == l.synced.offset {
			l.queued = l.synced
		}
	}
	l.mu.Unlock()
	l.readMu.Unlock()
	return l.markFailedIfError(l.checkpointAndDeleteSegments(dropped))
}

// checkpointAndDeleteSegments stores the log's new start offset, and then durably deletes the
// dropped segments' files and the snapshots of their marks.
func (l *Log) checkpointAndDeleteSegments(dropped []*segment.Segment) error {
	if err := l.saveCheckpoint(bothSlots); err != nil {
		return err
	}
	for _, s := range dropped {
		if err := s.RemoveFiles(); err != nil {
			return err
		}
	}
	if err := l.removeStraySnapshots(); err != nil {
		return err
	}
	return l.disk.SyncDir(l.dir)
}

// flushIndexes writes the index entries that are only in memory to disk. The caller must hold adminMu.
func (l *Log) flushIndexes() error {
	l.mu.Lock()
	segments, pending := l.segments, l.indexPending
	l.indexPending = false
	l.mu.Unlock()
	if !pending {
		return nil
	}
	for _, s := range segments {
		if err := s.FlushIndex(); err != nil {
			l.mu.Lock()
			l.indexPending = true
			l.mu.Unlock()
			return err
		}
	}
	return nil
}

// close waits for the reads and the flush in progress, and fails all other calls with ErrClosed. If
// save is set, it first stores the tail, the indexes and the checkpoint, so that the next Open scans as
// little as possible.
func (l *Log) close(save bool) (err error) {
	defer l.stopRewrites()()
	l.unloadKeyIndex()
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.mu.Lock()
	l.closing = true
	l.mu.Unlock()
	if save {
		err = errors.Join(l.recover(), l.writeTail(), l.flushIndexes(), l.saveCheckpoint(ifChanged))
	}
	l.leaveTailForReplay()
	l.readMu.Lock()
	defer l.readMu.Unlock()
	l.checkpointMu.Lock()
	defer l.checkpointMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.discardUnsynced(ErrClosed)
	return err
}
