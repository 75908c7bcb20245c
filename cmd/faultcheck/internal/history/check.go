package history

import (
	"fmt"
	"slices"
)

// Kind is a promise that was broken.
type Kind string

// The kinds.
const (
	Lost           Kind = "lost"            // an acknowledged record is on no replica
	Unseen         Kind = "unseen"          // a reader or the group never got an acknowledged record
	Duplicate      Kind = "duplicate"       // one record at two offsets
	Conflict       Kind = "conflict"        // two records at one offset
	RejectedRead   Kind = "rejected-read"   // a rejected record was read or stored
	Phantom        Kind = "phantom"         // a record that nobody sent to the partition
	Reordered      Kind = "reordered"       // a producer's records out of order, or a share torn apart
	ReaderSkip     Kind = "reader-skip"     // a fetch did not go on where it should
	GroupSkip      Kind = "group-skip"      // the group passed records that it had not acknowledged
	GroupRewind    Kind = "group-rewind"    // the group got records below a confirmed commit
	EndWentBack    Kind = "end-went-back"   // an end offset below what was known to be committed
	ReplicasDiffer Kind = "replicas-differ" // a replica lacks, or differs in, committed records
	NoProgress     Kind = "no-progress"     // the cluster did not recover
	Crash          Kind = "crash"           // a process ended unasked
	Vacuous        Kind = "vacuous"         // the run tested too little to pass
)

// Anomaly is the first case of a kind, and the number of cases.
type Anomaly struct {
	Kind  Kind
	First string
	Cases int
}

func (a Anomaly) String() string { return fmt.Sprintf("%s (%d): %s", a.Kind, a.Cases, a.First) }

// Check returns what is wrong with a history.
func Check(h *History) []Anomaly {
	j := &judge{History: h}
	for partition := range h.Partitions {
		p := newPartition(j, partition)
		p.checkSightings()
		p.checkAcknowledged()
		p.checkOrder()
		p.checkReaders()
		p.checkGroup()
		p.checkEnds()
		p.checkReplicas()
		p.checkProgress()
	}
	for _, stall := range h.Stalls {
		j.report(NoProgress, "%s", stall)
	}
	for _, crash := range h.Crashes {
		j.report(Crash, "%s", crash)
	}
	j.checkSubstance()
	return j.anomalies
}

type judge struct {
	*History
	anomalies []Anomaly
}

func (j *judge) report(kind Kind, format string, args ...any) {
	if i := slices.IndexFunc(j.anomalies, func(a Anomaly) bool { return a.Kind == kind }); i >= 0 {
		j.anomalies[i].Cases++
		return
	}
	j.anomalies = append(j.anomalies, Anomaly{kind, fmt.Sprintf(format, args...), 1})
}

// checkSubstance wants each part of the workload to have had some success
// before the faults were over.
func (j *judge) checkSubstance() {
	early := func(c Call) bool { return c.Done < j.Healed }
	gotRecords := func(r Read) bool { return early(r.Call) && len(r.Records) > 0 }
	require := func(what string, happened bool) {
		if !happened {
			j.report(Vacuous, "no %s before healing", what)
		}
	}
	require("acknowledged write", slices.ContainsFunc(j.Writes, func(w Write) bool { return early(w.Call) && w.Outcome == Written }))
	require("record was fetched", slices.ContainsFunc(j.Reads, gotRecords))
	require("record was delivered to the group", slices.ContainsFunc(j.Deliveries, gotRecords))
	require("group commit", slices.ContainsFunc(j.Commits, func(c Commit) bool { return early(c.Call) && c.Confirmed }))
	require("end offset", slices.ContainsFunc(j.Ends, func(e End) bool { return early(e.Call) }))
}

func (c Call) String() string {
	return fmt.Sprintf("%s through broker %d at %.3f-%.3f s", c.Client, c.Broker, c.Sent.Seconds(), c.Done.Seconds())
}

// partition is one partition's part of a history.
type partition struct {
	judge             *judge
	number            int
	writes, written   []Write
	reads, deliveries []Read
	ends              []End
	commits           []Commit
	replicas          []Replica

	// committed is the highest end that any reply has implied. Past it, a
	// replica may hold records that are still to be committed or cut.
	committed *tide
	// offsets has the place at which each value was first seen.
	offsets map[string]int64
}

func newPartition(j *judge, number int) *partition {
	p := &partition{
		judge: j, number: number, offsets: map[string]int64{},
		writes:     filter(j.Writes, func(w Write) bool { return w.Partition == number }),
		reads:      filter(j.Reads, func(r Read) bool { return r.Partition == number }),
		deliveries: filter(j.Deliveries, func(r Read) bool { return r.Partition == number }),
		ends:       filter(j.Ends, func(e End) bool { return e.Partition == number }),
		commits:    filter(j.Commits, func(c Commit) bool { return c.Partition == number }),
		replicas:   filter(j.Replicas, func(r Replica) bool { return r.Partition == number }),
	}
	p.written = filter(p.writes, func(w Write) bool { return w.Outcome == Written })
	p.committed = p.impliedEnds()
	return p
}

func (p *partition) report(kind Kind, format string, args ...any) {
	p.judge.report(kind, "partition %d: %s", p.number, fmt.Sprintf(format, args...))
}

func (p *partition) checkProgress() {
	if !slices.ContainsFunc(p.written, func(w Write) bool { return w.Sent > p.judge.Healed }) {
		p.report(NoProgress, "no write was acknowledged after healing")
	}
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}
