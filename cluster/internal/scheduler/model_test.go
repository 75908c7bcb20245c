package scheduler

import (
	"cmp"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// model is a queue written for clarity alone. It has one list of records, searches it for
// everything, and has no log.
type model struct {
	Settings
	records       []*modelRecord
	next          [testPartitions]int64
	onHold        [testPartitions]bool
	done, expired int64
	joins         int
	// leases has every receipt that is not stale.
	leases map[Receipt]bool
}

type modelRecord struct {
	Record
	state State // Dead, Leased, Waiting, or "" if it is due
	// joined is the record's number in the order of joining a line, and 0 if it is in none.
	joined            int
	due               int64
	attempts          int
	alone             bool
	lease             Receipt
	receiveKey        string
	leaseEnd, leaseMS int64
	error             string
	failedAt          int64
}

func (m *model) find(id ID) *modelRecord {
	if i := slices.IndexFunc(m.records, func(r *modelRecord) bool { return r.ID == id }); i >= 0 {
		return m.records[i]
	}
	return nil
}

func (m *model) where(keep func(*modelRecord) bool) []*modelRecord {
	return slices.DeleteFunc(slices.Clone(m.records), func(r *modelRecord) bool { return !keep(r) })
}

func (m *model) inState(state State) []*modelRecord {
	return m.where(func(r *modelRecord) bool { return r.state == state })
}

func (m *model) remove(gone func(*modelRecord) bool) int64 {
	before := len(m.records)
	m.records = slices.DeleteFunc(m.records, gone)
	return int64(before - len(m.records))
}

func inTopicOrder(a, b *modelRecord) int {
	return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
}

func oldestFirst(records []*modelRecord) []*modelRecord {
	slices.SortFunc(records, func(a, b *modelRecord) int { return cmp.Or(cmp.Compare(a.due, b.due), inTopicOrder(a, b)) })
	return records
}

func (m *model) makeDue(r *modelRecord) {
	if r.state = ""; r.joined == 0 {
		m.joins++
		r.joined = m.joins
	}
}

func (m *model) wake(now int64) {
	for _, r := range oldestFirst(m.inState(Waiting)) {
		if r.due <= now {
			m.makeDue(r)
		}
	}
}

func (m *model) open(record Record, now int64) {
	m.wake(now)
	r := &modelRecord{Record: record, state: Waiting, due: max(record.AppendTime, record.DeliverAt)}
	m.records, m.next[r.Partition] = append(m.records, r), r.Offset+1
	if r.DeliverAt <= now {
		m.makeDue(r)
	}
}

func (m *model) firstOfKey(r *modelRecord) bool {
	return r.Key == 0 || !slices.ContainsFunc(m.records, func(other *modelRecord) bool {
		return other.Key == r.Key && other.joined != 0 && other.joined < r.joined
	})
}

func (r *modelRecord) asLease() Lease {
	return Lease{Receipt: r.lease, Attempt: r.attempts, End: r.leaseEnd}
}

// receive takes the lease number from the caller, since only its novelty is specified.
func (m *model) receive(q Request, number, now int64) (leases []Lease) {
	for _, r := range oldestFirst(m.inState(Leased)) {
		if r.receiveKey == q.Key {
			leases = append(leases, r.asLease())
		}
	}
	if leases != nil {
		return leases
	}
	room, bytes := min(q.Limit, m.MaxInFlight-len(m.inState(Leased))), int64(0)
	for _, r := range oldestFirst(m.where(func(r *modelRecord) bool { return r.state == "" && m.firstOfKey(r) && !m.onHold[r.Partition] })) {
		if bytes += int64(r.SizeBytes); len(leases) >= room || len(leases) > 0 && (r.alone || bytes > q.MaxBytes) {
			break
		}
		r.state, r.lease, r.receiveKey, r.leaseEnd, r.leaseMS = Leased, Receipt{r.ID, number}, q.Key, now+q.LeaseMS, q.LeaseMS
		r.attempts++
		m.leases[r.lease] = true
		if leases = append(leases, r.asLease()); r.alone {
			break
		}
	}
	return leases
}

// live returns the record if the receipt's lease is its current one.
func (m *model) live(receipt Receipt) *modelRecord {
	if r := m.find(receipt.ID); r != nil && r.state == Leased && r.lease == receipt {
		return r
	}
	return nil
}

func (m *model) ack(receipt Receipt) (stale bool) {
	r := m.find(receipt.ID)
	if !m.leases[receipt] || r != nil && r.Key != 0 && r.state == Leased && r.lease != receipt {
		return true
	}
	m.done += m.remove(func(other *modelRecord) bool { return other == r })
	return false
}

func (m *model) fail(r *modelRecord, text string, due, now int64, fatal bool) {
	r.state, r.due, r.error, r.failedAt, r.alone = Waiting, due, text, now, text == errLeaseExpired
	if fatal || m.MaxAttempts > 0 && r.attempts >= m.MaxAttempts {
		r.state, r.joined = Dead, 0
	}
}

func (m *model) release(r *modelRecord, delayMS, now int64) {
	if r.state, r.attempts = "", r.attempts-1; delayMS > 0 {
		r.state, r.due = Waiting, now+delayMS
	}
}

// advance assumes that the backoff is 0, since a longer one is partly random.
func (m *model) advance(now int64) {
	for _, r := range m.inState(Leased) {
		if r.leaseEnd <= now && m.ReleaseExpiredLeases {
			m.release(r, 0, now)
		} else if r.leaseEnd <= now {
			m.fail(r, errLeaseExpired, now, now, false)
		}
	}
	m.wake(now)
}

func (m *model) redrive(r *modelRecord, now int64) {
	r.due, r.attempts, r.error, r.failedAt = now, 0, "", 0
	m.makeDue(r)
}

func (m *model) expire(partition int, start int64) {
	m.expired += m.remove(func(r *modelRecord) bool { return r.Partition == partition && r.Offset < start && r.state != Leased })
	m.expired += max(start-m.next[partition], 0)
	m.next[partition] = max(start, m.next[partition])
}

func (m *model) forget(from int64, to meta.EpochPosition) {
	m.remove(func(r *modelRecord) bool { return r.Partition == to.Partition && r.Offset >= from })
	for receipt := range m.leases {
		if receipt.Partition == to.Partition && receipt.Offset >= from {
			delete(m.leases, receipt)
		}
	}
	m.next[to.Partition] = to.Offset
}

func (m *model) changeOwner(now int64) {
	m.onHold = [testPartitions]bool{}
	for _, r := range m.inState(Leased) {
		r.leaseEnd = max(r.leaseEnd, now+min(GraceMS, r.leaseMS))
	}
}

func (m *model) counts() Counts {
	count := func(state State) int64 { return int64(len(m.inState(state))) }
	return Counts{Available: count(""), Leased: count(Leased), Waiting: count(Waiting), Dead: count(Dead), Done: m.done, Expired: m.expired}
}

func (m *model) oldestDue() int64 {
	if due := oldestFirst(slices.Concat(m.inState(""), m.inState(Leased))); len(due) > 0 {
		return due[0].due
	}
	return 0
}

func (m *model) list(state State) (statuses []Status) {
	for _, r := range slices.SortedFunc(slices.Values(m.inState(state)), inTopicOrder) {
		s := Status{ID: r.ID, Attempt: r.attempts, Error: r.error, FailedAt: r.failedAt, SizeBytes: r.SizeBytes}
		switch state {
		case Leased:
			s.LeaseEnd = r.leaseEnd
		case Waiting:
			s.Due = r.due
		}
		statuses = append(statuses, s)
	}
	return statuses
}
