package scheduler

import (
	"slices"
	"unique"
)

// logAndApply logs an entry and applies it. If the entry is about one open record, r is that record.
func (s *Scheduler) logAndApply(e *logEntry, r *openRecord) {
	if r != nil {
		e.partition, e.offset = int64(r.partition), r.offset
	}
	s.entries = e.appendTo(s.entries)
	s.apply(e, r)
}

// apply makes an entry's change. It is the only way in which the logged state
// changes, so a replay reaches the same state as the commands did.
func (s *Scheduler) apply(e *logEntry, r *openRecord) {
	if r != nil {
		s.applyToRecord(e, r)
		s.removeFinished(s.partitions[r.partition], false)
		return
	}
	switch e.kind {
	case kindPosition:
		p := s.getOrAddPartition(int(e.partition))
		p.next, p.epoch = e.offset, int32(e.epoch)
		s.filterErrors += e.count
	case kindOpen:
		if r := s.addOpenRecord(e); recordState(e.state) == delayed {
			s.setRecordState(r, delayed)
		} else {
			s.makeReadyOrBlock(r)
		}
	case kindWake:
		s.applyWake(e.time)
	case kindReceive:
		s.leasing, s.leasingTo, s.nextLease = *e, nil, max(s.nextLease, e.lease+1)
	case kindRedriveAll:
		s.applyToDead(logEntry{kind: kindRedrive, time: e.time})
	case kindDiscardAll:
		s.applyToDead(logEntry{kind: kindDiscard})
	case kindExpire:
		s.applyExpire(s.getOrAddPartition(int(e.partition)), e.offset)
	case kindForget:
		s.applyForget(s.getOrAddPartition(int(e.partition)), forgottenRange{fromOffset: e.offset, beforeLease: e.lease})
	case kindTotals:
		s.nextLease, s.done, s.expired, s.filterErrors = e.lease, e.count, e.size, e.attempts
	case kindRecord:
		s.restoreOpenRecord(e)
	}
}

func (s *Scheduler) applyToRecord(e *logEntry, r *openRecord) {
	switch e.kind {
	case kindLease:
		r.attempts++
		r.leaseEnd, r.leaseMS = s.leasing.time, int32(s.leasing.length)
		s.setRecordState(r, leased)
		r.receive = s.getOrAddLatestReceive()
		r.receive.liveLeases++
	case kindExtend:
		r.leaseEnd, r.leaseMS = e.time, int32(e.length)
		s.leased.fix(r)
	case kindRelease:
		if e.time != 0 {
			r.failure = &failedAttempt{at: e.time, text: unique.Make(e.text)}
		}
		if r.attempts--; e.due == 0 {
			s.setRecordState(r, ready)
		} else {
			r.due = e.due
			s.setRecordState(r, backoff)
		}
	case kindFail:
		r.due, r.alone, r.failure = e.due, e.alone != 0, &failedAttempt{at: e.time, text: unique.Make(e.text)}
		s.setRecordState(r, recordState(e.state))
	case kindDone:
		s.done++
		s.setRecordState(r, finished)
	case kindRedrive:
		r.due, r.attempts, r.failure = e.time, 0, nil
		s.makeReadyOrBlock(r)
	case kindDiscard:
		s.setRecordState(r, finished)
	case kindJoinLine:
		s.appendToKeyLine(r)
	}
}

// addOpenRecord appends a new record to its partition. The caller must give it a state.
func (s *Scheduler) addOpenRecord(e *logEntry) *openRecord {
	r := s.reuseOrAllocateRecord()
	*r = openRecord{partition: int32(e.partition), offset: e.offset, key: uint64(e.key), due: e.due, sizeBytes: int32(e.size)}
	p := s.getOrAddPartition(int(e.partition))
	p.records, p.next = append(p.records, r), e.offset+1
	return r
}

// getOrAddLatestReceive returns the receive that the latest kindReceive entry names, and creates it
// if it has no lease yet.
func (s *Scheduler) getOrAddLatestReceive() *activeReceive {
	if s.leasingTo != nil && s.leasingTo.liveLeases > 0 {
		return s.leasingTo
	}
	if s.leasingTo = s.receives[s.leasing.text]; s.leasingTo == nil {
		s.leasingTo = &activeReceive{number: s.leasing.lease, key: s.leasing.text}
		s.receives[s.leasing.text] = s.leasingTo
	}
	return s.leasingTo
}

func (s *Scheduler) applyWake(now int64) {
	for r := s.waiting.first(); r != nil && r.due <= now; r = s.waiting.first() {
		if r.state == delayed {
			s.makeReadyOrBlock(r)
		} else {
			s.setRecordState(r, ready)
		}
	}
}

func (s *Scheduler) applyToDead(e logEntry) {
	for _, p := range s.partitions {
		for r := range p.openRecordsFrom(0) {
			if r.state == dead {
				s.applyToRecord(&e, r)
			}
		}
		s.removeFinished(p, false)
	}
}

// applyExpire removes the open records that retention has deleted from the topic. It keeps leased
// records, because their workers have the values and may still finish them.
func (s *Scheduler) applyExpire(p *partition, start int64) {
	for r := range p.openRecordsFrom(0) {
		if r.offset >= start {
			break
		}
		if r.state != leased {
			s.expired++
			s.setRecordState(r, finished)
		}
	}
	s.removeFinished(p, false)
	if p.next < start {
		s.expired += start - p.next
		p.next = start
	}
}

func (s *Scheduler) applyForget(p *partition, forgotten forgottenRange) {
	for r := range p.openRecordsFrom(forgotten.fromOffset) {
		s.setRecordState(r, finished)
	}
	// The queue may read these offsets again and open new records at them, so the finished records
	// that have the same offsets must be removed now.
	s.removeFinished(p, true)
	p.next = min(p.next, forgotten.fromOffset)
	p.forgotten = slices.DeleteFunc(p.forgotten, func(older forgottenRange) bool { return older.fromOffset >= forgotten.fromOffset })
	p.forgotten = append(p.forgotten, forgotten)
}

// setRecordState moves a record to a state, and updates the heaps, the counts and the line of
// records with the same key. The caller must first set the record's due time or lease end, by which
// the heaps are sorted.
func (s *Scheduler) setRecordState(r *openRecord, next recordState) {
	s.leaveHeap(r)
	if r.state == leased {
		if r.receive.liveLeases--; r.receive.liveLeases == 0 {
			delete(s.receives, r.receive.key)
		}
		r.receive = nil
	}
	s.inState[r.state]--
	s.inState[next]++
	r.state = next
	s.enterHeap(r)

	if next == finished {
		s.partitions[r.partition].finishedCount++
	}
	if r.nextInLine != nil && (next == finished || next == dead) {
		s.advanceKeyLine(r.key)
	}
}

// heapOf returns the heap that holds a record in its present state, or nil.
func (s *Scheduler) heapOf(r *openRecord) *timeHeap {
	switch r.state {
	case delayed, backoff:
		return &s.waiting
	case leased:
		return &s.leased
	case ready:
		if !s.partitions[r.partition].onHold {
			return &s.ready
		}
	}
	return nil
}

func (s *Scheduler) enterHeap(r *openRecord) {
	if h := s.heapOf(r); h != nil {
		if h.push(r); h == &s.ready {
			s.readyBytes += int64(r.sizeBytes)
		}
	}
}

func (s *Scheduler) leaveHeap(r *openRecord) {
	if h := s.heapOf(r); h != nil {
		if h.remove(r); h == &s.ready {
			s.readyBytes -= int64(r.sizeBytes)
		}
	}
}
