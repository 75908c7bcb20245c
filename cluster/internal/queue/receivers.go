package queue

import (
	"container/list"
	"context"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/store"
)

// A receive is normally answered once its reply is full or the topic has been read to its end.
// That can take long if the topic has many records that cannot be handed out, such as delayed or
// unmatched ones. So after partialReplyTime a receive gets whichever records are ready. If there
// are none, it gets an empty reply after emptyReplyTime, or when its own wait ends if that is later.
const partialReplyTime, emptyReplyTime = 250 * time.Millisecond, 5 * time.Second

// waitingReceive is a receive that the loop has not answered yet.
type waitingReceive struct {
	ctx   context.Context
	query receiveQuery
	// done is sent the outcome once. Until then, the fields below belong to the loop.
	done chan error

	// loop and place are nil once the receiver has left ownerLoop.receivers.
	loop      *ownerLoop
	place     *list.Element
	arrivedAt int64
	// readsBefore is the number of reads of the topic that began before the receiver arrived.
	// Only a later read is sure to see every record that was produced before the receive.
	readsBefore int64

	// reply has a nil record for each value that the loop did not have in memory.
	reply receiveReply
	topic catalog.Topic
	view  *meta.View
}

// ackAndAddReceiver applies a receive's acks, and adds it to the waiting receives.
// A repeat of a receive that still has leases is answered at once.
func (l *ownerLoop) ackAndAddReceiver(r *waitingReceive) {
	if !l.allowsReceive(r.query) {
		r.done <- errPushing
		return
	}
	for i, receipt := range r.query.Ack {
		if l.mustWrite = true; l.scheduler.Ack(receipt) {
			r.reply.Stale = append(r.reply.Stale, i)
		}
	}
	r.loop, r.place, r.arrivedAt, r.readsBefore = l, l.receivers.PushBack(r), l.now, l.readAhead.started
	l.lastArrival = l.now
	l.receiversByKey[r.query.Key]++
	if leases := l.scheduler.LeasesOfEarlierReceive(r.query.Request); leases != nil {
		l.answerReceiver(r, leases)
	} else if r.query.WaitMS <= 0 {
		l.allowEmptyReply(r)
	}
}

// allowEmptyReply lets a receiver be answered with no records.
func (l *ownerLoop) allowEmptyReply(r *waitingReceive) {
	if r.loop == l {
		l.impatient = append(l.impatient, r)
	}
}

func (l *ownerLoop) removeReceiver(r *waitingReceive) {
	if r.loop == l {
		l.receivers.Remove(r.place)
		r.loop, r.place = nil, nil
		if l.receiversByKey[r.query.Key]--; l.receiversByKey[r.query.Key] == 0 {
			delete(l.receiversByKey, r.query.Key)
		}
	}
}

// receiversWithRequestKey returns the waiting receives whose requests have the key.
func (l *ownerLoop) receiversWithRequestKey(key string) (found []*waitingReceive) {
	for place, count := l.receivers.Front(), l.receiversByKey[key]; len(found) < count; place = place.Next() {
		if r := place.Value.(*waitingReceive); r.query.Key == key {
			found = append(found, r)
		}
	}
	return found
}

// serveReceivers leases records to the receivers in order of arrival, and then answers
// those whose wait is over and for whom there is nothing.
func (l *ownerLoop) serveReceivers() {
	for l.receivers.Len() > 0 && l.serveOldestReceiver(l.receivers.Front().Value.(*waitingReceive)) {
		continue
	}
	l.impatient = slices.DeleteFunc(l.impatient, func(r *waitingReceive) bool {
		if r.loop != nil && (!l.scheduler.CanLease() || l.shouldStopWaitingForReads(r, emptyReplyTime)) {
			l.answerReceiver(r, nil)
		}
		return r.loop == nil
	})
}

// serveOldestReceiver tries to answer the receiver that has waited longest, and reports whether it
// is no longer waiting.
func (l *ownerLoop) serveOldestReceiver(r *waitingReceive) bool {
	if r.ctx.Err() != nil {
		l.removeReceiver(r)
		return true
	}
	request := r.query.Request
	if request.LeaseMS == 0 {
		request.LeaseMS = l.queue.LeaseMS
	}
	for !l.scheduler.HasEnoughReadyFor(request) && l.shouldOpenMoreFor(r) && l.openNextRecord() {
		continue
	}
	if !l.scheduler.HasEnoughReadyFor(request) && !l.shouldStopWaitingForReads(r, partialReplyTime) {
		return false
	}
	leases := l.scheduler.Receive(request, l.now)
	if leases == nil {
		return false
	}
	l.answerReceiver(r, leases)
	// A repeat that is already waiting may be the only one whose reply arrives.
	for _, repeat := range l.receiversWithRequestKey(request.Key) {
		l.answerReceiver(repeat, l.scheduler.LeasesOfEarlierReceive(repeat.query.Request))
	}
	return true
}

// shouldOpenMoreFor reports whether to open more records for a receive that is not full yet.
//
// A receive that asks for records ahead of need does not make the queue search past many blocked
// records for those. A backlog with fewer keys than that would otherwise be opened whole.
func (l *ownerLoop) shouldOpenMoreFor(r *waitingReceive) bool {
	q := &r.query
	if q.ahead > 0 && l.scheduler.Counts().Available >= int64(q.Limit) &&
		l.scheduler.HasEnoughReadyFor(scheduler.Request{Limit: q.Limit - q.ahead, MaxBytes: q.MaxBytes}) {
		return false
	}
	return !l.atOpenRecordLimit()
}

// shouldStopWaitingForReads reports whether a receive should take what is ready now. That is so once
// a read that began after its arrival has reached the end of the topic, or the queue will open no
// more records for it, or such a read has been used up and the receive has waited as long as patience.
func (l *ownerLoop) shouldStopWaitingForReads(r *waitingReceive, patience time.Duration) bool {
	a := &l.readAhead
	return a.lastAtEnd > r.readsBefore || !l.shouldOpenMoreFor(r) || a.lastUsedUp > r.readsBefore && l.now-r.arrivedAt >= patience.Milliseconds()
}

// answerReceiver removes a receive from the waiting ones. It gets its reply after the round's commit.
func (l *ownerLoop) answerReceiver(r *waitingReceive, leases []scheduler.Lease) {
	l.removeReceiver(r)
	r.topic, r.view = l.topic, l.view
	r.reply.Leases, r.reply.Failures = leases, l.readAhead.failures
	r.reply.Records = make([]*store.Record, len(leases))
	for i, lease := range leases {
		r.reply.Records[i], l.mustWrite = l.values.take(lease.ID), true
	}
	l.replies = append(l.replies, r.done)
}
