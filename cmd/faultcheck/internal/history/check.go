package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// AnomalyKind names a guarantee that a run found to be violated.
type AnomalyKind string

// Each of these kinds of anomaly is the violation of one guarantee.
const (
	Lost            AnomalyKind = "lost"             // an acknowledged record is on no replica
	Unseen          AnomalyKind = "unseen"           // a reader or the group never got an acknowledged record
	Duplicate       AnomalyKind = "duplicate"        // one record at two offsets
	Conflict        AnomalyKind = "conflict"         // two records at one offset
	RejectedRead    AnomalyKind = "rejected-read"    // a record whose write was rejected was read or stored
	Phantom         AnomalyKind = "phantom"          // a record was read or stored that no producer sent to the partition
	Reordered       AnomalyKind = "reordered"        // a producer's records are out of order, or a partition batch is not contiguous
	ReaderSkip      AnomalyKind = "reader-skip"      // a fetch did not return consecutive offsets from where it should start
	GroupSkip       AnomalyKind = "group-skip"       // the group skipped records that it had not acknowledged
	GroupRewind     AnomalyKind = "group-rewind"     // the group received records below a confirmed commit
	EndWentBack     AnomalyKind = "end-went-back"    // a broker reported an end offset below one known to be committed
	ReplicasDiffer  AnomalyKind = "replicas-differ"  // a replica lacks, or differs in, committed records
	Damaged         AnomalyKind = "damaged"          // a data folder fails "millrace log verify"
	QueueLost       AnomalyKind = "queue-lost"       // no worker finished an acknowledged record
	AfterAck        AnomalyKind = "after-ack"        // the queue delivered a record after confirming its ack
	DoubleLease     AnomalyKind = "double-lease"     // one record, or two records with the same key, had two leases at once
	KeyOrder        AnomalyKind = "key-order"        // a record was delivered while an earlier one with the same key was unfinished
	Early           AnomalyKind = "early"            // a record was delivered before its delay had passed
	PushID          AnomalyKind = "push-id"          // two pushes of one record have different ids, or two records have the same
	PipeLost        AnomalyKind = "pipe-lost"        // the pipeline never stored an output of an acknowledged record
	PipeDuplicate   AnomalyKind = "pipe-duplicate"   // the pipeline stored an output twice
	PipeOrder       AnomalyKind = "pipe-order"       // the pipeline's outputs are not in the order of their inputs
	NotLinearizable AnomalyKind = "not-linearizable" // the reads and writes of a key behaved unlike any single copy of it
	AckAfterReset   AnomalyKind = "ack-after-reset"  // a group or a queue accepted an ack from before a confirmed reset
	Resurrected     AnomalyKind = "resurrected"      // a record of a deleted topic was read from a new topic of the same name
	NoProgress      AnomalyKind = "no-progress"      // the cluster did not recover
	Crash           AnomalyKind = "crash"            // a process exited without being told to
	Vacuous         AnomalyKind = "vacuous"          // too few operations succeeded for the run to prove anything
)

// Anomaly summarizes the violations of one guarantee. First describes the first
// violation, Events are the parts of the history that show it, and Cases is the number of violations.
type Anomaly struct {
	Kind   AnomalyKind
	First  string
	Events []string
	Cases  int
}

func (a Anomaly) String() string { return fmt.Sprintf("%s (%d): %s", a.Kind, a.Cases, a.First) }

// FindAnomalies returns the anomalies in a history, at most one of each kind.
func FindAnomalies(h *History) []Anomaly {
	ch := &checker{History: h, jobs: h.Queue.evidenceByValue()}
	for partition := range h.Partitions {
		p := newPartitionChecker(ch, partition)
		p.checkRecordsConsistentAndSent()
		p.checkAckedRecordsStoredAndRead()
		p.checkBatchesWholeAndInOrder()
		p.checkFetchOffsets()
		p.checkGroupNeverSkipsOrRewinds()
		p.checkEndOffsetsNeverGoBack()
		p.checkReplicasIdentical()
		p.checkWriteAckedAfterHealing()
		p.checkQueueDeliveries()
		p.checkPush()
		p.checkPipeline()
	}
	ch.checkNoDeliveryAfterAck()
	ch.checkQueueLogReplicas()
	ch.checkScratch()
	ch.checkKeys()
	for _, damage := range h.Damage {
		ch.addAnomaly(Damaged, "%s", damage)
	}
	for _, stall := range h.Stalls {
		ch.addAnomaly(NoProgress, "%s", stall)
	}
	for _, crash := range h.Crashes {
		ch.addAnomaly(Crash, "%s", crash)
	}
	ch.checkEachOperationSucceeded()
	return ch.anomalies
}

type checker struct {
	*History
	jobs      map[string]*recordEvidence
	anomalies []Anomaly
}

func (ch *checker) addAnomaly(kind AnomalyKind, format string, args ...any) {
	if i := slices.IndexFunc(ch.anomalies, func(a Anomaly) bool { return a.Kind == kind }); i >= 0 {
		ch.anomalies[i].Cases++
		return
	}
	ch.anomalies = append(ch.anomalies, Anomaly{kind, fmt.Sprintf(format, args...), ch.eventsAbout(args), 1})
}

// checkEachOperationSucceeded reports a Vacuous anomaly unless each part of the workload
// succeeded at least once before the last fault was healed.
func (ch *checker) checkEachOperationSucceeded() {
	early := func(c Call) bool { return c.Done < ch.Healed }
	gotRecords := func(r Read) bool { return early(r.Call) && len(r.Records) > 0 }
	require := func(what string, happened bool) {
		if !happened {
			ch.addAnomaly(Vacuous, "no %s before healing", what)
		}
	}
	require("acknowledged write", slices.ContainsFunc(ch.Writes, func(w ProduceAttempt) bool { return early(w.Call) && w.Outcome == Written }))
	require("record was fetched", slices.ContainsFunc(ch.Reads, gotRecords))
	require("record was delivered to the group", slices.ContainsFunc(ch.Deliveries, gotRecords))
	require("group commit", slices.ContainsFunc(ch.Commits, func(c GroupCommit) bool { return early(c.Call) && c.Confirmed }))
	require("ack to the queue", slices.ContainsFunc(ch.Queue.Reports, func(r LeaseReport) bool { return early(r.Call) && r.Action == Ack && r.Error == "" }))
	require("end offset", slices.ContainsFunc(ch.Ends, func(e ReportedEndOffset) bool { return early(e.Call) }))
}

func (c Call) String() string {
	return fmt.Sprintf("%s through broker %d at %.3f-%.3f s", c.Client, c.Broker, c.Sent.Seconds(), c.Done.Seconds())
}

// partitionChecker holds the events of a history that concern one partition.
type partitionChecker struct {
	checker           *checker
	number            int
	writes, written   []ProduceAttempt
	reads, deliveries []Read
	ends              []ReportedEndOffset
	commits           []GroupCommit
	replicas          []Replica

	// committed tracks the highest end offset that any reply to a client has shown
	// to be committed. Beyond that offset, a replica may hold records that have yet
	// to be committed or truncated.
	committed *highestOffsetTimeline
	// offsets maps each record value to the offset at which it was first observed.
	offsets map[string]int64
}

func newPartitionChecker(ch *checker, number int) *partitionChecker {
	p := &partitionChecker{
		checker: ch, number: number, offsets: map[string]int64{},
		writes:     filter(ch.Writes, func(w ProduceAttempt) bool { return w.Partition == number }),
		reads:      filter(ch.Reads, func(r Read) bool { return r.Partition == number }),
		deliveries: filter(ch.Deliveries, func(r Read) bool { return r.Partition == number }),
		ends:       filter(ch.Ends, func(e ReportedEndOffset) bool { return e.Partition == number }),
		commits:    filter(ch.Commits, func(c GroupCommit) bool { return c.Partition == number }),
		replicas:   filter(ch.Replicas, func(r Replica) bool { return r.Partition == number }),
	}
	p.written = filter(p.writes, func(w ProduceAttempt) bool { return w.Outcome == Written })
	p.committed = p.committedEndTimeline()
	return p
}

func (p *partitionChecker) addAnomaly(kind AnomalyKind, format string, args ...any) {
	p.checker.addAnomaly(kind, fmt.Sprintf("partition %d: %s", p.number, format), args...)
}

// valuesByOffset returns the values that were observed in the partition, in order.
func (p *partitionChecker) valuesByOffset() []string {
	return slices.SortedFunc(maps.Keys(p.offsets), func(a, b string) int { return cmp.Or(cmp.Compare(p.offsets[a], p.offsets[b]), cmp.Compare(a, b)) })
}

// acknowledgedEnd returns the offset after the last acknowledged record. The records from there on
// need not have reached the queue's workers or the pipeline, because a produce with an unknown outcome
// may have stored them after those had caught up.
func (p *partitionChecker) acknowledgedEnd() (end int64) {
	for _, w := range p.written {
		end = max(end, w.Offset+int64(len(w.Values)))
	}
	return end
}

func (p *partitionChecker) checkWriteAckedAfterHealing() {
	if !slices.ContainsFunc(p.written, func(w ProduceAttempt) bool { return w.Sent > p.checker.Healed }) {
		p.addAnomaly(NoProgress, "no write was acknowledged after healing")
	}
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}
