package history

import (
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	// clockSlack is subtracted from the times that depend on a broker's clock. The
	// brokers share the clients' clock, but round it down to milliseconds.
	clockSlack = 2 * time.Millisecond
	never      = time.Duration(math.MaxInt64)
)

// lease holds what the history proves about one receipt. The history does not show
// exactly when a lease began or ended. It shows only that it began no later than
// got.Done, and gives lower bounds for its end, so the checks use nothing else. In
// particular, a lease may last longer than promised, as it does after a failover.
type lease struct {
	Lease
	// got is the call that returned the lease first.
	got Call
	// promised is the latest end that a reply stated or an extension confirmed.
	promised time.Duration
	// ackSent and returnSent are when the first ack, and the first retry, release or
	// reject, were sent for the receipt, whether or not they were answered.
	// returnDue is the earliest time at which one of the latter lets the record return.
	ackSent, returnSent, returnDue time.Duration
}

func (l *lease) String() string {
	return fmt.Sprintf("the lease on %q (offset %d, attempt %d) of %s", l.Value, l.Offset, l.Attempt, l.got)
}

// holdsRecordUntil returns the time before which no later lease on the same record
// can begin. Acks do not count here, because no lease at all may follow an ack that
// took effect. That includes the late ack of another worker.
func (l *lease) holdsRecordUntil() time.Duration { return min(l.promised, l.returnSent) }

// holdsKeyUntil returns the time before which no later lease on the same key can
// begin. Only the lease's own ack counts, because a late ack is stale while a record
// with a key is leased.
func (l *lease) holdsKeyUntil() time.Duration { return min(l.holdsRecordUntil(), l.ackSent) }

// job holds what the history proves about one record in the queue.
type job struct {
	Job
	Record
	leases []*lease
	// acked is the confirmed ack that was answered first, if there is one.
	acked *Call
	// died is when the record first died, if the queue ever listed it as dead.
	died time.Duration
}

// jobs collects the queue's events by the value of the record that they concern.
func (q *Queue) jobs() map[string]*job {
	jobs, leases := map[string]*job{}, map[string]*lease{}
	jobOf := func(value string) *job {
		return setIfAbsent(jobs, value, &job{Job: q.Jobs[value], died: never})
	}
	for _, receive := range q.Receives {
		for _, given := range receive.Leases {
			l := leases[given.Receipt]
			if l == nil {
				l = &lease{Lease: given, got: receive.Call, ackSent: never, returnSent: never, returnDue: never}
				j := jobOf(given.Value)
				j.Record, j.leases, leases[given.Receipt] = given.Record, append(j.leases, l), l
			} else if receive.Done < l.got.Done {
				l.got = receive.Call
			}
			l.promised = max(l.promised, given.Expires-clockSlack)
		}
	}
	for _, report := range q.Reports {
		for _, receipt := range report.Receipts {
			if l := leases[receipt]; l != nil {
				q.applyReport(report, jobs[l.Value], l)
			}
		}
	}
	for _, death := range q.Deaths {
		j := jobOf(death.Value)
		j.died = min(j.died, death.At-clockSlack)
	}
	return jobs
}

func (q *Queue) applyReport(r Report, j *job, l *lease) {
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
			l.promised = max(l.promised, r.Sent+r.Length-clockSlack)
		}
	case Retry, Release, Reject:
		due := r.Sent
		if r.Action == Retry && l.Attempt < q.MaxAttempts { // After the last attempt, a redrive can come at once.
			due += r.Length - clockSlack
		}
		l.returnSent, l.returnDue = min(l.returnSent, r.Sent), min(l.returnDue, due)
	}
}

// mayBeDone reports whether any ack of the record may have taken effect.
func (j *job) mayBeDone() bool {
	return slices.ContainsFunc(j.leases, func(l *lease) bool { return l.ackSent != never })
}

// inLineUntil returns the time before which a record with a key cannot have left its
// key's line. A record leaves when it is done or dead. If it was never listed as dead,
// it was never redriven, so it left only after all of its leases. That also holds for
// a record that died unnoticed and then got a late ack.
func (j *job) inLineUntil() (until time.Duration) {
	if j.died != never {
		return j.died
	}
	for _, l := range j.leases {
		until = max(until, l.holdsKeyUntil())
	}
	return until
}

// joinsLineBefore reports whether j certainly joined the line of its key before a
// record at a higher offset did. A delayed record joins only when it is due.
func (j *job) joinsLineBefore(later *job) bool {
	return !j.Delayed || j.leases[0].Due+clockSlack < later.NotBefore
}
