package scheduler

import "slices"

// Request asks the scheduler to lease ready records to one worker.
type Request struct {
	// Key identifies the receive, and must not be empty. A later request with the
	// same Key is a repeat for as long as any of the receive's leases lasts.
	Key string `json:"key"`
	// Caller identifies one request of a client, however often brokers retry it.
	Caller string `json:"caller"`
	// Try counts those retries. Only the reply to the latest try can reach the client.
	Try int `json:"try"`
	// Limit and MaxBytes bound the reply. Its first record may be of any size.
	Limit    int   `json:"limit"`
	MaxBytes int64 `json:"max_bytes"`
	LeaseMS  int64 `json:"lease_ms"`
}

// Receipt identifies one lease on one record.
type Receipt struct {
	ID
	// Lease is the number of the receive that made the lease.
	Lease int64 `json:"lease"`
}

// Lease is a record that a worker holds.
type Lease struct {
	Receipt
	// Attempt counts the record's deliveries, from 1.
	Attempt int   `json:"attempt"`
	End     int64 `json:"end"`
}

func (r *openRecord) lease() Lease {
	return Lease{Receipt: Receipt{ID: r.id(), Lease: r.receive.number}, Attempt: int(r.attempts), End: r.leaseEnd}
}

// leasableCount returns how many records a request can get without exceeding a limit on their number.
func (s *Scheduler) leasableCount(q Request) int {
	return min(q.Limit, s.Settings.MaxInFlight-s.leased.Len())
}

// HasEnoughReadyFor reports whether a request should be answered without opening more records.
func (s *Scheduler) HasEnoughReadyFor(q Request) bool {
	if s.unreadWanted > 0 && s.CanLease() {
		return false
	}
	first := s.ready.first()
	return s.ready.Len() >= s.leasableCount(q) || s.readyBytes >= q.MaxBytes || first != nil && first.alone
}

// LeasesOfEarlierReceive returns the leases that an earlier request with the same key got and still
// holds.
func (s *Scheduler) LeasesOfEarlierReceive(q Request) []Lease {
	earlier := s.receives[q.Key]
	if earlier == nil {
		return nil
	}
	if earlier.caller != q.Caller {
		earlier.caller = ""
	}
	earlier.latestTry = max(earlier.latestTry, q.Try)
	var leases []Lease
	for _, r := range s.leasedTo(earlier) {
		leases = append(leases, r.lease())
	}
	return leases
}

func (s *Scheduler) leasedTo(to *activeReceive) []*openRecord {
	var records []*openRecord
	for _, r := range s.leased.records {
		if r.receive == to {
			records = append(records, r)
		}
	}
	slices.SortFunc(records, byDue)
	return records
}

// Receive leases the ready records that have been due the longest, or answers a repeat.
// A record whose last lease ran out is leased alone, so that a record that crashes
// workers does not use up the attempts of others.
func (s *Scheduler) Receive(q Request, now int64) []Lease {
	if leases := s.LeasesOfEarlierReceive(q); leases != nil {
		return leases
	}
	count := min(s.leasableCount(q), s.ready.Len())
	if count <= 0 {
		return nil
	}
	s.logAndApply(&logEntry{kind: kindReceive, lease: s.nextLease, text: q.Key, time: now + q.LeaseMS, length: q.LeaseMS}, nil)
	leases, bytes := make([]Lease, 0, count), int64(0)
	for len(leases) < count {
		r := s.ready.first()
		if bytes += int64(r.sizeBytes); len(leases) > 0 && (r.alone || bytes > q.MaxBytes) {
			break
		}
		s.logAndApply(&logEntry{kind: kindLease}, r)
		r.receive.caller, r.receive.latestTry = q.Caller, q.Try
		if leases = append(leases, r.lease()); r.alone {
			break
		}
	}
	s.limitConsecutiveRetries(leases)
	return leases
}

// maxRetriedInARow is the number of replies that retries may fill before unread records get a turn.
const maxRetriedInARow = 4

// limitConsecutiveRetries keeps retries from shutting out the unread records. Records that fail
// again and again could otherwise fill every reply, and the queue would never have a reason to read
// on.
func (s *Scheduler) limitConsecutiveRetries(leases []Lease) {
	s.unreadWanted = 0
	if leases[0].Attempt == 1 {
		s.retriedInARow = 0
	} else if s.retriedInARow++; s.retriedInARow == maxRetriedInARow {
		s.retriedInARow, s.unreadWanted = 0, len(leases)
	}
}

// LeasesMayBeShared reports whether another caller, or a later try of this one, may have been given
// the request's leases too. There is no other caller if the request's Key is its Caller, because
// nobody else knows that key.
func (s *Scheduler) LeasesMayBeShared(q Request) bool {
	earlier := s.receives[q.Key]
	return earlier != nil && (earlier.caller != q.Caller && q.Key != q.Caller || earlier.latestTry > q.Try)
}

// ReleaseUnlessShared releases the leases of a request whose reply was not sent, unless
// LeasesMayBeShared is true for it.
func (s *Scheduler) ReleaseUnlessShared(q Request) {
	if abandoned := s.receives[q.Key]; abandoned != nil && !s.LeasesMayBeShared(q) {
		for _, r := range s.leasedTo(abandoned) {
			s.logAndApply(&logEntry{kind: kindRelease}, r)
		}
	}
}

// CanLease reports whether the queue is running and has fewer than MaxInFlight leases.
func (s *Scheduler) CanLease() bool { return s.leased.Len() < s.Settings.MaxInFlight }
