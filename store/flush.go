package store

import (
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// flushGroup is a set of batches that are written and fsynced together (group commit). Writers join it
// while the previous group is being flushed. The first writer to join then flushes it for all of them.
type flushGroup struct {
	batches []frame.Frame // batches points into the writers' buffers. Nothing is copied.
	next    int64         // next is the offset after the last batch.
	done    sync.WaitGroup

	// synced and err hold the result, and may be read once done.Wait has returned. Offsets below synced
	// are stored, and the later ones failed with err.
	synced int64
	err    error
}

// batchesOrNone returns the batches of g, which may be nil.
func (g *flushGroup) batchesOrNone() []frame.Frame {
	if g == nil {
		return nil
	}
	return g.batches
}

// pendingWrite tells a writer which flush group to wait for. The zero value means that the writer's
// batches are already fsynced.
type pendingWrite struct {
	group *flushGroup
	// mustFlush is true for the writer that created the group, which has to flush it.
	mustFlush bool
}

// enqueue adds batches that already have their offsets to the next flush group. The caller must hold
// mu.
func (l *Log) enqueue(batches ...frame.Frame) pendingWrite {
	mustFlush := l.waiting == nil
	if mustFlush {
		l.waiting = new(flushGroup)
		l.waiting.done.Add(1)
	}
	for _, f := range batches {
		l.queued, l.lastAppend = logEnd{f.NextOffset(), f.Epoch()}, max(l.lastAppend, f.AppendTime())
		l.addKey(f)
		if f.HasSources() {
			l.marks.add(f)
		}
	}
	l.waiting.batches, l.waiting.next = append(l.waiting.batches, batches...), l.queued.offset
	return pendingWrite{group: l.waiting, mustFlush: mustFlush}
}

// pendingWriteFor returns the flush that the writer of a duplicate batch must wait for. The first
// copy of the batch was enqueued earlier, and ends at nextOffset. The caller must hold mu.
func (l *Log) pendingWriteFor(nextOffset int64) pendingWrite {
	switch {
	case nextOffset <= l.synced.offset:
		return pendingWrite{}
	case l.flushing != nil && nextOffset <= l.flushing.next:
		return pendingWrite{group: l.flushing}
	}
	return pendingWrite{group: l.waiting}
}

// flushOrAwaitSync blocks until the writer's batches, which end at nextOffset, are fsynced or have
// failed. The first writer of a flush group does the flush itself.
func (l *Log) flushOrAwaitSync(pending pendingWrite, nextOffset int64) error {
	if pending.group == nil {
		return nil
	}
	if pending.mustFlush {
		l.flush(pending.group)
	}
	pending.group.done.Wait()
	if nextOffset <= pending.group.synced {
		return nil
	}
	return pending.group.err
}

// flush waits for the previous flush to end, writes and fsyncs g, and then wakes g's writers.
func (l *Log) flush(g *flushGroup) {
	defer g.done.Done()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()

	l.mu.Lock()
	if l.waiting != g { // discardUnsynced has dropped the group and has already set g.err.
		l.mu.Unlock()
		return
	}
	l.waiting, l.flushing = nil, g
	segmentBytes := l.policy.SegmentBytes
	l.mu.Unlock()

	if err := l.writeFlushGroup(g, segmentBytes); err != nil {
		g.err = fmt.Errorf("%w: %w", ErrUncertain, wrapIfFull(err))
		l.markFailed(err)
	}
}

// writeFlushGroup appends and fsyncs the group's batches, and starts a new segment whenever the
// active one is full. The caller must hold writeMu.
func (l *Log) writeFlushGroup(g *flushGroup, segmentBytes int64) error {
	if err := l.syncCheckpointAndFolderOnce(); err != nil {
		return err
	}
	for batches := g.batches; len(batches) > 0; {
		active := l.snapshot().active()
		n := countBatchesThatFit(active, batches, segmentBytes)
		if n == 0 {
			if err := l.rollSegment(); err != nil {
				return err
			}
			continue
		}
		started := time.Now()
		if err := active.Append(batches[:n]); err != nil {
			return err
		}
		if l.onSync != nil {
			l.onSync(time.Since(started))
		}
		last := batches[n-1]
		g.synced, batches = last.NextOffset(), batches[n:]

		l.mu.Lock()
		l.synced, l.indexPending = logEnd{last.NextOffset(), last.Epoch()}, true
		if len(batches) == 0 {
			l.flushing = nil
		}
		l.mu.Unlock()
	}
	return nil
}

// countBatchesThatFit returns how many of the batches can be appended to s without exceeding
// segmentBytes. An empty segment accepts one batch of any size, and a segment that ends in damage
// accepts none.
func countBatchesThatFit(s *segment.Segment, batches []frame.Frame, segmentBytes int64) int {
	size, empty := s.Size(), s.Next() == s.Base()
	if !empty && s.EndsInGap() {
		return 0
	}
	for i, f := range batches {
		if size += int64(len(f)); size > segmentBytes && (i > 0 || !empty) {
			return i
		}
	}
	return len(batches)
}

// syncCheckpointAndFolderOnce syncs the checkpoint, the log's folder and its parent, once, before
// this process first changes the log. The previous process may have crashed before it synced them,
// and a power loss could then lose the files that hold newly acknowledged records. The caller must
// hold writeMu.
func (l *Log) syncCheckpointAndFolderOnce() error {
	if l.folderSynced {
		return nil
	}
	if err := l.saveCheckpoint(always); err != nil {
		return err
	}
	for _, dir := range []string{l.dir, filepath.Dir(l.dir)} {
		if err := l.disk.SyncDir(dir); err != nil {
			return err
		}
	}
	l.folderSynced = true
	return nil
}

// rollSegment durably creates a new active segment. The current one must be fsynced and not empty.
// The caller must hold writeMu.
func (l *Log) rollSegment() error {
	if err := l.syncCheckpointAndFolderOnce(); err != nil {
		return err
	}
	sealed := l.snapshot().active()
	s := l.folder.New(sealed.Next())
	if err := l.disk.Create(s.Path()); err != nil {
		return err
	}
	if err := l.disk.SyncDir(l.dir); err != nil {
		return err
	}
	sealed.Seal()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments, l.indexPending = append(l.segments, s), true
	l.sealedBytes += sealed.Size()
	return nil
}

// rollIfActive starts a new segment if s is still the active segment and is not empty. If the log has
// failed, it returns that failure instead. The caller must hold writeMu.
func (l *Log) rollIfActive(s *segment.Segment) error {
	l.mu.Lock()
	needed, failure := !l.closed && l.activeSegment() == s && s.Next() > s.Base(), l.failure
	l.mu.Unlock()
	if !needed {
		return nil
	}
	if failure != nil {
		return failure
	}
	err := l.rollSegment()
	if err != nil {
		l.markFailed(err)
	}
	return wrapIfFull(err)
}

// markFailed makes the log refuse writes until reconcile succeeds. The caller must hold writeMu.
func (l *Log) markFailed(cause error) {
	l.mu.Lock()
	firstFailure := l.failure == nil
	l.failure = fmt.Errorf("%w: %w", ErrFailed, wrapIfFull(cause))
	l.discardUnsynced(l.failure)
	l.mu.Unlock()
	if firstFailure {
		l.logger.Error("a log stops taking writes until it has recovered", "folder", l.dir, "error", cause)
	}
}

// discardUnsynced drops every batch that is not yet fsynced, and fails the waiting writers with err.
// The caller must hold writeMu and mu.
func (l *Log) discardUnsynced(err error) {
	if l.waiting != nil {
		l.waiting.err = err
	}
	l.waiting, l.flushing, l.queued = nil, nil, l.synced
	l.keys, l.marks.table = l.newKeyTables(), nil
}
