// Package scheduler decides which records of a work queue go to which worker,
// and when. It is a pure state machine: commands and the time go in, and leases
// and log entries come out. It does no I/O and reads no clock.
//
// Every command that changes the state does so by applying entries, which
// TakeEntries returns. Replaying them in order, from the beginning or from a
// Snapshot, rebuilds the state. The caller must commit a command's entries
// before it tells anyone the command's result.
//
// A record is open from Open until it is done, discarded or expired:
//
//	delayed ──► blocked ──► ready ──► leased ──► finished
//	               ▲          ▲         │
//	               │       backoff ◄────┤
//	               └─────── dead ◄──────┘
//
// In an ordered queue, the records that have the same key and partition form a
// line. Only the first record of a line can be ready, leased or backing off, and
// the others are blocked. Delayed and dead records are in no line.
//
// All times are epoch milliseconds.
package scheduler

import (
	"maps"
	"math"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// GraceMS is how long a new owner waits, at most, before it ends a lease.
const GraceMS = 10_000

// ID identifies a record in the queue's topic.
type ID struct {
	Partition int   `json:"partition"`
	Offset    int64 `json:"offset"`
}

// Settings are the settings of a queue that the scheduler uses. They are not
// part of the logged state, so they may change between any two commands.
type Settings struct {
	// MaxAttempts is the number of failed deliveries after which a record is dead. 0 means no limit.
	MaxAttempts                int
	BackoffMinMS, BackoffMaxMS int64
	// MaxInFlight is the most records that are leased at once. 0 pauses the queue.
	MaxInFlight int
	// ReleaseExpiredLeases makes a lease that runs out cost no attempt. It is for a queue whose
	// worker is its own owner, where only a broker's failure lets a lease run out.
	ReleaseExpiredLeases bool
}

// Scheduler is the state of one queue. It is not safe for concurrent use.
type Scheduler struct {
	Settings Settings

	partitions []*partition
	// lines maps the hash of a record key to the last of the records that have this key and wait to
	// be delivered in order.
	lines map[uint64]*openRecord
	// receives holds the receives that have a live lease, by their idempotency keys.
	receives map[string]*activeReceive

	// ready holds the ready records of the partitions that are not on hold,
	// and readyBytes is their total size.
	ready      timeHeap
	readyBytes int64
	waiting    timeHeap // the delayed records and those that back off
	leased     timeHeap

	inState                     [stateCount]int64
	done, expired, filterErrors int64
	// nextLease is the lease number that the next receive gets. It is higher than every earlier
	// one.
	nextLease int64
	// peakOpen is the most records that were open since the containers were last shrunk.
	peakOpen int64
	// retriedInARow counts the latest replies that began with a record that had failed before.
	// unreadWanted is the number of records to read and make ready before the next reply.
	retriedInARow, unreadWanted int

	// reusable holds finished records that nothing else refers to.
	reusable []*openRecord

	// leasing is the latest kindReceive entry. It applies to the kindLease entries that follow it.
	leasing logEntry
	// leasingTo caches the result of getOrAddLatestReceive.
	leasingTo *activeReceive
	// errorTexts lists the error messages of the snapshot that is being replayed. Later entries of
	// the snapshot refer to them by number.
	errorTexts []string
	// entries holds the encoded entries that TakeEntries has not returned yet.
	entries []byte
}

// New returns the scheduler of a queue that has read nothing yet. It begins at
// the given positions, and at offset 0 in every other partition.
func New(starts []meta.EpochPosition) *Scheduler {
	s := &Scheduler{lines: map[uint64]*openRecord{}, receives: map[string]*activeReceive{}, nextLease: 1}
	s.leased.byLeaseEnd = true
	for _, start := range starts {
		p := s.getOrAddPartition(start.Partition)
		p.next, p.epoch = start.Offset, start.Epoch
	}
	return s
}

// Resume prepares a replayed scheduler for commands, under the given leader epoch
// of the queue's log. Lease numbers start from the epoch, so they are never used
// twice, even if the log has lost its end.
func (s *Scheduler) Resume(epoch int32, now int64) {
	s.nextLease, s.errorTexts = max(s.nextLease, int64(epoch)<<32), nil
	s.ExtendLeasesByGrace(now)
}

// ExtendLeasesByGrace makes every lease last at least GraceMS from now, or its own length
// if that is shorter. Call it when workers may have been unable to reach the queue.
func (s *Scheduler) ExtendLeasesByGrace(now int64) {
	for _, r := range s.leased.records {
		r.leaseEnd = max(r.leaseEnd, now+min(GraceMS, int64(r.leaseMS)))
	}
	s.leased.reorder()
}

// TakeEntries returns the entries that commands have made since it was last
// called. The bytes are valid until the next command.
func (s *Scheduler) TakeEntries() []byte {
	entries := s.entries
	if s.entries = entries[:0]; cap(entries) > 1<<20 {
		s.entries = nil
	}
	return entries
}

// PendingBytes returns the size of what TakeEntries would return.
func (s *Scheduler) PendingBytes() int { return len(s.entries) }

// maxExpiriesPerCall bounds the entries that one call of Advance makes.
const maxExpiriesPerCall = 10_000

// errLeaseExpired is the error of an attempt whose lease ran out.
const errLeaseExpired = "lease expired"

// Advance fails the attempts whose leases have run out, and makes the waiting
// records whose time has come available.
func (s *Scheduler) Advance(now int64) {
	for range maxExpiriesPerCall {
		r := s.leased.first()
		if r == nil || r.leaseEnd > now {
			break
		}
		if s.Settings.ReleaseExpiredLeases {
			s.logAndApply(&logEntry{kind: kindRelease}, r)
		} else {
			s.failAttempt(r, logEntry{text: errLeaseExpired, alone: 1}, s.backoffDelayMS(r), now)
		}
	}
	s.wakeDueRecords(now)
	s.shrinkContainers()
}

func (s *Scheduler) wakeDueRecords(now int64) {
	if r := s.waiting.first(); r != nil && r.due <= now {
		s.logAndApply(&logEntry{kind: kindWake, time: now}, nil)
	}
}

// NextDeadline returns the next time at which Advance has something to do, or math.MaxInt64.
func (s *Scheduler) NextDeadline() int64 {
	next := int64(math.MaxInt64)
	if r := s.leased.first(); r != nil {
		next = r.leaseEnd
	}
	if r := s.waiting.first(); r != nil {
		next = min(next, r.due)
	}
	return next
}

// shrinkContainers frees the memory of the containers once most open records have finished.
// Go's maps and slices keep their largest size otherwise.
func (s *Scheduler) shrinkContainers() {
	open := s.CountOpenRecords()
	if s.peakOpen = max(s.peakOpen, open); s.peakOpen < 4*open+4096 {
		return
	}
	lines := make(map[uint64]*openRecord, len(s.lines))
	maps.Copy(lines, s.lines)
	s.lines, s.peakOpen = lines, open
	for _, h := range []*timeHeap{&s.ready, &s.waiting, &s.leased} {
		h.records = slices.Clone(h.records)
	}
}

// getOrAddPartition returns the state of a partition, and creates it if there is none.
func (s *Scheduler) getOrAddPartition(index int) *partition {
	for len(s.partitions) <= index {
		s.partitions = append(s.partitions, &partition{})
	}
	return s.partitions[index]
}

// findOpenRecord returns an open record, or nil.
func (s *Scheduler) findOpenRecord(id ID) *openRecord {
	if id.Partition < 0 || id.Partition >= len(s.partitions) {
		return nil
	}
	return s.partitions[id.Partition].find(id.Offset)
}

// FreeSpareRecords frees the finished records that are kept to make a busy queue faster.
func (s *Scheduler) FreeSpareRecords() {
	for _, p := range s.partitions {
		if p.finishedCount > len(p.records)/8 {
			s.removeFinished(p, true)
		}
	}
	s.reusable = nil
}
