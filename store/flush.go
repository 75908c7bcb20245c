package store

import (
	"fmt"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// flushGroup is a set of batches that are written and fsynced together (group commit). Writers join it
// while the previous group is being flushed. The first writer to join then flushes it for all of them,
// or hands it to the journalFlusher.
type flushGroup struct {
	log          *Log
	batches      []frame.Frame  // batches points into the writers' buffers. Nothing is copied.
	firstBatches [2]frame.Frame // firstBatches backs the slice batches at first, which saves a small group an allocation.
	next         int64          // next is the offset after the last batch.
	bytes        int            // bytes is the size of the batches.
	segmentBytes int64          // segmentBytes is the log's setting when the flush began.
	done         sync.WaitGroup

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
	// When the writer had joined the group, that had this many bytes, and the previous one may have been in progress.
	bytes          int
	logWasFlushing bool
}

// enqueue adds batches that already have their offsets to the next flush group. The caller must hold
// mu.
func (l *Log) enqueue(batches ...frame.Frame) pendingWrite {
	mustFlush := l.waiting == nil
	if mustFlush {
		l.waiting = &flushGroup{log: l}
		l.waiting.batches = l.waiting.firstBatches[:0]
		l.waiting.done.Add(1)
	}
	for _, f := range batches {
		l.queued, l.lastAppend = logEnd{f.NextOffset(), f.Epoch()}, max(l.lastAppend, f.AppendTime())
		l.waiting.bytes += len(f)
		l.addKey(f)
		if f.HasSources() {
			l.marks.add(f)
		}
	}
	l.waiting.batches, l.waiting.next = append(l.waiting.batches, batches...), l.queued.offset
	return pendingWrite{group: l.waiting, mustFlush: mustFlush, bytes: l.waiting.bytes, logWasFlushing: l.flushing != nil}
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
// failed. The first writer of a flush group starts the flush.
func (l *Log) flushOrAwaitSync(pending pendingWrite, nextOffset int64) error {
	if pending.group == nil {
		return nil
	}
	if pending.mustFlush && l.journal.accepts(pending, 1) {
		l.journal.submit(pending.group)
	} else if pending.mustFlush {
		l.flush(pending.group)
	}
	pending.group.done.Wait()
	if nextOffset <= pending.group.synced {
		return nil
	}
	return pending.group.err
}

// flush waits for the previous flush to end, writes g to the segments and fsyncs it, and then wakes g's
// writers.
func (l *Log) flush(g *flushGroup) {
	if !l.writeMu.TryLock() {
		l.writeMu.Lock()
		// The log is busy, so writers that are ready to run get to join g first. Fewer fsyncs leave more
		// time for requests. If a processor is idle, this goroutine continues at once.
		runtime.Gosched()
	}
	var err error
	if l.beginFlush(g) {
		err = l.writeFlushGroup(g)
	}
	l.endFlush(g, err)
}

// beginFlush closes g to further writers. It returns false if discardUnsynced has dropped g, and has
// already set g.err. The caller must lock writeMu before, and call endFlush afterwards.
func (l *Log) beginFlush(g *flushGroup) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting != g {
		return false
	}
	l.waiting, l.flushing, g.segmentBytes = nil, g, l.policy.SegmentBytes
	return true
}

// endFlush records the error of g's write, if there was one, unlocks writeMu and wakes g's writers.
func (l *Log) endFlush(g *flushGroup, err error) {
	if err != nil {
		g.err = fmt.Errorf("%w: %w", ErrUncertain, wrapIfFull(err))
		l.markFailed(err)
	}
	l.writeMu.Unlock()
	g.done.Done()
}

// publishSynced makes g's batches up to last readable, once they are fsynced and in the active segment.
func (l *Log) publishSynced(g *flushGroup, last frame.Frame) {
	g.synced = last.NextOffset()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.synced, l.indexPending = logEnd{last.NextOffset(), last.Epoch()}, true
	if g.synced == g.next {
		l.flushing = nil
	}
}

// writeFlushGroup appends and fsyncs the group's batches, and starts a new segment whenever the
// active one is full. The caller must hold writeMu.
func (l *Log) writeFlushGroup(g *flushGroup) error {
	l.journal.directWrites.Add(1)
	defer l.journal.directWrites.Add(-1)
	if err := l.syncCheckpointAndFolderOnce(); err != nil {
		return err
	}
	for batches := g.batches; len(batches) > 0; {
		active := l.snapshot().active()
		n := countBatchesThatFit(active, batches, g.segmentBytes)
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
		l.publishSynced(g, batches[n-1])
		batches = batches[n:]
	}
	return nil
}

// countBatchesThatFit returns how many of the batches can be appended to s without exceeding
// segmentBytes. An empty segment accepts one batch of any size, and a segment that ends in damage
// accepts none.
func countBatchesThatFit(s *segment.Segment, batches []frame.Frame, segmentBytes int64) int {
	size, empty, endsInGap := s.AppendState()
	if !empty && endsInGap {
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
// and a power loss could then lose the files that hold newly acknowledged records. It also starts a
// generation, because the journal may still have entries for an earlier log in this folder, or writes that
// the previous process saw fail. The caller must hold writeMu.
func (l *Log) syncCheckpointAndFolderOnce() error {
	if l.folderSynced {
		return nil
	}
	l.mu.Lock()
	l.startGeneration()
	l.mu.Unlock()
	if err := l.saveCheckpoint(bothSlots); err != nil {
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

// rollSegment durably creates a new active segment. The current one must not be empty.
// The caller must hold writeMu.
func (l *Log) rollSegment() error {
	if err := l.syncCheckpointAndFolderOnce(); err != nil {
		return err
	}
	if err := l.writeTail(); err != nil {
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
