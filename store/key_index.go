package store

import (
	"errors"
	"slices"

	"github.com/millrace-mq/millrace/store/internal/keyindex"
)

// maxKeyIndexRebuilds limits how often one lookup builds damaged runs again.
const maxKeyIndexRebuilds = 3

// findInKeyIndex looks a key up, after it has brought the key index up to the offset committed.
//
// Appends do nothing for the index. Lookups extend it as they need, and the background job extends it
// over the closed segments.
func (l *Log) findInKeyIndex(h keyindex.Hash, committed int64) (found keyindex.Found, err error) {
	for rebuilds := 0; ; {
		l.keyIndexMu.RLock()
		ready := l.keyIndex != nil && l.keyIndex.Table().Next >= committed
		if ready {
			found, err = l.keyIndex.Find(h)
		}
		l.keyIndexMu.RUnlock()
		if !ready {
			// If the table cannot be stored, as on a full disk, it stays in memory and lookups go on.
			if _, _, err := l.extendKeyIndex(committed); err != nil {
				return found, err
			}
			committed = min(committed, l.State().Committed) // A truncation may have lowered it.
		} else if rebuilds++; rebuilds > maxKeyIndexRebuilds || !l.dropRunIfCorrupt(err) {
			return found, err
		}
	}
}

// extendKeyIndex indexes the next few committed records below the offset to. It does a limited amount of
// work, so that others get the lock in between, and reports whether there was nothing left to index.
// flushErr is the failure to store a table, after which the index is still correct.
func (l *Log) extendKeyIndex(to int64) (done bool, flushErr, err error) {
	l.keyIndexMu.Lock()
	defer l.keyIndexMu.Unlock()
	committed, v := l.State().Committed, l.snapshot()
	if err := l.loadKeyIndex(v); err != nil {
		return false, nil, err
	}
	x := l.keyIndex
	flush := func() {
		if flushErr == nil {
			flushErr = l.prepareForFormat2()
		}
		if flushErr == nil {
			flushErr = x.Flush()
		}
	}
	from := x.Table().Next
	s := v.segments[v.segmentIndexOf(from)]
	if x.Table().First < s.Base() { // Compaction takes whole runs, so a run ends where a segment does.
		flush()
	}
	if to = min(to, committed, s.Next()); from >= to {
		return true, flushErr, nil
	}
	buffer := readBuffers.Get().(*[]byte)
	defer putReadBuffer(buffer)
	var next int64
	*buffer, next, err = l.Read((*buffer)[:0], Query{From: from, To: to, MaxBytes: visitBytes, Window: AllTime})
	if damage, ok := errors.AsType[*CorruptError](err); ok {
		x.AdvancePastDamage(min(damage.To, to))
		return false, flushErr, nil
	} else if errors.Is(err, ErrOutOfRange) { // Retention has just removed the offset.
		return false, flushErr, nil
	} else if err != nil {
		return false, flushErr, err
	}
	for b := range Batches(*buffer) {
		for r := range b.Records() {
			if r.Offset < from || r.Offset >= next || r.KeyKind == NoKey {
				continue
			}
			if x.Add(keyindex.HashOf(r.Key), r.Offset, r.Deleted); x.TableIsFull() {
				flush()
			}
		}
	}
	x.Advance(next)
	return false, flushErr, nil
}

// loadKeyIndex makes sure that l.keyIndex is set, and does not end below the log's start. The caller must
// hold keyIndexMu.
func (l *Log) loadKeyIndex(v logSnapshot) (err error) {
	if v.closed {
		return ErrClosed
	}
	if l.keyIndex != nil && l.keyIndex.Table().Next >= v.start() {
		return nil
	}
	l.unloadKeyIndex()
	if l.keyIndex, err = l.keyFolder.Load(keyindex.Span{First: v.start(), Next: v.end.offset}); err != nil {
		return err
	}
	for _, r := range l.keyIndex.Runs() {
		// The damage that a run has skipped is gone if an operator has restored the file.
		if r.Hidden.Next > v.start() && l.lastDamageIn(Span(r.Hidden)) == nil {
			return l.dropRunsFrom(r)
		}
	}
	return nil
}

// unloadKeyIndex frees the key index. The caller must hold keyIndexMu.
func (l *Log) unloadKeyIndex() {
	if l.keyIndex != nil {
		l.keyIndex.ResetTable(0)
		l.keyIndex = nil
	}
}

// removeKeyRunsFrom durably deletes the runs that reach past offset. The key index must not be loaded.
func (l *Log) removeKeyRunsFrom(offset int64) error {
	if err := l.keyFolder.RemoveFrom(offset); err != nil {
		return err
	}
	return l.disk.SyncDir(l.dir)
}

// dropRunsFrom cuts the key index back to where the run begins, unless it is no longer in the index. The
// caller must hold keyIndexMu.
func (l *Log) dropRunsFrom(run *keyindex.Run) error {
	if !l.keyIndexHas(run) {
		return nil
	}
	runs := l.keyIndex.Runs()
	l.keyIndex.ResetTable(run.First)
	return l.keyIndex.Replace(runs[slices.Index(runs, run):])
}

// keyIndexHas reports whether all the runs are in the key index. The caller must hold keyIndexMu.
func (l *Log) keyIndexHas(runs ...*keyindex.Run) bool {
	return l.keyIndex != nil && !slices.ContainsFunc(runs, func(r *keyindex.Run) bool { return !slices.Contains(l.keyIndex.Runs(), r) })
}

// dropRunIfCorrupt reports whether err says that a run is damaged. If so, it arranges for the run to be
// built again.
func (l *Log) dropRunIfCorrupt(err error) bool {
	corrupt, ok := errors.AsType[*keyindex.CorruptError](err)
	if ok {
		l.keyIndexMu.Lock()
		defer l.keyIndexMu.Unlock()
		l.logger.Warn("rebuilding a key index", "cause", err)
		_ = l.dropRunsFrom(corrupt.Run) // A file that stays is overwritten, or deleted when the index is next loaded.
	}
	return ok
}

// keyRuns returns the runs of the key index, after it has deleted those that retention has passed.
func (l *Log) keyRuns() (_ []*keyindex.Run, err error) {
	l.keyIndexMu.Lock()
	defer l.keyIndexMu.Unlock()
	if l.keyIndex == nil {
		return nil, nil
	}
	if expired, _ := splitRuns(l.keyIndex.Runs(), l.State().Start); len(expired) > 0 {
		err = l.keyIndex.Replace(expired)
	}
	return l.keyIndex.Runs(), err
}

// splitRuns divides runs into those that end at or below offset, and the others.
func splitRuns(runs []*keyindex.Run, offset int64) (below, rest []*keyindex.Run) {
	n := 0
	for n < len(runs) && runs[n].Next <= offset {
		n++
	}
	return runs[:n], runs[n:]
}
