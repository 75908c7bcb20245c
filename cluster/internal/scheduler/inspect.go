package scheduler

import "iter"

// Counts are the numbers of open records in each state, and the totals since the queue was created.
type Counts struct {
	// Available counts the records that are ready or behind another record with their key.
	Available int64 `json:"available"`
	Leased    int64 `json:"leased"`
	// Waiting counts the records that are delayed or backing off.
	Waiting int64 `json:"waiting"`
	Dead    int64 `json:"dead"`

	Done         int64 `json:"done"`
	Expired      int64 `json:"expired"`
	FilterErrors int64 `json:"filter_errors"`
}

// Counts returns the queue's counts.
func (s *Scheduler) Counts() Counts {
	n := &s.inState
	return Counts{
		Available: n[ready] + n[blocked], Leased: n[leased], Waiting: n[delayed] + n[backoff], Dead: n[dead],
		Done: s.done, Expired: s.expired, FilterErrors: s.filterErrors,
	}
}

// CountOpenRecords returns the number of open records, dead ones included.
func (s *Scheduler) CountOpenRecords() int64 {
	c := s.Counts()
	return c.Available + c.Leased + c.Waiting + c.Dead
}

// OldestDue returns the earliest time at which a record that is now available or
// leased became due. It returns 0 if there is no such record.
func (s *Scheduler) OldestDue() (oldest int64) {
	consider := func(r *openRecord) {
		if r != nil && (oldest == 0 || r.due < oldest) {
			oldest = r.due
		}
	}
	consider(s.ready.first())
	for _, r := range s.leased.records {
		consider(r)
	}
	if s.Counts().Available > int64(s.ready.Len()) { // Blocked records and those on hold are in no heap.
		for r := range s.openRecordsFrom(ID{}) {
			if r.state == ready || r.state == blocked {
				consider(r)
			}
		}
	}
	return oldest
}

// State is the state of an open record as users see it. It selects the records that List yields.
type State = string

// List can yield the records that are in one of these states.
const (
	Dead    State = "dead"
	Leased  State = "leased"
	Waiting State = "waiting"
)

var listedAs = [stateCount]State{dead: Dead, leased: Leased, delayed: Waiting, backoff: Waiting}

// Status describes an open record.
type Status struct {
	ID
	// Attempt counts the deliveries so far.
	Attempt int `json:"attempt"`
	// Error and FailedAt describe the latest failed attempt. FailedAt is 0 if there was none.
	Error    string `json:"error"`
	FailedAt int64  `json:"failed_at"`
	// LeaseEnd is set for a leased record, and Due for a waiting one.
	LeaseEnd  int64 `json:"lease_end"`
	Due       int64 `json:"due"`
	SizeBytes int   `json:"size_bytes"`
}

// List yields the records in a state, in order of partition and offset, beginning at from.
func (s *Scheduler) List(state State, from ID) iter.Seq[Status] {
	return func(yield func(Status) bool) {
		for r := range s.openRecordsFrom(from) {
			if listedAs[r.state] != state {
				continue
			}
			status := Status{ID: r.id(), Attempt: int(r.attempts), SizeBytes: int(r.sizeBytes)}
			if r.failure != nil {
				status.Error, status.FailedAt = r.failure.text.Value(), r.failure.at
			}
			switch state {
			case Leased:
				status.LeaseEnd = r.leaseEnd
			case Waiting:
				status.Due = r.due
			}
			if !yield(status) {
				return
			}
		}
	}
}

// openRecordsFrom yields the open records in order of partition and offset, beginning at start.
func (s *Scheduler) openRecordsFrom(start ID) iter.Seq[*openRecord] {
	return func(yield func(*openRecord) bool) {
		for index, offset := start.Partition, start.Offset; index < len(s.partitions); index, offset = index+1, 0 {
			for r := range s.partitions[index].openRecordsFrom(offset) {
				if !yield(r) {
					return
				}
			}
		}
	}
}
