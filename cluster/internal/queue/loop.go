package queue

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/filter"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/push"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
)

const (
	// A round takes no more calls once it has this many, or this many bytes of entries.
	maxCallsPerRound, maxRoundBytes = 4096, 1 << 20
	// Leases get a grace period after a commit that takes slowCommit or longer. That happens at most once
	// in graceInterval, or no lease would ever end on a slow disk. After a verySlowCommit it always happens.
	slowCommit, verySlowCommit = time.Second, callTimeout / 2
	graceInterval              = 2 * scheduler.GraceMS * time.Millisecond
	// idleTime is how long after the last receive a queue frees the records that it has read ahead.
	idleTime = 10 * time.Second
	// stalledRetry is how often a stalled queue checks whether the broker's other queues have made room.
	stalledRetry = time.Second
	// maxSleep bounds the effect of a change of the system's clock on the loop's timer.
	maxSleep = time.Minute
)

// ownerLoop is the state of a queue from one load of its log until a write fails or the
// leadership ends. Only the goroutine of run may use it.
type ownerLoop struct {
	*owner
	scheduler *scheduler.Scheduler
	// now is when the current round took its latest call or result, in epoch milliseconds.
	now int64

	view         *meta.View
	viewReplaced <-chan struct{}
	topic        catalog.Topic
	queue        meta.Queue

	// receivers holds the waiting receives in order of arrival, and impatient those of them whose wait is over.
	receivers   list.List
	impatient   []*waitingReceive
	lastArrival int64
	// receiversByKey counts the waiting receives that have each key.
	receiversByKey map[string]int
	// unreachable holds the partitions whose leaders have not answered this broker since a read failed.
	unreachable map[int]bool

	readAhead readAhead
	values    valueCache
	// pusher is nil until the queue first has push settings.
	pusher *push.Pusher
	// background runs the pusher, and at most two goroutines that read the topic. results carries the results of those two.
	results    chan func()
	background sync.WaitGroup

	// Each channel in replies is sent the result of the round's commit. mustWrite makes the round commit even without entries.
	replies   []chan<- error
	mustWrite bool
	pacer     commitPacer
	// commitAt is when to write the entries that earlier rounds have left. It is zero if there are none.
	commitAt time.Time
	// lastGrace is when a slow commit last gave the leases a grace period.
	lastGrace time.Time
	// reportedOpen is this queue's part of Owners.openRecords. openElsewhere is the rest, as of the round's beginning.
	reportedOpen, openElsewhere int64
}

func newLoop(ctx context.Context, o *owner) (*ownerLoop, error) {
	_, q, err := o.lookUp(o.Cache.View())
	if err != nil {
		return nil, err
	}
	s, err := o.log.commitBarrierAndLoad(ctx, q.Starts)
	if err != nil {
		return nil, err
	}
	s.Resume(o.log.leader.Epoch(), o.Now().UnixMilli())
	return &ownerLoop{owner: o, scheduler: s, receiversByKey: map[string]int{}, unreachable: map[int]bool{}, results: make(chan func(), 2)}, nil
}

// run does one round after another. It returns the error that ended it, after failing every unanswered call with it.
func (l *ownerLoop) run(ctx context.Context) (err error) {
	ctx, stopBackground := context.WithCancel(ctx)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for err == nil {
		var first loopCall
		var result func()
		select {
		case first = <-l.calls:
		case result = <-l.results:
		case <-l.viewReplaced:
		case <-timer.C:
		case <-ctx.Done():
		}
		err = l.runRound(ctx, first, result)
		timer.Reset(l.untilNextRound())
	}
	for l.receivers.Len() > 0 {
		l.answerReceiver(l.receivers.Front().Value.(*waitingReceive), nil)
	}
	l.answerWaitingCalls(err)
	l.restartReading()
	stopBackground()
	l.background.Wait()
	l.openRecords.Add(-l.reportedOpen)
	return err
}

// runRound begins with the call or the result that woke the loop. Either may be empty.
func (l *ownerLoop) runRound(ctx context.Context, first loopCall, result func()) error {
	l.beginRound()
	if err := l.applyViewChanges(ctx); err != nil {
		if first.refused != nil {
			first.refused <- err
		}
		return err
	}
	if result != nil {
		result()
	}
	if first.run != nil {
		first.run(l)
	}
	l.runArrivedWork()
	// Leases end only after the calls have run, so that an extension that had to wait for the previous commit still counts.
	l.scheduler.Advance(l.now)
	l.serveReceivers()
	l.readOrWatchIfNeeded(ctx)
	if l.receivers.Len() == 0 && l.lastArrival != 0 && l.now-l.lastArrival >= idleTime.Milliseconds() {
		l.restartReading()
		l.scheduler.FreeSpareRecords()
		l.lastArrival = 0
	}
	open := l.scheduler.CountOpenRecords()
	l.openRecords.Add(open - l.reportedOpen)
	l.reportedOpen = open
	if pending := l.scheduler.PendingBytes(); (pending > 0 || l.mustWrite) && pending < maxRoundBytes {
		now := time.Now()
		if l.commitAt = l.pacer.nextWriteTime(len(l.replies), now); now.Before(l.commitAt) {
			return nil
		}
	}
	return l.commit(ctx)
}

// beginRound reads the values that change outside the loop, so that all of a round's decisions agree on them.
func (l *ownerLoop) beginRound() {
	l.now, l.openElsewhere = l.Now().UnixMilli(), l.openRecords.Load()-l.reportedOpen
}

// runArrivedWork runs the calls and results that have already arrived. It reads the clock
// for each, because one may have arrived after the round began, and a lease or a delay must
// not count from a time before its request.
func (l *ownerLoop) runArrivedWork() {
	for n := 0; n < maxCallsPerRound && l.scheduler.PendingBytes() < maxRoundBytes; n++ {
		select {
		case result := <-l.results:
			l.now = l.Now().UnixMilli()
			result()
		default:
		}
		select {
		case c := <-l.calls:
			l.now = l.Now().UnixMilli()
			c.run(l)
		default:
			return
		}
	}
}

func (l *ownerLoop) commit(ctx context.Context) error {
	started := time.Now()
	if entries := l.scheduler.TakeEntries(); len(entries) > 0 || l.mustWrite {
		if err := l.log.append(ctx, keyEntries, entries); err != nil {
			return err
		}
		l.pacer.recordWrite(len(l.replies), time.Now())
	}
	l.mustWrite, l.commitAt = false, time.Time{}
	l.answerWaitingCalls(nil)
	if l.log.needsSnapshot() {
		if err := l.log.writeSnapshotAndTrim(ctx, l.scheduler); err != nil {
			return err
		}
	}
	l.extendLeasesAfterSlowCommit(time.Since(started), l.Now())
	return nil
}

// extendLeasesAfterSlowCommit gives workers more time if a commit has kept them from extending
// their leases.
func (l *ownerLoop) extendLeasesAfterSlowCommit(took time.Duration, now time.Time) {
	if took >= verySlowCommit || took >= slowCommit && now.Sub(l.lastGrace) >= graceInterval {
		l.scheduler.ExtendLeasesByGrace(now.UnixMilli())
		l.lastGrace = now
	}
}

func (l *ownerLoop) answerWaitingCalls(err error) {
	for _, done := range l.replies {
		done <- err
	}
	clear(l.replies)
	l.replies = l.replies[:0]
}

// untilNextRound returns how long the loop may sleep if nothing wakes it.
func (l *ownerLoop) untilNextRound() time.Duration {
	if !l.commitAt.IsZero() {
		return time.Until(l.commitAt)
	}
	next := min(l.scheduler.NextDeadline(), l.now+maxSleep.Milliseconds())
	if l.receivers.Len() == 0 && l.lastArrival != 0 {
		next = min(next, l.lastArrival+idleTime.Milliseconds())
	} else if l.receivers.Len() > 0 && l.atOpenRecordLimit() {
		next = min(next, l.now+stalledRetry.Milliseconds())
	}
	if due := l.readAhead.postponedUntil; due != 0 {
		next = min(next, due)
	}
	return time.UnixMilli(next).Sub(l.Now())
}

// atOpenRecordLimit reports whether the queue or the broker has as many open records as it may.
func (l *ownerLoop) atOpenRecordLimit() bool {
	open := l.scheduler.CountOpenRecords()
	return open >= l.MaxOpenPerQueue || open+l.openElsewhere >= l.MaxOpenPerBroker
}

// applyViewChanges applies any change of the queue's settings or of its topic's partitions.
func (l *ownerLoop) applyViewChanges(ctx context.Context) error {
	if ctx.Err() != nil {
		return errNotOwner
	}
	view, replaced := l.Cache.Watch()
	if view == l.view {
		return nil
	}
	topic, q, err := l.lookUp(view)
	if err != nil {
		return err
	}
	if q.Filter != l.queue.Filter {
		l.restartReading()
		if l.readAhead.filter = nil; q.Filter != "" {
			if l.readAhead.filter, err = filter.Compile(q.Filter); err != nil {
				return err
			}
		}
	}
	if topic.Partitions != l.topic.Partitions {
		// A read that began just after the topic grew lacks the new partitions, and so would the watch that follows it.
		l.restartReading()
	}
	settingsChanged := q.Revision != l.queue.Revision
	l.view, l.viewReplaced, l.topic, l.queue = view, replaced, catalog.TopicOf(topic), q
	if settingsChanged {
		l.applyPushSettings(ctx)
	}
	l.scheduler.Settings = scheduler.Settings{
		MaxAttempts: q.MaxAttempts, BackoffMinMS: q.BackoffMinMS, BackoffMaxMS: q.BackoffMaxMS, ReleaseExpiredLeases: q.Push != nil,
	}
	if !q.Paused {
		l.scheduler.Settings.MaxInFlight = q.MaxInFlight
	}
	l.applyPartitionChanges()
	return nil
}

// applyPartitionChanges holds back the records of partitions that have no leader. If a partition has
// lost records that the queue had read, it moves the queue back to the first of them.
func (l *ownerLoop) applyPartitionChanges() {
	for index := range l.topic.Partitions {
		p := l.partitionMetadata(index)
		l.holdWhileUnreadable(index)
		at := l.scheduler.FirstUnreadOffset(index)
		if at.Epoch >= p.NewestLossEpoch() {
			continue
		}
		l.restartReading()
		to := meta.EpochPosition{Partition: index, Offset: p.OffsetAfterLosses(at.Offset, at.Epoch), Epoch: p.NewestLossEpoch()}
		if to.Offset == at.Offset {
			l.scheduler.SkipUnmatched(to, 0)
			continue
		}
		l.logger.Warn("the topic has lost records that the queue had read, so the queue moves back", "partition", index, "from", at.Offset, "to", to.Offset)
		l.scheduler.Rewind(to)
	}
}

// holdWhileUnreadable keeps a partition's records from being leased for as long as they cannot be read.
func (l *ownerLoop) holdWhileUnreadable(index int) {
	l.scheduler.SetHold(index, l.unreachable[index] || l.view.Leader(l.partitionMetadata(index)) == 0)
}

// markUnreachable holds a partition's records back until a read of the topic reaches its leader.
// Otherwise they would fill one receive after another, each of which would wait for that leader.
func (l *ownerLoop) markUnreachable(index int) {
	if !l.unreachable[index] {
		l.unreachable[index] = true
		l.holdWhileUnreadable(index)
		l.restartReading() // The watch for new records would not notice that the leader is back.
	}
}

func (l *ownerLoop) partitionMetadata(index int) meta.Partition {
	return l.view.Partition(meta.PartitionKey{TopicID: l.topic.ID, Index: index})
}

// noLossBetweenEpochs reports whether an offset names the same record in the leader epochs a and b.
// That is certain only if p is at least as new as both, and lists no loss of data since the older
// one. With a equal to b, it reports whether offsets from that epoch are still valid.
func noLossBetweenEpochs(p meta.Partition, a, b int32) bool {
	return max(a, b) <= p.Epoch && p.NewestLossEpoch() <= min(a, b)
}

// expireBeforeLogStart applies the start offset that a partition's leader reported in the given
// epoch.
func (l *ownerLoop) expireBeforeLogStart(partition int, start int64, epoch int32) {
	if !noLossBetweenEpochs(l.partitionMetadata(partition), epoch, epoch) {
		return
	}
	if count := l.scheduler.ExpireBefore(partition, start); count > 0 {
		l.logger.Warn("retention has removed records that the queue had not finished", "partition", partition, "count", count)
	}
}
