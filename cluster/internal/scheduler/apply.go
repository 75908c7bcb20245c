package scheduler

import (
	"container/heap"
	"slices"
	"unique"
)

// emit logs an entry and applies it. If the entry is about one open record, r is that record.
func (s *Scheduler) emit(e *entry, r *record) {
	if r != nil {
		e.partition, e.offset = int64(r.partition), r.offset
	}
	s.entries = e.appendTo(s.entries)
	s.apply(e, r)
}

// apply makes an entry's change. It is the only way in which the logged state
// changes, so a replay reaches the same state as the commands did.
func (s *Scheduler) apply(e *entry, r *record) {
	if r != nil {
		s.applyToRecord(e, r)
		s.partitions[r.partition].removeFinished(false)
		return
	}
	switch e.kind {
	case kindPosition:
		p := s.partition(int(e.partition))
		p.next, p.epoch = e.offset, int32(e.epoch)
		s.filterErrors += e.count
	case kindOpen:
		if r := s.add(e); state(e.state) == delayed {
			s.setState(r, delayed)
		} else {
			s.makeAvailable(r)
		}
	case kindWake:
		s.applyWake(e.time)
	case kindReceive:
		s.leasing, s.nextLease = *e, max(s.nextLease, e.lease+1)
	case kindRedriveAll:
		s.applyToDead(entry{kind: kindRedrive, time: e.time})
	case kindDiscardAll:
		s.applyToDead(entry{kind: kindDiscard})
	case kindExpire:
		s.applyExpire(s.partition(int(e.partition)), e.offset)
	case kindForget:
		s.applyForget(s.partition(int(e.partition)), forgottenRange{fromOffset: e.offset, beforeLease: e.lease})
	case kindTotals:
		s.nextLease, s.done, s.expired, s.filterErrors = e.lease, e.count, e.size, e.attempts
	case kindRecord:
		s.restore(e)
	}
}

func (s *Scheduler) applyToRecord(e *entry, r *record) {
	switch e.kind {
	case kindLease:
		r.attempts++
		r.leaseEnd, r.leaseMS = s.leasing.time, int32(s.leasing.length)
		s.setState(r, leased)
		if r.receive = s.receives[s.leasing.text]; r.receive == nil {
			r.receive = &receive{number: s.leasing.lease, key: s.leasing.text}
			s.receives[r.receive.key] = r.receive
		}
		r.receive.liveLeases++
	case kindExtend:
		r.leaseEnd, r.leaseMS = e.time, int32(e.length)
		heap.Fix(&s.leased, int(r.heapIndex))
	case kindRelease:
		if r.attempts--; e.due == 0 {
			s.setState(r, ready)
		} else {
			r.due = e.due
			s.setState(r, backoff)
		}
	case kindFail:
		r.due, r.alone, r.failure = e.due, e.alone != 0, &failure{at: e.time, text: unique.Make(e.text)}
		s.setState(r, state(e.state))
	case kindDone:
		s.done++
		s.setState(r, finished)
	case kindRedrive:
		r.due, r.attempts, r.failure = e.time, 0, nil
		s.makeAvailable(r)
	case kindDiscard:
		s.setState(r, finished)
	case kindJoinLine:
		s.link(r)
	}
}

// add appends a new record to its partition. The caller must give it a state.
func (s *Scheduler) add(e *entry) *record {
	r := &record{partition: int32(e.partition), offset: e.offset, key: uint64(e.key), due: e.due, sizeBytes: int32(e.size)}
	p := s.partition(int(e.partition))
	p.records, p.next = append(p.records, r), e.offset+1
	return r
}

func (s *Scheduler) applyWake(now int64) {
	for r := s.waiting.first(); r != nil && r.due <= now; r = s.waiting.first() {
		if r.state == delayed {
			s.makeAvailable(r)
		} else {
			s.setState(r, ready)
		}
	}
}

func (s *Scheduler) applyToDead(e entry) {
	for _, p := range s.partitions {
		for r := range p.from(0) {
			if r.state == dead {
				s.applyToRecord(&e, r)
			}
		}
		p.removeFinished(false)
	}
}

// applyExpire spares leased records, because their workers have the values and may still finish them.
func (s *Scheduler) applyExpire(p *partition, start int64) {
	for r := range p.from(0) {
		if r.offset >= start {
			break
		}
		if r.state != leased {
			s.expired++
			s.setState(r, finished)
		}
	}
	p.removeFinished(false)
	if p.next < start {
		s.expired += start - p.next
		p.next = start
	}
}

func (s *Scheduler) applyForget(p *partition, forgotten forgottenRange) {
	for r := range p.from(forgotten.fromOffset) {
		s.setState(r, finished)
	}
	// These offsets may be opened again, so no finished record may stay behind.
	p.removeFinished(true)
	p.next = min(p.next, forgotten.fromOffset)
	p.forgotten = slices.DeleteFunc(p.forgotten, func(older forgottenRange) bool { return older.fromOffset >= forgotten.fromOffset })
	p.forgotten = append(p.forgotten, forgotten)
}

// setState moves a record to a state, and keeps the heaps, the counts and the
// record's line in step. Set the time by which the new heap sorts beforehand.
func (s *Scheduler) setState(r *record, next state) {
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
		s.advanceLine(r.key)
	}
}

// heapOf returns the heap that holds a record in its present state, or nil.
func (s *Scheduler) heapOf(r *record) *timeHeap {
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

func (s *Scheduler) enterHeap(r *record) {
	if h := s.heapOf(r); h != nil {
		if heap.Push(h, r); h == &s.ready {
			s.readyBytes += int64(r.sizeBytes)
		}
	}
}

func (s *Scheduler) leaveHeap(r *record) {
	if h := s.heapOf(r); h != nil {
		if heap.Remove(h, int(r.heapIndex)); h == &s.ready {
			s.readyBytes -= int64(r.sizeBytes)
		}
	}
}
