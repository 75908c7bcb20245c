package history

import (
	"fmt"
	"iter"
	"maps"
	"slices"
)

// records yields the values of an acknowledged write, each with its assigned
// offset.
func (w ProduceAttempt) records() iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for i, value := range w.Values {
			if !yield(Record{w.Offset + int64(i), value}) {
				return
			}
		}
	}
}

func (r Replica) String() string { return fmt.Sprintf("the files of broker %d", r.Broker) }

func (r Replica) holds(record Record) bool {
	return record.Offset >= 0 && record.Offset < int64(len(r.Records)) && r.Records[record.Offset].Value == record.Value
}

// forEachObservation calls visit for every observation of a committed record: in
// an acknowledged write, in a fetch, poll or receive reply, in a push, or in a replica's files.
// source describes where the record was observed.
func (p *partitionChecker) forEachObservation(visit func(r Record, source fmt.Stringer)) {
	for _, w := range p.written {
		for record := range w.records() {
			visit(record, w.Call)
		}
	}
	for _, read := range slices.Concat(p.reads, p.deliveries) {
		for _, record := range read.Records {
			visit(record, read.Call)
		}
	}
	for _, receive := range p.checker.Queue.Receives {
		for _, l := range receive.Leases {
			if l.Partition == p.number {
				visit(l.Record, receive.Call)
			}
		}
	}
	for _, request := range p.checker.Push.Requests {
		if request.Partition == p.number {
			visit(request.Record, request)
		}
	}
	for _, replica := range p.replicas {
		for offset, stored := range p.committedRecords(replica) {
			visit(Record{int64(offset), stored.Value}, replica)
		}
	}
}

func (p *partitionChecker) committedRecords(r Replica) []StoredRecord {
	return r.Records[:min(int64(len(r.Records)), p.committed.highest().offset)]
}

// checkRecordsConsistentAndSent checks that all observations agree on a single log: each
// offset has one value, and each value has one offset. It also checks that every
// observed record was sent by a producer and was not rejected. A record counts as
// rejected only if every attempt to write it was rejected.
func (p *partitionChecker) checkRecordsConsistentAndSent() {
	permitted := map[string]bool{}
	for _, w := range p.writes {
		for _, value := range w.Values {
			permitted[value] = permitted[value] || w.Outcome != Rejected
		}
	}
	values := map[int64]string{}
	p.forEachObservation(func(r Record, source fmt.Stringer) {
		if ok, sent := permitted[r.Value]; !sent {
			p.addAnomaly(Phantom, "%q is at offset %d for %s", r.Value, r.Offset, source)
		} else if !ok {
			p.addAnomaly(RejectedRead, "%q is at offset %d for %s", r.Value, r.Offset, source)
		}
		if first := loadOrStore(values, r.Offset, r.Value); first != r.Value {
			p.addAnomaly(Conflict, "offset %d holds %q, but %q for %s", r.Offset, first, r.Value, source)
		}
		if first := loadOrStore(p.offsets, r.Value, r.Offset); first != r.Offset {
			p.addAnomaly(Duplicate, "%q is at offset %d, and at %d for %s", r.Value, first, r.Offset, source)
		}
	})
}

// loadOrStore stores value under key unless the key is already present, and
// returns the value that the map then holds.
func loadOrStore[K comparable, V any](m map[K]V, key K, value V) V {
	if _, known := m[key]; !known {
		m[key] = value
	}
	return m[key]
}

// checkAckedRecordsStoredAndRead checks that each acknowledged record is in some replica's
// files, and was received by every reader and by the group.
func (p *partitionChecker) checkAckedRecordsStoredAndRead() {
	const group = "the group"
	seen := map[string]map[Record]bool{group: {}}
	for _, read := range p.checker.Reads { // include readers that received nothing from this partition
		loadOrStore(seen, read.Client, map[Record]bool{})
	}
	note := func(reader string, read Read) {
		for _, record := range read.Records {
			seen[reader][record] = true
		}
	}
	for _, read := range p.reads {
		note(read.Client, read)
	}
	for _, delivery := range p.deliveries {
		note(group, delivery)
	}
	for _, w := range p.writes {
		if _, stored := p.offsets[w.Values[0]]; w.Outcome == Deduplicated && !stored {
			p.addAnomaly(Lost, "%q was called a duplicate to %s", w.Values[0], w.Call)
		}
	}
	readers := slices.Sorted(maps.Keys(seen))
	for _, w := range p.written {
		for record := range w.records() {
			if !slices.ContainsFunc(p.replicas, func(r Replica) bool { return r.holds(record) }) {
				p.addAnomaly(Lost, "%q was acknowledged at offset %d to %s", record.Value, record.Offset, w.Call)
			}
			if i := slices.IndexFunc(readers, func(reader string) bool { return !seen[reader][record] }); i >= 0 {
				p.addAnomaly(Unseen, "%s never got %q at offset %d", readers[i], record.Value, record.Offset)
			}
		}
	}
}

// checkBatchesWholeAndInOrder checks that each partition batch is stored either completely, at
// consecutive offsets, or not at all. It also checks that a batch is stored after
// the batches that were acknowledged earlier to the same producer. A request whose
// outcome stayed unknown may be stored after later requests.
func (p *partitionChecker) checkBatchesWholeAndInOrder() {
	acknowledged := map[string]ProduceAttempt{} // each producer's latest acknowledged write
	for _, w := range slices.SortedStableFunc(slices.Values(p.writes), func(a, b ProduceAttempt) int { return a.Request - b.Request }) {
		first, stored := p.offsets[w.Values[0]]
		for i, value := range w.Values {
			if offset, ok := p.offsets[value]; ok != stored || (ok && offset != first+int64(i)) {
				p.addAnomaly(Reordered, "the share %q of %s is not stored as one", w.Values, w.Call)
				break
			}
		}
		if before, ok := acknowledged[w.Client]; ok && stored && before.Request < w.Request && first < before.Offset {
			p.addAnomaly(Reordered, "%q is at offset %d, but was sent after %q was acknowledged at %d", w.Values[0], first, before.Values[0], before.Offset)
		}
		if w.Outcome == Written {
			acknowledged[w.Client] = w
		}
	}
}

// checkReplicasIdentical checks that every replica holds all committed batches, and that
// the replicas' batches are byte-for-byte identical.
func (p *partitionChecker) checkReplicasIdentical() {
	end := p.committed.highest().offset
	for _, replica := range p.replicas {
		own, other := p.committedRecords(replica), p.committedRecords(p.replicas[0])
		if int64(len(own)) < end {
			p.addAnomaly(ReplicasDiffer, "%s hold %d of %d committed records. %s", replica, len(own), end, replica.Flaw)
		}
		for offset := range min(len(own), len(other)) {
			if own[offset] != other[offset] {
				p.addAnomaly(ReplicasDiffer, "at offset %d %s hold %v, and %s %v", offset, replica, own[offset], p.replicas[0], other[offset])
				break
			}
		}
	}
}
