package scheduler

import (
	"cmp"
	"iter"
	"slices"
	"unique"
)

// recordState says whether an open record is delayed, blocked, ready, leased, backing off or dead.
// Snapshots store these numbers.
type recordState uint8

const (
	finished recordState = iota // done, discarded, expired or forgotten
	delayed                     // its delivery time has not come
	blocked                     // it is behind another record with its key
	ready
	leased
	backoff // it waits for its next attempt
	dead
	stateCount
)

// openRecord is a record that the queue has read and not yet finished. A broker holds millions, so
// it is kept within 80 bytes.
type openRecord struct {
	offset int64
	// key is the hash of the record's partition and key. It is 0 if the record waits for no other.
	key uint64
	// due is when the record became, or will become, available for delivery.
	due int64
	// nextInLine is the next record with the same key, in an ordered queue. The last such record
	// points to the first. It is nil if the record waits in no such line.
	nextInLine *openRecord
	// failure describes the latest failed attempt, if there was one.
	failure *failedAttempt

	// receive, leaseEnd and leaseMS are valid while the record is leased.
	receive  *activeReceive
	leaseEnd int64
	leaseMS  int32

	partition int32
	// attempts counts the deliveries so far, including a current one.
	attempts  int32
	sizeBytes int32
	heapIndex int32
	state     recordState
	// alone means that the record's last lease ran out. It is then delivered as the only record of
	// a reply, in case it is what makes workers crash.
	alone bool
}

func (r *openRecord) id() ID { return ID{int(r.partition), r.offset} }

type failedAttempt struct {
	at   int64
	text unique.Handle[string]
}

// activeReceive is one call of Scheduler.Receive, for as long as any of its leases lasts.
type activeReceive struct {
	number     int64
	key        string
	liveLeases int
	// caller is the only caller that has been given the leases. It is not logged. It is
	// empty if there were several callers, or if the receive was replayed from the log.
	caller string
	// latestTry is the highest Request.Try that has been given the leases. It is not logged.
	latestTry int
}

// partition holds the queue's position in one of the topic's partitions, and the open records before it.
type partition struct {
	// next is the first offset that has not been read. It was reached under the leader epoch epoch.
	next  int64
	epoch int32
	// records is sorted by offset. It includes finishedCount finished records, which are removed in bulk.
	records       []*openRecord
	finishedCount int
	forgotten     []forgottenRange
	// onHold means that the partition cannot be read at present. It is not logged.
	onHold bool
}

// forgottenRange says that a reset or a loss of data made receipts stale: those
// for offsets from fromOffset on whose lease numbers are below beforeLease.
type forgottenRange struct{ fromOffset, beforeLease int64 }

func (p *partition) search(offset int64) (index int, found bool) {
	// The newest records usually have consecutive offsets, so the distance from the end gives the index.
	if guess := int64(len(p.records)) - (p.next - offset); guess >= 0 && guess < int64(len(p.records)) && p.records[guess].offset == offset {
		return int(guess), true
	}
	return slices.BinarySearchFunc(p.records, offset, func(r *openRecord, offset int64) int { return cmp.Compare(r.offset, offset) })
}

func (p *partition) find(offset int64) *openRecord {
	if i, found := p.search(offset); found && p.records[i].state != finished {
		return p.records[i]
	}
	return nil
}

// openRecordsFrom yields the open records from an offset on. The caller may finish them as it goes.
func (p *partition) openRecordsFrom(offset int64) iter.Seq[*openRecord] {
	return func(yield func(*openRecord) bool) {
		i, _ := p.search(offset)
		for _, r := range p.records[i:] {
			if r.state != finished && !yield(r) {
				return
			}
		}
	}
}

// finishedSlack is how many finished records the partitions may keep together, besides a share of their lengths.
// It is also the most records that a scheduler keeps for reuse.
const finishedSlack = 1024

// reuseOrAllocateRecord returns a record to overwrite, which is a finished one if there is any.
func (s *Scheduler) reuseOrAllocateRecord() *openRecord {
	last := len(s.reusable) - 1
	if last < 0 {
		return new(openRecord)
	}
	r := s.reusable[last]
	s.reusable[last], s.reusable = nil, s.reusable[:last]
	return r
}

// removeFinished drops a partition's finished records, if they are many or if force is set.
func (s *Scheduler) removeFinished(p *partition, force bool) {
	if !force && p.finishedCount <= len(p.records)/8+finishedSlack/len(s.partitions) {
		return
	}
	p.records, p.finishedCount = slices.DeleteFunc(p.records, func(r *openRecord) bool {
		if r.state == finished && r.nextInLine == nil && len(s.reusable) < finishedSlack {
			s.reusable = append(s.reusable, r)
		}
		return r.state == finished
	}), 0
	if cap(p.records) > 4*len(p.records)+1024 {
		p.records = slices.Clone(p.records)
	}
}

// byDue orders records by when they are due, and then by their place in the topic.
func byDue(a, b *openRecord) int {
	switch {
	case a.due != b.due:
		return cmp.Compare(a.due, b.due)
	case a.partition != b.partition:
		return cmp.Compare(a.partition, b.partition)
	}
	return cmp.Compare(a.offset, b.offset)
}
