package history

import (
	"cmp"
	"maps"
	"slices"
)

// checkQueue checks what the queue did with the partition's records. It needs the
// offsets that checkObservations has collected.
func (p *partition) checkQueue() {
	var acknowledgedEnd int64
	for _, w := range p.written {
		acknowledgedEnd = max(acknowledgedEnd, w.Offset+int64(len(w.Values)))
	}
	lines := map[string][]*job{}
	byOffset := func(a, b string) int { return cmp.Or(cmp.Compare(p.offsets[a], p.offsets[b]), cmp.Compare(a, b)) }
	for _, value := range slices.SortedFunc(maps.Keys(p.offsets), byOffset) {
		j := p.checker.jobs[value]
		// A record beyond the acknowledged ones may have been stored after the queue had drained.
		if offset := p.offsets[value]; offset < acknowledgedEnd && (j == nil || !j.mayBeDone()) {
			p.report(QueueLost, "no worker finished %q at offset %d", value, offset)
		}
		if j == nil || len(j.leases) == 0 {
			continue
		}
		p.checkLeases(j)
		if j.Key != "" {
			for _, earlier := range lines[j.Key] {
				p.checkLine(earlier, j)
			}
			lines[j.Key] = append(lines[j.Key], j)
		}
	}
}

// checkLeases checks that the leases on one record begin after it is due, do not
// overlap, and respect the delays of retries. Two leases are in conflict only if
// neither of them can have come first.
func (p *partition) checkLeases(j *job) {
	for i, a := range j.leases {
		if due := max(j.NotBefore, a.Due); a.got.Done < due-clockSlack {
			p.report(Early, "%s came before the record was due at %.3f s", a, due.Seconds())
		}
		for _, b := range j.leases[:i] {
			if a.holdsRecordUntil() > b.got.Done && b.holdsRecordUntil() > a.got.Done {
				p.report(DoubleLease, "%s overlaps %s", a, b)
			} else if min(a.promised, a.returnDue) > b.got.Done && min(b.promised, b.returnDue) > a.got.Done {
				p.report(Early, "%s and %s are closer together than the delay of the retry between them", b, a)
			}
		}
	}
}

// checkLine checks two records that have the same key, of which earlier has the
// lower offset.
func (p *partition) checkLine(earlier, later *job) {
	for _, b := range later.leases {
		for _, a := range earlier.leases {
			if a.holdsKeyUntil() > b.got.Done && b.holdsKeyUntil() > a.got.Done {
				p.report(DoubleLease, "for the key %q, %s overlaps %s", later.Key, b, a)
			}
		}
		if until := earlier.inLineUntil(); earlier.joinsLineBefore(later) && b.got.Done < until {
			p.report(KeyOrder, "for the key %q, %s came although %q (offset %d) was neither done nor dead before %.3f s",
				later.Key, b, earlier.Value, earlier.Offset, until.Seconds())
		}
	}
}

// checkAcks checks that no receive returns a record whose ack was confirmed before
// the receive was sent, or by that receive itself. A receive that merely overlaps the
// ack may have leased the record first.
func (ch *checker) checkAcks() {
	for _, receive := range ch.Queue.Receives {
		for _, l := range receive.Leases {
			if ack := ch.jobs[l.Value].acked; ack != nil && (ack.Done < receive.Sent || *ack == receive.Call) {
				ch.report(AfterAck, "%s got %q, which %s had acknowledged", receive.Call, l.Value, ack)
			}
		}
	}
}

// These are the keys of the records that begin and end a snapshot in a queue's log.
const snapshotStart, snapshotEnd = "v1/snapshot-start", "v1/snapshot-end"

// checkQueueLog checks that every replica of the queue's log could rebuild the
// queue's state, and that the replicas are identical where they overlap. Their starts
// may differ, because each drops its own segments behind a snapshot.
func (ch *checker) checkQueueLog() {
	q := &ch.Queue
	for i, r := range q.Replicas {
		if r.End() < q.LogEnd {
			ch.report(ReplicasDiffer, "the queue's log: %s end at offset %d of %d. %s", r, r.End(), q.LogEnd, r.Flaw)
		} else if q.LogEnd > 0 && r.Start > 0 && !r.hasSnapshot() {
			ch.report(ReplicasDiffer, "the queue's log: %s start at offset %d, and hold no whole snapshot", r, r.Start)
		}
		for _, other := range q.Replicas[:i] {
			for offset := max(r.Start, other.Start); offset < min(r.End(), other.End(), q.LogEnd); offset++ {
				if a, b := r.Records[offset-r.Start], other.Records[offset-other.Start]; a != b {
					ch.report(ReplicasDiffer, "the queue's log: at offset %d %s hold %v, and %s %v", offset, r, a, other, b)
					break
				}
			}
		}
	}
}

func (r Replica) hasSnapshot() bool {
	start := slices.IndexFunc(r.Records, func(s Stored) bool { return s.Value == snapshotStart })
	return start >= 0 && slices.ContainsFunc(r.Records[start:], func(s Stored) bool { return s.Value == snapshotEnd })
}
