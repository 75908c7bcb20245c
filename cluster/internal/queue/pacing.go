package queue

import "time"

const (
	// maxUnawaitedDelay is how long entries that no caller is waiting for may wait for a later write.
	maxUnawaitedDelay = 10 * time.Millisecond
	// maxGatherTime is how long after a write the next one may wait for the same workers to come back.
	maxGatherTime = 2 * time.Millisecond
)

// commitPacer decides whether a round writes its entries at once, or leaves them to share the
// write of a later round. Sharing saves an fsync in two common cases:
//
//   - A receive has brought acks and waits for records. Its leases can share a write with those acks.
//   - A write has just answered many busy workers. If the first to come back got a write of its
//     own, all the others would have to wait for that write before theirs could begin.
type commitPacer struct {
	// lastWrite is when the latest write ended, and lastCallers is how many callers it answered.
	lastWrite   time.Time
	lastCallers int
	// unawaitedSince is when a round first left entries unwritten, or the zero time.
	unawaitedSince time.Time
}

// nextWriteTime returns when to write the pending entries, for which the given number of callers wait.
func (p *commitPacer) nextWriteTime(callers int, now time.Time) time.Time {
	switch {
	case callers == 0:
		if p.unawaitedSince.IsZero() {
			p.unawaitedSince = now
		}
		return p.unawaitedSince.Add(maxUnawaitedDelay)
	case callers < p.lastCallers*3/4:
		return p.lastWrite.Add(maxGatherTime)
	}
	return now
}

// recordWrite takes note of a write that has ended.
func (p *commitPacer) recordWrite(callers int, now time.Time) {
	*p = commitPacer{lastWrite: now, lastCallers: callers}
}
