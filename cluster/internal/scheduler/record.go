package scheduler

import (
	"cmp"
	"container/heap"
	"iter"
	"slices"
	"unique"
)

// state is where an open record is in its life. Snapshots store these numbers.
type state uint8

const (
	finished state = iota // done, discarded, expired or forgotten
	delayed               // its delivery time has not come
	blocked               // it is behind another record with its key
	ready
	leased
	backoff // it waits for its next attempt
	dead
	stateCount
)

// record is an open record. A broker holds millions, so it is kept within 80 bytes.
type record struct {
	offset int64
	// key is the hash of the record's partition and key. It is 0 if the record waits for no other.
	key uint64
	// due is when the record became, or will become, available for delivery.
	due int64
	// nextInLine is the record behind this one in its line. The last record points
	// to the first. It is nil if the record is in no line.
	nextInLine *record
	// failure describes the latest failed attempt, if there was one.
	failure *failure

	// receive, leaseEnd and leaseMS are valid while the record is leased.
	receive  *receive
	leaseEnd int64
	leaseMS  int32

	partition int32
	// attempts counts the deliveries so far, including a current one.
	attempts  int32
	sizeBytes int32
	heapIndex int32
	state     state
	// alone means that the record's last lease ran out, so it gets a reply to itself.
	alone bool
}

func (r *record) id() ID { return ID{int(r.partition), r.offset} }

type failure struct {
	at   int64
	text unique.Handle[string]
}

// receive is one call of Scheduler.Receive, for as long as any of its leases lasts.
type receive struct {
	number     int64
	key        string
	liveLeases int
	// caller is the only caller that has been given the leases. It is not logged. It is
	// empty if there were several callers, or if the receive was replayed from the log.
	caller string
}

// partition holds the queue's position in one of the topic's partitions, and the open records before it.
type partition struct {
	// next is the first offset that has not been read. It was reached under the leader epoch epoch.
	next  int64
	epoch int32
	// records is sorted by offset. It includes finishedCount finished records, which are removed in bulk.
	records       []*record
	finishedCount int
	forgotten     []forgottenRange
	// onHold means that the partition cannot be read at present. It is not logged.
	onHold bool
}

// forgottenRange says that a reset or a loss of data made receipts stale: those
// for offsets from fromOffset on whose lease numbers are below beforeLease.
type forgottenRange struct{ fromOffset, beforeLease int64 }

func (p *partition) search(offset int64) (index int, found bool) {
	return slices.BinarySearchFunc(p.records, offset, func(r *record, offset int64) int { return cmp.Compare(r.offset, offset) })
}

func (p *partition) find(offset int64) *record {
	if i, found := p.search(offset); found && p.records[i].state != finished {
		return p.records[i]
	}
	return nil
}

// from yields the open records from an offset on. The caller may finish them as it goes.
func (p *partition) from(offset int64) iter.Seq[*record] {
	return func(yield func(*record) bool) {
		i, _ := p.search(offset)
		for _, r := range p.records[i:] {
			if r.state != finished && !yield(r) {
				return
			}
		}
	}
}

// removeFinished drops the finished records, if they are many or if force is set.
func (p *partition) removeFinished(force bool) {
	if !force && p.finishedCount < len(p.records)/8+64 {
		return
	}
	p.records, p.finishedCount = slices.DeleteFunc(p.records, func(r *record) bool { return r.state == finished }), 0
	if cap(p.records) > 4*len(p.records)+1024 {
		p.records = slices.Clone(p.records)
	}
}

// byDue orders records by when they are due, and then by their place in the topic.
func byDue(a, b *record) int {
	switch {
	case a.due != b.due:
		return cmp.Compare(a.due, b.due)
	case a.partition != b.partition:
		return cmp.Compare(a.partition, b.partition)
	}
	return cmp.Compare(a.offset, b.offset)
}

// timeHeap is a heap.Interface whose first record is the one that is due first,
// or the one whose lease ends first. A record is in at most one heap.
type timeHeap struct {
	records    []*record
	byLeaseEnd bool
}

func (h *timeHeap) first() *record {
	if len(h.records) == 0 {
		return nil
	}
	return h.records[0]
}

func (h *timeHeap) reorder() { heap.Init(h) }

func (h *timeHeap) Len() int { return len(h.records) }

func (h *timeHeap) Less(i, j int) bool {
	a, b := h.records[i], h.records[j]
	if h.byLeaseEnd {
		return a.leaseEnd < b.leaseEnd
	}
	return byDue(a, b) < 0
}

func (h *timeHeap) Swap(i, j int) {
	h.records[i], h.records[j] = h.records[j], h.records[i]
	h.records[i].heapIndex, h.records[j].heapIndex = int32(i), int32(j)
}

func (h *timeHeap) Push(x any) {
	r := x.(*record)
	r.heapIndex, h.records = int32(len(h.records)), append(h.records, r)
}

func (h *timeHeap) Pop() any {
	last := len(h.records) - 1
	r := h.records[last]
	h.records[last], h.records = nil, h.records[:last]
	return r
}
