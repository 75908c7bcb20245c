package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/frame"
	"github.com/millrace-mq/millrace/store/internal/index"
	"github.com/millrace-mq/millrace/store/internal/segment"
)

// A rewritten batch is complete at one of these sizes before compression. A read of one record reads a
// whole batch, so they are small, but compression needs some text to find repeats in. A compacted log gets
// more reads of single records than another.
const (
	plainBatchBytes           = index.ChunkBytes
	compressedTableBatchBytes = 64 << 10
	compressedBatchBytes      = 128 << 10
)

// rewriteGroup replaces a group of consecutive segments with one segment, and cleans up if that fails.
func (j *rewriteJob) rewriteGroup(group []*segment.Segment, rule dropRule) error {
	err := j.writeAndInstall(group, rule)
	if err == nil {
		return nil
	}
	j.mu.Lock()
	j.rewrites.hasLeftovers = true
	j.mu.Unlock()
	return errors.Join(err, j.removeLeftovers())
}

func (j *rewriteJob) writeAndInstall(group []*segment.Segment, rule dropRule) error {
	if err := j.prepareForFormat2(); err != nil {
		return err
	}
	w := segmentWriter{job: j, rule: rule, file: segment.StartReplacement(group), batchBytes: plainBatchBytes}
	if j.settings.Compress && j.settings.Compact {
		w.batchBytes = compressedTableBatchBytes
	} else if j.settings.Compress {
		w.batchBytes = compressedBatchBytes
	}
	if err := j.visitPaced(group[0].Base(), group[len(group)-1].Next(), w.add); err != nil {
		return err
	}
	w.finishBatch()
	if err := w.write(); err != nil {
		return err
	}
	result, err := w.file.Result()
	if err != nil {
		return err
	}
	return j.installReplacement(group, w.file, result, rule.tombstonesBelow > 0)
}

// segmentWriter turns the batches of some segments into those of their replacement.
type segmentWriter struct {
	job        *rewriteJob
	rule       dropRule
	file       *segment.Replacement
	batchBytes int

	batch   joiner
	sizes   []frame.RecordSize // sizes has an entry for each record of batch.
	started bool               // started is true if batch is being built.
	keyed   frame.Frame        // keyed is the batch whose key the one being built must keep, or nil.
	pending []byte             // pending holds the finished batches that are not written yet.
}

// add copies what is to remain of the next batch. A batch whose idempotency or retry key is still
// remembered keeps its key and its offsets, but loses replaced records like any other.
func (w *segmentWriter) add(b Batch) error {
	f, place := frame.Frame(b), &w.batch.place
	keyed := !w.job.keysExpired(index.KeyFlag(f), f.AppendTime())
	if keyed || f.Epoch() != place.Epoch || f.NextOffset()-place.Base > frame.MaxOffsets {
		w.finishBatch()
	}
	w.startBatch(b, f.BaseOffset())
	for r := range b.Records() {
		if w.rule.drops(r) {
			continue
		}
		if !keyed && w.batch.contents.Count > 0 && max(w.batch.size(), len(r.Value)) >= w.batchBytes {
			w.batch.extend(b, r.Offset)
			w.finishBatch()
			w.startBatch(b, r.Offset)
		}
		w.sizes = append(w.sizes, w.batch.addAndMeasure(r))
	}
	w.batch.extend(b, f.NextOffset())
	if keyed {
		w.keyed = f
	}
	if keyed || w.batch.size() >= w.batchBytes {
		w.finishBatch()
	}
	if len(w.pending) < segment.CopyBytes {
		return nil
	}
	return w.write()
}

func (w *segmentWriter) startBatch(b Batch, base int64) {
	if !w.started {
		w.batch.start(b, base)
		w.started, w.sizes = true, w.sizes[:0]
	}
}

func (w *segmentWriter) finishBatch() {
	if !w.started {
		return
	}
	f := w.batch.finish()
	if w.keyed != nil {
		f.CopyKeyFrom(w.keyed)
	}
	if w.started, w.keyed = false, nil; w.job.settings.Compress {
		w.pending = w.job.codec.Compress(w.pending, f, w.sizes)
	} else {
		w.pending = append(w.pending, f...)
	}
}

// write stores the pending batches.
func (w *segmentWriter) write() error {
	if err := w.job.checkRoomForRewrite(int64(len(w.pending))); err != nil {
		return err
	}
	err := w.file.Write(w.pending)
	w.pending = w.pending[:0]
	return err
}

// checkRoomForRewrite returns ErrFull unless this many bytes of a new segment or key index may be written.
// Rewriting frees space, so it goes on when appends are refused, but it leaves half of the reserve alone.
func (d *dirResources) checkRoomForRewrite(bytes int64) error {
	fits, err := d.reserve.FitsInHalfOfReserve(bytes)
	if err == nil && !fits {
		return fmt.Errorf("%w: rewriting needs room for a key index and a copy of one segment", ErrFull)
	}
	return err
}

// installReplacement puts result, which is the finished file, in the place of the old segments.
func (l *Log) installReplacement(old []*segment.Segment, file *segment.Replacement, result *segment.Segment, mayLackTombstones bool) error {
	l.adminMu.Lock()
	defer l.adminMu.Unlock()
	if err := l.recoverIfFailed(); err != nil {
		return err
	}
	var oldBytes int64
	for _, s := range old {
		if oldBytes += s.Size(); !l.snapshot().contains(s) {
			return errStartOver
		}
	}
	if err := file.Prepare(); err != nil {
		return err
	}
	l.readMu.Lock()
	err := file.Install(result)
	if saved := max(0, oldBytes-result.Size()); err == nil {
		l.mu.Lock()
		first := slices.Index(l.segments, old[0])
		l.setSegments(slices.Concat(l.segments[:first], []*segment.Segment{result}, l.segments[first+len(old):]))
		if l.rewrites.savedBytes += saved; mayLackTombstones {
			l.rewrites.generation++
		}
		l.mu.Unlock()
		l.counters.rewrittenBytes.Add(oldBytes)
		l.counters.savedBytes.Add(saved)
	}
	l.readMu.Unlock()
	if err != nil {
		return err
	}
	if err := l.markFailedIfError(file.RemoveReplaced()); err != nil {
		return err
	}
	return l.flushIndexes()
}

// removeLeftovers deletes the files of unfinished rewrites, if there may be any. They can hold values that
// are deleted later, and a new rewrite must not meet them.
func (j *rewriteJob) removeLeftovers() error {
	j.mu.Lock()
	needed := j.rewrites.hasLeftovers
	j.mu.Unlock()
	if !needed {
		return nil
	}
	j.adminMu.Lock()
	defer j.adminMu.Unlock()
	if err := j.recoverIfFailed(); err != nil { // This completes a replacement that has taken effect.
		return err
	}
	if err := j.folder.RemoveUnfinishedReplacements(); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.rewrites.hasLeftovers = false
	return nil
}
