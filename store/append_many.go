package store

import "github.com/millrace-mq/millrace/store/internal/frame"

// AppendSet appends to many logs of one data folder from one goroutine, and lets them share an fsync. Call
// TryAppend for each batch, then Flush, and then Wait on every PendingAppend. The zero value is ready for use.
//
// Other writers may wait for a batch from when it is added, so the caller must not wait for anything before
// it calls Flush.
type AppendSet struct {
	added  int
	now    int64          // now is when the first batch was offered, in epoch milliseconds.
	writes []pendingWrite // writes holds those that this set has to flush.
}

// PendingAppend is a batch that has its offsets, and may not be fsynced yet.
type PendingAppend struct {
	log           *Log
	appended      Appended
	group         *flushGroup
	reservedBytes int64
}

// TryAppend begins what AppendWith does. It does nothing, and ok is false, if the append would fail, would
// repeat an earlier one, or needs I/O before it can be queued. The caller must then use AppendWith.
func (s *AppendSet) TryAppend(l *Log, b Batch, o AppendOptions) (_ PendingAppend, ok bool) {
	f, err := parseForAppend(b)
	if err != nil || o.Condition != nil || f.NeedsFormat2() && l.format.Load() < newestFormat || !l.reserve.TryAcquire(int64(len(f))) {
		return PendingAppend{}, false
	}
	if s.now == 0 {
		s.now = l.now().UnixMilli()
	}
	appended, pending, ok := l.tryEnqueue(f, o, s.now)
	if !ok {
		l.reserve.Release(int64(len(f)))
		return PendingAppend{}, false
	}
	if s.added++; pending.mustFlush {
		s.writes = append(s.writes, pending)
	}
	return PendingAppend{log: l, appended: appended, group: pending.group, reservedBytes: int64(len(f))}, true
}

func (l *Log) tryEnqueue(f frame.Frame, o AppendOptions, now int64) (_ Appended, _ pendingWrite, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if keys, marks := l.tablesToLoad(f, f.HasSources()); l.closed || keys != nil || marks {
		return Appended{}, pendingWrite{}, false
	}
	if _, found := l.findBatchWithSameKey(f, now); found {
		return Appended{}, pendingWrite{}, false
	}
	appended, pending, err := l.enqueueWithoutDuplicates(f, o, max(now, l.lastAppend), true)
	return appended, pending, err == nil
}

// Flush starts to write the batches, and does not wait.
func (s *AppendSet) Flush() {
	shared := make([]*flushGroup, 0, len(s.writes))
	for _, w := range s.writes {
		if g := w.group; g.log.journal.accepts(w, s.added) {
			shared = append(shared, g)
		} else {
			go g.log.flush(g)
		}
	}
	if len(shared) > 0 {
		shared[0].log.journal.submit(shared...)
	}
	*s = AppendSet{}
}

// Wait returns what AppendWith would, once the batch is fsynced or has failed. It must be called exactly once.
func (p *PendingAppend) Wait() (Appended, error) {
	defer p.log.reserve.Release(p.reservedBytes)
	if err := p.log.flushOrAwaitSync(pendingWrite{group: p.group}, p.appended.DependsOn); err != nil {
		return Appended{}, err
	}
	return p.appended, nil
}
