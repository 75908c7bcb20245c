package scheduler

import (
	"math/rand/v2"
	"slices"
)

// Ack, Retry, Reject, Release and Extend each report whether the receipt is stale. A stale receipt
// changes nothing.

// recordForReceipt returns the open record that a receipt is for, or nil if it has finished.
// live says whether the receipt's lease is the record's current one.
func (s *Scheduler) recordForReceipt(receipt Receipt) (r *openRecord, live, stale bool) {
	if receipt.Partition < 0 || receipt.Partition >= len(s.partitions) || receipt.Lease >= s.nextLease {
		return nil, false, true
	}
	p := s.partitions[receipt.Partition]
	forgotten := func(f forgottenRange) bool { return receipt.Offset >= f.fromOffset && receipt.Lease < f.beforeLease }
	if receipt.Offset >= p.next || slices.ContainsFunc(p.forgotten, forgotten) {
		return nil, false, true
	}
	r = p.find(receipt.Offset)
	return r, r != nil && r.state == leased && r.receive.number == receipt.Lease, false
}

// Ack finishes a record, even if the lease has ended. The exception is a record in a
// key's line that another worker holds by now: finishing it would let the key's next
// record start while that worker is still at work.
func (s *Scheduler) Ack(receipt Receipt) (stale bool) {
	r, live, stale := s.recordForReceipt(receipt)
	switch {
	case r == nil:
		return stale
	case r.state == leased && !live && r.key != 0:
		return true
	}
	s.logAndApply(&logEntry{kind: kindDone}, r)
	return false
}

// UseBackoff is the delay for Retry that stands for the queue's own backoff.
const UseBackoff = -1

// Retry counts the attempt as failed. The record returns after delayMS, or is dead if
// that was its last attempt. If the lease has ended, Retry does nothing.
func (s *Scheduler) Retry(receipt Receipt, delayMS int64, errorText string, now int64) (stale bool) {
	r, live, stale := s.recordForReceipt(receipt)
	if live {
		if delayMS == UseBackoff {
			delayMS = s.backoffDelayMS(r)
		}
		s.failAttempt(r, logEntry{text: errorText}, delayMS, now)
	}
	return stale
}

// RetryUncounted is like Retry, but the attempt does not count, so the record cannot die of it.
// The queue then reads on, so that the next attempt can be at another record.
func (s *Scheduler) RetryUncounted(receipt Receipt, delayMS int64, errorText string, now int64) {
	if r, live, _ := s.recordForReceipt(receipt); live {
		s.logAndApply(&logEntry{kind: kindRelease, due: now + delayMS, time: now, text: errorText}, r)
		s.unreadWanted = max(s.unreadWanted, 1)
	}
}

// RetryUnavailable is for a failure that may be an outage of whatever processes the records. The
// attempt counts only if the record has failed before, and the latest successful delivery began
// after that, at lastSuccess. The record returns no sooner than after minDelayMS.
func (s *Scheduler) RetryUnavailable(receipt Receipt, minDelayMS int64, errorText string, lastSuccess, now int64) {
	if r, live, _ := s.recordForReceipt(receipt); live && r.failure != nil && r.failure.at < lastSuccess {
		s.failAttempt(r, logEntry{text: errorText}, max(minDelayMS, s.backoffDelayMS(r)), now)
	} else {
		s.RetryUncounted(receipt, minDelayMS, errorText, now)
	}
}

// Reject makes the record dead. If the lease has ended, Reject does nothing.
func (s *Scheduler) Reject(receipt Receipt, errorText string, now int64) (stale bool) {
	r, live, stale := s.recordForReceipt(receipt)
	if live {
		s.logAndApply(&logEntry{kind: kindFail, time: now, text: errorText, state: int64(dead)}, r)
	}
	return stale
}

// Release returns the record after delayMS, and does not count the attempt. If the
// lease has ended, Release does nothing.
func (s *Scheduler) Release(receipt Receipt, delayMS, now int64) (stale bool) {
	r, live, stale := s.recordForReceipt(receipt)
	if live {
		e := logEntry{kind: kindRelease}
		if delayMS > 0 {
			e.due = now + delayMS
		}
		s.logAndApply(&e, r)
	}
	return stale
}

// Extend makes the lease end leaseMS from now. If the lease has ended, the receipt is stale.
func (s *Scheduler) Extend(receipt Receipt, leaseMS, now int64) (stale bool) {
	r, live, _ := s.recordForReceipt(receipt)
	if live {
		s.logAndApply(&logEntry{kind: kindExtend, time: now + leaseMS, length: leaseMS}, r)
	}
	return !live
}

// failAttempt completes and emits the entry for a leased record's failed attempt.
func (s *Scheduler) failAttempt(r *openRecord, e logEntry, delayMS, now int64) {
	e.kind, e.time, e.state, e.due = kindFail, now, int64(backoff), now+delayMS
	if limit := s.Settings.MaxAttempts; limit > 0 && int(r.attempts) >= limit {
		e.state, e.due = int64(dead), 0
	}
	s.logAndApply(&e, r)
}

// backoffDelayMS returns how long a leased record waits if its attempt fails. Up to a fifth is
// added at random, so that records that fail together do not return together.
func (s *Scheduler) backoffDelayMS(r *openRecord) int64 {
	wait := s.Settings.BackoffMinMS
	for doublings := r.attempts - 1; doublings > 0 && 0 < wait && wait < s.Settings.BackoffMaxMS; doublings-- {
		wait *= 2
	}
	wait = min(wait, s.Settings.BackoffMaxMS)
	var random rand.PCG
	random.Seed(uint64(r.receive.number), uint64(r.offset)<<16^uint64(r.partition))
	return wait + int64(random.Uint64()%uint64(wait/5+1))
}

// Redrive makes the listed dead records available again, with no attempts used, and
// returns how many there were. Records that are not dead are left alone.
func (s *Scheduler) Redrive(ids []ID, now int64) int {
	return s.logAndApplyToListedDead(ids, logEntry{kind: kindRedrive, time: now})
}

// Discard forgets the listed dead records, and returns how many there were.
func (s *Scheduler) Discard(ids []ID) int {
	return s.logAndApplyToListedDead(ids, logEntry{kind: kindDiscard})
}

// RedriveAll is Redrive for every dead record.
func (s *Scheduler) RedriveAll(now int64) int {
	return s.logAndApplyIfAnyDead(logEntry{kind: kindRedriveAll, time: now})
}

// DiscardAll is Discard for every dead record.
func (s *Scheduler) DiscardAll() int { return s.logAndApplyIfAnyDead(logEntry{kind: kindDiscardAll}) }

func (s *Scheduler) logAndApplyToListedDead(ids []ID, e logEntry) (count int) {
	for _, id := range ids {
		if r := s.findOpenRecord(id); r != nil && r.state == dead {
			s.logAndApply(&e, r)
			count++
		}
	}
	return count
}

func (s *Scheduler) logAndApplyIfAnyDead(e logEntry) int {
	count := int(s.inState[dead])
	if count > 0 {
		s.logAndApply(&e, nil)
	}
	return count
}
