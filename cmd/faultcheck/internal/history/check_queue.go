package history

import (
	"slices"
)

// checkQueueDeliveries checks what the queue did with the partition's records. It needs the
// offsets that checkRecordsConsistentAndSent has collected.
func (p *partitionChecker) checkQueueDeliveries() {
	acknowledgedEnd := p.acknowledgedEnd()
	lines := map[string][]*recordEvidence{}
	for _, value := range p.valuesByOffset() {
		j := p.checker.jobs[value]
		if offset := p.offsets[value]; offset < acknowledgedEnd && (j == nil || !j.mayBeAcked()) {
			p.addAnomaly(QueueLost, "no worker finished %q at offset %d", value, offset)
		}
		if j == nil || len(j.leases) == 0 {
			continue
		}
		p.checkLeaseTimes(j)
		if j.Key != "" {
			for _, earlier := range lines[j.Key] {
				p.checkSameKeyOrder(earlier, j)
			}
			lines[j.Key] = append(lines[j.Key], j)
		}
	}
}

// checkLeaseTimes checks that the leases on one record begin after it is due, do not
// overlap, and respect the delays of retries. Two leases are in conflict only if
// neither of them can have come first.
func (p *partitionChecker) checkLeaseTimes(j *recordEvidence) {
	for i, a := range j.leases {
		if due := max(j.NotBefore, a.Due); a.got.Done < due-p.checker.Queue.clockSlack() {
			p.addAnomaly(Early, "%s came before the record was due at %.3f s", a, due.Seconds())
		}
		for _, b := range j.leases[:i] {
			if a.holdsRecordUntil() > b.got.Done && b.holdsRecordUntil() > a.got.Done {
				p.addAnomaly(DoubleLease, "%s overlaps %s", a, b)
			} else if min(a.promised, a.returnDue) > b.got.Done && min(b.promised, b.returnDue) > a.got.Done {
				p.addAnomaly(Early, "%s and %s are closer together than the delay of the retry between them", b, a)
			}
		}
	}
}

// checkSameKeyOrder checks that two records with the same key were never leased at once, and were
// delivered in order. earlier is the record with the lower offset.
func (p *partitionChecker) checkSameKeyOrder(earlier, later *recordEvidence) {
	for _, b := range later.leases {
		for _, a := range earlier.leases {
			if a.holdsKeyUntil() > b.got.Done && b.holdsKeyUntil() > a.got.Done {
				p.addAnomaly(DoubleLease, "for the key %q, %s overlaps %s", later.Key, b, a)
			}
		}
		if until := earlier.blocksKeyUntil(); earlier.mustBeDeliveredBefore(later, p.checker.Queue.clockSlack()) && b.got.Done < until {
			p.addAnomaly(KeyOrder, "for the key %q, %s came although %q (offset %d) was neither done nor dead before %.3f s",
				later.Key, b, earlier.Value, earlier.Offset, until.Seconds())
		}
	}
}

// checkNoDeliveryAfterAck checks that no receive returns a record whose ack was confirmed before
// the receive was sent, or by that receive itself. A receive that merely overlaps the
// ack may have leased the record first.
func (ch *checker) checkNoDeliveryAfterAck() {
	for _, receive := range ch.Queue.Receives {
		for _, l := range receive.Leases {
			if ack := ch.jobs[l.Value].acked; ack != nil && (ack.Done < receive.Sent || *ack == receive.Call) {
				ch.addAnomaly(AfterAck, "%s got %q, which %s had acknowledged", receive.Call, l.Value, ack)
			}
		}
	}
}

// These are the keys of the records that begin and end a snapshot in a queue's log.
const snapshotStart, snapshotEnd = "v1/snapshot-start", "v1/snapshot-end"

// checkQueueLogReplicas checks that every replica of the queue's log could rebuild the queue's
// state, and that the replicas are identical where they overlap. Their start offsets may
// differ, because each replica decides for itself when to delete the segments before a
// snapshot.
func (ch *checker) checkQueueLogReplicas() {
	q := &ch.Queue
	for i, r := range q.Replicas {
		if r.End() < q.LogEnd {
			ch.addAnomaly(ReplicasDiffer, "the queue's log: %s end at offset %d of %d. %s", r, r.End(), q.LogEnd, r.Flaw)
		} else if q.LogEnd > 0 && r.Start > 0 && !r.hasSnapshot() {
			ch.addAnomaly(ReplicasDiffer, "the queue's log: %s start at offset %d, and hold no whole snapshot", r, r.Start)
		}
		for _, other := range q.Replicas[:i] {
			for offset := max(r.Start, other.Start); offset < min(r.End(), other.End(), q.LogEnd); offset++ {
				if a, b := r.Records[offset-r.Start], other.Records[offset-other.Start]; a != b {
					ch.addAnomaly(ReplicasDiffer, "the queue's log: at offset %d %s hold %v, and %s %v", offset, r, a, other, b)
					break
				}
			}
		}
	}
}

func (r Replica) hasSnapshot() bool {
	start := slices.IndexFunc(r.Records, func(s StoredRecord) bool { return s.Value == snapshotStart })
	return start >= 0 && slices.ContainsFunc(r.Records[start:], func(s StoredRecord) bool { return s.Value == snapshotEnd })
}
