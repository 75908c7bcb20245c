package history

import (
	"fmt"
	"math"
	"slices"
	"time"
)

const never = time.Duration(math.MaxInt64)

// clockSlack is subtracted from the times that depend on a broker's clock. One wrong clock may have
// set such a time and another judged it, and each rounds down to milliseconds.
func (q *Queue) clockSlack() time.Duration { return 2 * (q.ClockError + time.Millisecond) }

// leaseEvidence holds what the history proves about one receipt. The history does not show
// exactly when a lease began or ended. It shows only that it began no later than
// got.Done, and gives lower bounds for its end, so the checks use nothing else. In
// particular, a lease may last longer than promised, as it does after a failover.
type leaseEvidence struct {
	Lease
	// got is the first receive call whose reply contained the lease.
	got Call
	// promised is the latest expiry time that the broker gave for the lease, in a receive's reply
	// or by confirming an extension.
	promised time.Duration
	// ackSent and returnSent are when the first ack, and the first retry, release or
	// reject, were sent for the receipt, whether or not they were answered. returnDue is
	// the earliest time at which such a retry, release or reject allows the record to be
	// delivered again.
	ackSent, returnSent, returnDue time.Duration
}

func (l *leaseEvidence) String() string {
	return fmt.Sprintf("the lease on %q (offset %d, attempt %d) of %s", l.Value, l.Offset, l.Attempt, l.got)
}

// holdsRecordUntil returns the time before which no later lease on the same record
// can begin. Acks do not count here, because no lease at all may follow an ack that
// took effect. That includes the late ack of another worker.
func (l *leaseEvidence) holdsRecordUntil() time.Duration { return min(l.promised, l.returnSent) }

// holdsKeyUntil returns the time before which no later lease can begin on any record with
// the same record key. Only this lease's own ack can end it early. While a record with a
// key is leased, the queue refuses acks from that record's earlier leases.
func (l *leaseEvidence) holdsKeyUntil() time.Duration { return min(l.holdsRecordUntil(), l.ackSent) }

// recordEvidence holds what the history proves about one record in the queue.
type recordEvidence struct {
	DeliveryConstraints
	Record
	leases []*leaseEvidence
	// acked is the first call in which a broker confirmed an ack of the record, or nil.
	acked *Call
	// died is when the record first became a dead record, if the queue ever listed it as one.
	died time.Duration
}

// evidenceByValue collects the queue's events by the value of the record that they concern.
func (q *Queue) evidenceByValue() map[string]*recordEvidence {
	jobs, leases := map[string]*recordEvidence{}, map[string]*leaseEvidence{}
	jobOf := func(value string) *recordEvidence {
		return loadOrStore(jobs, value, &recordEvidence{DeliveryConstraints: q.Jobs[value], died: never})
	}
	for _, receive := range q.Receives {
		for _, given := range receive.Leases {
			l := leases[given.Receipt]
			if l == nil {
				l = &leaseEvidence{Lease: given, got: receive.Call, ackSent: never, returnSent: never, returnDue: never}
				j := jobOf(given.Value)
				j.Record, j.leases, leases[given.Receipt] = given.Record, append(j.leases, l), l
			} else if receive.Done < l.got.Done {
				l.got = receive.Call
			}
			l.promised = max(l.promised, given.Expires-q.clockSlack())
		}
	}
	for _, report := range q.Reports {
		for _, receipt := range report.Receipts {
			if l := leases[receipt]; l != nil {
				q.addReportToEvidence(report, jobs[l.Value], l)
			}
		}
	}
	for _, death := range q.Deaths {
		j := jobOf(death.Value)
		j.died = min(j.died, death.At-q.clockSlack())
	}
	return jobs
}

func (q *Queue) addReportToEvidence(r LeaseReport, j *recordEvidence, l *leaseEvidence) {
	if slices.Contains(r.Stale, l.Receipt) {
		return
	}
	switch confirmed := r.Error == ""; r.Action {
	case Ack:
		l.ackSent = min(l.ackSent, r.Sent)
		if confirmed && (j.acked == nil || r.Done < j.acked.Done) {
			j.acked = &r.Call
		}
	case Extend:
		if confirmed {
			l.promised = max(l.promised, r.Sent+r.Length-q.clockSlack())
		}
	case Retry, Release, Reject:
		due := r.Sent
		if r.Action == Retry && l.Attempt < q.MaxAttempts { // A retry of the last attempt makes the record dead, and a redrive ignores the delay.
			due += r.Length - q.clockSlack()
		}
		l.returnSent, l.returnDue = min(l.returnSent, r.Sent), min(l.returnDue, due)
	}
}

// mayBeAcked reports whether any ack of the record may have taken effect.
func (j *recordEvidence) mayBeAcked() bool {
	return slices.ContainsFunc(j.leases, func(l *leaseEvidence) bool { return l.ackSent != never })
}

// blocksKeyUntil returns the time until which the record certainly blocked later records
// with the same key. A record stops blocking them when it is done or dead. If it was
// never listed as dead, it was never redriven, so it blocked them through all of its
// leases. That also holds for a record that died unnoticed and then got a late ack.
func (j *recordEvidence) blocksKeyUntil() (until time.Duration) {
	if j.died != never {
		return j.died
	}
	for _, l := range j.leases {
		until = max(until, l.holdsKeyUntil())
	}
	return until
}

// mustBeDeliveredBefore reports whether the queue must deliver j before later, which has the
// same key and a higher offset. That need not hold if j is delayed, because a record
// takes its place in its key's order only when it is due.
func (j *recordEvidence) mustBeDeliveredBefore(later *recordEvidence, clockSlack time.Duration) bool {
	return !j.Delayed || j.leases[0].Due+clockSlack < later.NotBefore
}
