package scheduler

import "github.com/millrace-mq/millrace/cluster/internal/meta"

// Record is what the scheduler keeps of a record in the topic.
type Record struct {
	ID
	// Key is a hash of the record's partition and key. Records with the same Key are
	// delivered one at a time, in order. 0 means that the record waits for no other.
	Key uint64
	// AppendTime is when the record was stored. DeliverAt is its delivery time, or 0.
	AppendTime, DeliverAt int64
	SizeBytes             int
}

// FirstUnreadOffset returns the first offset of a partition that the queue has not read.
func (s *Scheduler) FirstUnreadOffset(partition int) meta.EpochPosition {
	p := s.getOrAddPartition(partition)
	return meta.EpochPosition{Partition: partition, Offset: p.next, Epoch: p.epoch}
}

// CountOpen returns the number of a partition's open records with offsets in [from, to).
func (s *Scheduler) CountOpen(partition int, from, to int64) (count int64) {
	for r := range s.getOrAddPartition(partition).openRecordsFrom(from) {
		if r.offset >= to {
			break
		}
		count++
	}
	return count
}

// SkipUnmatched moves a partition's position forward, past records that the queue's filter
// does not match. The filter could not be evaluated on filterErrors of them.
func (s *Scheduler) SkipUnmatched(to meta.EpochPosition, filterErrors int) {
	if to != s.FirstUnreadOffset(to.Partition) {
		s.logAndApply(&logEntry{kind: kindPosition, partition: int64(to.Partition), offset: to.Offset, epoch: int64(to.Epoch), count: int64(filterErrors)}, nil)
	}
}

// Open takes in the record at its partition's position, and reports whether it is due.
func (s *Scheduler) Open(r Record, now int64) (due bool) {
	s.wakeDueRecords(now) // An earlier record that is due joins its line first.
	e := logEntry{
		kind: kindOpen, partition: int64(r.Partition), offset: r.Offset, key: int64(r.Key),
		due: max(r.AppendTime, r.DeliverAt), size: int64(r.SizeBytes), state: int64(ready),
	}
	if r.DeliverAt > now {
		e.due, e.state = r.DeliverAt, int64(delayed)
	}
	readyBefore := s.ready.Len()
	if s.logAndApply(&e, nil); s.unreadWanted > 0 && s.ready.Len() > readyBefore {
		s.unreadWanted--
	}
	return r.DeliverAt <= now
}

// ExpireBefore takes note that retention has removed a partition's records before start.
// It returns how many of them the queue had not finished.
func (s *Scheduler) ExpireBefore(partition int, start int64) (count int64) {
	p, before := s.getOrAddPartition(partition), s.expired
	affected := p.next < start
	for r := range p.openRecordsFrom(0) {
		if affected = affected || r.offset < start && r.state != leased; affected || r.offset >= start {
			break
		}
	}
	if affected {
		s.logAndApply(&logEntry{kind: kindExpire, partition: int64(partition), offset: start}, nil)
	}
	return s.expired - before
}

// Rewind moves a partition's position back, because the topic has lost the records
// from there on. It forgets those records, and their receipts become stale.
func (s *Scheduler) Rewind(to meta.EpochPosition) { s.forgetRecordsAndSeek(to.Offset, to) }

// Reset moves a partition's position anywhere. It forgets all of the partition's
// open records, and all of its receipts become stale.
func (s *Scheduler) Reset(to meta.EpochPosition) { s.forgetRecordsAndSeek(0, to) }

func (s *Scheduler) forgetRecordsAndSeek(from int64, to meta.EpochPosition) {
	s.logAndApply(&logEntry{kind: kindForget, partition: int64(to.Partition), offset: from, lease: s.nextLease}, nil)
	s.SkipUnmatched(to, 0)
}

// SetHold keeps a partition's records from being leased, or allows it again. A hold
// is for a partition that cannot be read at present, and is not logged.
func (s *Scheduler) SetHold(partition int, onHold bool) {
	p := s.getOrAddPartition(partition)
	if p.onHold == onHold {
		return
	}
	forReady := func(f func(*openRecord)) {
		for r := range p.openRecordsFrom(0) {
			if r.state == ready {
				f(r)
			}
		}
	}
	forReady(s.leaveHeap)
	p.onHold = onHold
	forReady(s.enterHeap)
}
