package history

import (
	"fmt"
	"slices"
)

// Kind names a guarantee that a run found to be violated.
type Kind string

// The kinds.
const (
	Lost           Kind = "lost"            // an acknowledged record is on no replica
	Unseen         Kind = "unseen"          // a reader or the group never got an acknowledged record
	Duplicate      Kind = "duplicate"       // one record at two offsets
	Conflict       Kind = "conflict"        // two records at one offset
	RejectedRead   Kind = "rejected-read"   // a record whose write was rejected was read or stored
	Phantom        Kind = "phantom"         // a record was read or stored that no producer sent to the partition
	Reordered      Kind = "reordered"       // a producer's records are out of order, or a partition batch is not contiguous
	ReaderSkip     Kind = "reader-skip"     // a fetch did not return consecutive offsets from where it should start
	GroupSkip      Kind = "group-skip"      // the group skipped records that it had not acknowledged
	GroupRewind    Kind = "group-rewind"    // the group received records below a confirmed commit
	EndWentBack    Kind = "end-went-back"   // a broker reported an end offset below one known to be committed
	ReplicasDiffer Kind = "replicas-differ" // a replica lacks, or differs in, committed records
	Damaged        Kind = "damaged"         // a data folder fails "millrace log verify"
	QueueLost      Kind = "queue-lost"      // no worker finished an acknowledged record
	AfterAck       Kind = "after-ack"       // the queue delivered a record after confirming its ack
	DoubleLease    Kind = "double-lease"    // two leases were live at once on a record or a key
	KeyOrder       Kind = "key-order"       // a record was delivered before an earlier one with its key had left the line
	Early          Kind = "early"           // a record was delivered before its time
	NoProgress     Kind = "no-progress"     // the cluster did not recover
	Crash          Kind = "crash"           // a process exited without being told to
	Vacuous        Kind = "vacuous"         // too few operations succeeded for the run to prove anything
)

// Anomaly summarizes the violations of one Kind. First describes the first
// violation, and Cases is the number of violations.
type Anomaly struct {
	Kind  Kind
	First string
	Cases int
}

func (a Anomaly) String() string { return fmt.Sprintf("%s (%d): %s", a.Kind, a.Cases, a.First) }

// Check returns the anomalies in a history, at most one for each Kind.
func Check(h *History) []Anomaly {
	ch := &checker{History: h, jobs: h.Queue.jobs()}
	for partition := range h.Partitions {
		p := newPartition(ch, partition)
		p.checkObservations()
		p.checkAcknowledged()
		p.checkOrder()
		p.checkReaders()
		p.checkGroup()
		p.checkEnds()
		p.checkReplicas()
		p.checkProgress()
		p.checkQueue()
	}
	ch.checkAcks()
	ch.checkQueueLog()
	for _, damage := range h.Damage {
		ch.report(Damaged, "%s", damage)
	}
	for _, stall := range h.Stalls {
		ch.report(NoProgress, "%s", stall)
	}
	for _, crash := range h.Crashes {
		ch.report(Crash, "%s", crash)
	}
	ch.checkNotVacuous()
	return ch.anomalies
}

type checker struct {
	*History
	jobs      map[string]*job
	anomalies []Anomaly
}

func (ch *checker) report(kind Kind, format string, args ...any) {
	if i := slices.IndexFunc(ch.anomalies, func(a Anomaly) bool { return a.Kind == kind }); i >= 0 {
		ch.anomalies[i].Cases++
		return
	}
	ch.anomalies = append(ch.anomalies, Anomaly{kind, fmt.Sprintf(format, args...), 1})
}

// checkNotVacuous reports a Vacuous anomaly unless each part of the workload
// succeeded at least once before the last fault was healed.
func (ch *checker) checkNotVacuous() {
	early := func(c Call) bool { return c.Done < ch.Healed }
	gotRecords := func(r Read) bool { return early(r.Call) && len(r.Records) > 0 }
	require := func(what string, happened bool) {
		if !happened {
			ch.report(Vacuous, "no %s before healing", what)
		}
	}
	require("acknowledged write", slices.ContainsFunc(ch.Writes, func(w Write) bool { return early(w.Call) && w.Outcome == Written }))
	require("record was fetched", slices.ContainsFunc(ch.Reads, gotRecords))
	require("record was delivered to the group", slices.ContainsFunc(ch.Deliveries, gotRecords))
	require("group commit", slices.ContainsFunc(ch.Commits, func(c Commit) bool { return early(c.Call) && c.Confirmed }))
	require("ack to the queue", slices.ContainsFunc(ch.Queue.Reports, func(r Report) bool { return early(r.Call) && r.Action == Ack && r.Error == "" }))
	require("end offset", slices.ContainsFunc(ch.Ends, func(e End) bool { return early(e.Call) }))
}

func (c Call) String() string {
	return fmt.Sprintf("%s through broker %d at %.3f-%.3f s", c.Client, c.Broker, c.Sent.Seconds(), c.Done.Seconds())
}

// partition holds the events of a history that concern one partition.
type partition struct {
	checker           *checker
	number            int
	writes, written   []Write
	reads, deliveries []Read
	ends              []End
	commits           []Commit
	replicas          []Replica

	// committed tracks the highest end offset that any reply to a client has shown
	// to be committed. Beyond that offset, a replica may hold records that have yet
	// to be committed or truncated.
	committed *offsetTimeline
	// offsets maps each record value to the offset at which it was first observed.
	offsets map[string]int64
}

func newPartition(ch *checker, number int) *partition {
	p := &partition{
		checker: ch, number: number, offsets: map[string]int64{},
		writes:     filter(ch.Writes, func(w Write) bool { return w.Partition == number }),
		reads:      filter(ch.Reads, func(r Read) bool { return r.Partition == number }),
		deliveries: filter(ch.Deliveries, func(r Read) bool { return r.Partition == number }),
		ends:       filter(ch.Ends, func(e End) bool { return e.Partition == number }),
		commits:    filter(ch.Commits, func(c Commit) bool { return c.Partition == number }),
		replicas:   filter(ch.Replicas, func(r Replica) bool { return r.Partition == number }),
	}
	p.written = filter(p.writes, func(w Write) bool { return w.Outcome == Written })
	p.committed = p.impliedEnds()
	return p
}

func (p *partition) report(kind Kind, format string, args ...any) {
	p.checker.report(kind, "partition %d: %s", p.number, fmt.Sprintf(format, args...))
}

func (p *partition) checkProgress() {
	if !slices.ContainsFunc(p.written, func(w Write) bool { return w.Sent > p.checker.Healed }) {
		p.report(NoProgress, "no write was acknowledged after healing")
	}
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}
