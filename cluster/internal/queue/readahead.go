package queue

import (
	"context"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/filter"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// After a read in which a partition failed, the next read comes no sooner than
// minFailurePause and, while receives wait, no later than maxFailurePause.
const minFailurePause, maxFailurePause = 50 * time.Millisecond, time.Second

// maxReadPostponement is how long after a read has reached the end of the topic a new receive may rely
// on the watch alone.
const maxReadPostponement = 50 * time.Millisecond

// readAhead holds the records that have been read from the topic and not yet opened.
// Reads are numbered from 1.
type readAhead struct {
	filter *filter.Filter
	pages  []*topicPage
	// positions are where the next read begins. A partition that is not listed yet begins at the scheduler's position.
	positions []topicio.Position
	turn      int
	// expectedItems is the length of the latest page if more records lay behind it, and otherwise 0.
	expectedItems int

	// started counts the reads. lastUsedUp is the latest read whose page has been used up,
	// and lastAtEnd is the latest of those that reached the end of every readable partition.
	started, lastUsedUp, lastAtEnd int64
	// failures lists the partitions that the latest read could not read.
	failures []reader.Failure
	// atEnd is the latest read's reader if that read reached the end. It becomes nil when more records may have arrived.
	atEnd *reader.Reader
	// atEndTime is when that read ended. postponedUntil is when a postponed read is due, or 0. Both are
	// in epoch milliseconds.
	atEndTime, postponedUntil int64

	reading, watching bool
	// ctx ends the current read and watch when their results are no longer wanted.
	ctx    context.Context
	cancel context.CancelFunc
}

// restartReading drops everything that was read ahead, so that the next read begins at the scheduler's positions.
func (l *ownerLoop) restartReading() {
	a := &l.readAhead
	if a.cancel != nil {
		a.cancel()
	}
	a.pages, a.positions, a.atEnd, a.lastAtEnd, a.ctx, a.cancel = nil, nil, nil, 0, nil, nil
	l.values = valueCache{}
}

// readOrWatchIfNeeded starts a read if receives need one or soon will. If they wait at the
// end of the topic, it starts watching for new records instead.
func (l *ownerLoop) readOrWatchIfNeeded(ctx context.Context) {
	a := &l.readAhead
	if a.postponedUntil = 0; a.reading || !l.scheduler.CanLease() || l.atOpenRecordLimit() {
		return
	}
	if a.ctx == nil {
		a.ctx, a.cancel = context.WithCancel(ctx)
	}
	last := l.receivers.Back()
	switch {
	case len(a.pages) == 1 && a.atEnd == nil && a.pages[0].halfUsed():
		l.startRead(a.ctx)
	case len(a.pages) > 0 || last == nil: // Records are still to be opened, or no receive is waiting.
	case a.atEnd == nil || a.lastAtEnd <= last.Value.(*waitingReceive).readsBefore && !l.postponeRead():
		l.startRead(a.ctx)
	case !a.watching:
		l.watchForNewRecords(a.ctx, a.atEnd, len(a.failures) > 0)
	}
}

// postponeRead reports whether the read for a new receive can wait, and if so notes until when. A worker
// that keeps up with the topic would otherwise cause two reads for each record, of which one finds nothing.
// The watch notices new records just as soon, so a read is needed only before a reply without them.
func (l *ownerLoop) postponeRead() bool {
	a := &l.readAhead
	due := a.atEndTime + maxReadPostponement.Milliseconds()
	if l.now >= due || len(l.impatient) > 0 || len(a.failures) > 0 || l.scheduler.Counts().Available > 0 {
		return false
	}
	a.postponedUntil = due
	return true
}

func (l *ownerLoop) startRead(ctx context.Context) {
	a := &l.readAhead
	for p := len(a.positions); p < l.topic.Partitions; p++ {
		a.positions = append(a.positions, topicio.Position{Partition: p, Offset: l.scheduler.FirstUnreadOffset(p).Offset})
	}
	a.reading = true
	a.started++
	share := l.memoryShareBytes()
	l.values.generationBytes = share / 2
	p := &topicPage{number: a.started, ordered: l.queue.Ordered, filter: a.filter}
	capacity := a.expectedItems + a.expectedItems/16
	rd := reader.New(l.Source, l.topic, slices.Clone(a.positions), p.readOptions(share/8, a.turn))
	l.background.Go(func() {
		p.items = make([]pageItem, 0, capacity)
		p.read(ctx, rd)
		l.results <- func() {
			if a.reading = false; ctx.Err() == nil {
				l.addPage(p, rd)
			}
		}
	})
}

// watchForNewRecords waits in the background until a reader at the end of the topic has more to read.
func (l *ownerLoop) watchForNewRecords(ctx context.Context, rd *reader.Reader, failing bool) {
	a := &l.readAhead
	a.watching = true
	l.background.Go(func() {
		ctx := ctx
		if failing {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, maxFailurePause)
			defer cancel()
			pause.For(ctx, minFailurePause)
		}
		if !rd.Await(ctx) {
			<-ctx.Done() // No partition can be read at all.
		}
		l.results <- func() { a.watching, a.atEnd = false, nil }
	})
}

// addPage adds the records from a finished read of the topic to those that were read ahead.
func (l *ownerLoop) addPage(p *topicPage, rd *reader.Reader) {
	a := &l.readAhead
	a.failures, a.turn, p.atEnd = p.result.Failures, rd.Turn(), true
	for i, reached := range rd.Positions() {
		bounds := rd.Bounds(i)
		if reached != a.positions[i] && !noLossBetweenEpochs(l.partitionMetadata(i), bounds.LeaderEpoch, bounds.LeaderEpoch) {
			// This broker or the partition's leader has not yet seen the latest election, which may have lost records.
			p.items = slices.DeleteFunc(p.items, func(it pageItem) bool { return it.partition == i })
			a.failures = append(a.failures, reader.Failure{Partition: i, Err: apierr.New(apierr.LeaderUnavailable, "partition %d is changing leaders", i)})
			continue
		}
		if reached != a.positions[i] {
			p.endPartition(reached, bounds.LeaderEpoch)
			a.positions[i] = reached
		}
		failure := slices.IndexFunc(a.failures, func(f reader.Failure) bool { return f.Partition == i })
		if reached.Offset < bounds.End && failure < 0 {
			p.atEnd = false
		}
		if l.unreachable[i] && (failure < 0 || a.failures[failure].Err.Code != apierr.LeaderUnavailable) {
			delete(l.unreachable, i)
			l.holdWhileUnreadable(i)
		}
	}
	for _, skipped := range p.result.Skipped {
		l.expireBeforeLogStart(skipped.Partition, skipped.To, rd.Bounds(skipped.Partition).LeaderEpoch)
	}
	a.pages, a.atEnd, a.expectedItems = append(a.pages, p), nil, len(p.items)
	if p.atEnd {
		a.atEnd, a.atEndTime, a.expectedItems = rd, l.now, 0
	}
}

// openNextRecord hands the scheduler the next item that was read ahead, and reports false if there
// is none.
func (l *ownerLoop) openNextRecord() bool {
	a := &l.readAhead
	if len(a.pages) == 0 {
		return false
	}
	p := a.pages[0]
	if p.used == len(p.items) {
		if a.pages, a.lastUsedUp = slices.Delete(a.pages, 0, 1), p.number; p.atEnd {
			a.lastAtEnd = p.number
		}
		return true
	}
	it := &p.items[p.used]
	p.used++
	if it.Offset < l.scheduler.FirstUnreadOffset(it.partition).Offset {
		return true // Retention removed it after it was read, and it has been counted as expired.
	}
	l.scheduler.SkipUnmatched(meta.EpochPosition{Partition: it.partition, Offset: it.Offset, Epoch: p.epochs[it.partition]}, it.filterErrors)
	if it.sizeBytes == 0 {
		return true
	}
	id := scheduler.ID{Partition: it.partition, Offset: it.Offset}
	due := l.scheduler.Open(scheduler.Record{ID: id, Key: it.keyHash, AppendTime: it.AppendTime, DeliverAt: it.DeliverAt, SizeBytes: it.sizeBytes}, l.now)
	if due {
		l.values.put(id, &it.Record, it.sizeBytes)
	} else {
		l.values.countBytesRead(it.sizeBytes)
	}
	return true
}
