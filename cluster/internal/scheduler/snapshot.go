package scheduler

import (
	"iter"
	"unique"
)

// Snapshot yields entries that rebuild the whole state when they are replayed into
// New(nil). They come in parts of about partBytes, and each part is valid until
// the next. Call it only when TakeEntries has nothing left to return.
func (s *Scheduler) Snapshot(partBytes int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		w := snapshotWriter{partBytes: partBytes, yield: yield, errorNumbers: map[unique.Handle[string]]int64{}}
		w.write(&logEntry{kind: kindTotals, lease: s.nextLease, count: s.done, size: s.expired, attempts: s.filterErrors})
		for index, p := range s.partitions {
			for _, f := range p.forgotten {
				w.write(&logEntry{kind: kindForget, partition: int64(index), offset: f.fromOffset, lease: f.beforeLease})
			}
			for r := range p.openRecordsFrom(0) {
				w.writeRecord(r)
			}
			if p.next != 0 || p.epoch != 0 {
				w.write(&logEntry{kind: kindPosition, partition: int64(index), offset: p.next, epoch: int64(p.epoch)})
			}
		}
		if s.inState[blocked] > 0 {
			for r := range s.openRecordsFrom(ID{}) {
				w.writeBlockedRecordsBehind(r)
			}
		}
		w.flush()
	}
}

type snapshotWriter struct {
	partBytes    int
	yield        func([]byte) bool
	stopped      bool
	part         []byte
	errorNumbers map[unique.Handle[string]]int64
	// lastReceive is the latest kindReceive entry, which further leases can share.
	lastReceive logEntry
}

func (w *snapshotWriter) write(e *logEntry) {
	if len(w.part) >= w.partBytes {
		w.flush()
	}
	w.part = e.appendTo(w.part)
}

func (w *snapshotWriter) flush() {
	w.stopped = w.stopped || !w.yield(w.part)
	w.part = w.part[:0]
}

// writeRecord writes a leased record as a ready one, followed by its lease.
func (w *snapshotWriter) writeRecord(r *openRecord) {
	e := logEntry{
		kind: kindRecord, partition: int64(r.partition), offset: r.offset, key: int64(r.key), due: r.due,
		size: int64(r.sizeBytes), state: int64(r.state), attempts: int64(r.attempts),
	}
	if r.alone {
		e.alone = 1
	}
	if f := r.failure; f != nil {
		if e.time, e.count = f.at, w.errorNumbers[f.text]; e.count == 0 {
			e.count, e.text = int64(len(w.errorNumbers)+1), f.text.Value()
			w.errorNumbers[f.text] = e.count
		}
	}
	if r.state != leased {
		w.write(&e)
		return
	}
	e.state, e.attempts = int64(ready), e.attempts-1
	w.write(&e)
	if receive := (logEntry{kind: kindReceive, lease: r.receive.number, text: r.receive.key, time: r.leaseEnd, length: int64(r.leaseMS)}); receive != w.lastReceive {
		w.lastReceive = receive
		w.write(&receive)
	}
	w.write(&logEntry{kind: kindLease, partition: e.partition, offset: e.offset})
}

// writeBlockedRecordsBehind writes the order of the blocked records behind a record, if it is first in a
// line.
func (w *snapshotWriter) writeBlockedRecordsBehind(first *openRecord) {
	if first.nextInLine == nil || first.state == blocked {
		return
	}
	for r := first.nextInLine; r != first; r = r.nextInLine {
		if r.state == blocked {
			w.write(&logEntry{kind: kindJoinLine, partition: int64(r.partition), offset: r.offset})
		}
	}
}

// restoreOpenRecord applies a kindRecord entry.
func (s *Scheduler) restoreOpenRecord(e *logEntry) {
	r := s.addOpenRecord(e)
	r.attempts, r.alone = int32(e.attempts), e.alone != 0
	if e.count > int64(len(s.errorTexts)) {
		s.errorTexts = append(s.errorTexts, e.text)
	}
	if e.count > 0 {
		r.failure = &failedAttempt{at: e.time, text: unique.Make(s.errorTexts[e.count-1])}
	}
	s.setRecordState(r, recordState(e.state))
	if r.key != 0 && (r.state == ready || r.state == backoff) {
		s.appendToKeyLine(r)
	}
}
