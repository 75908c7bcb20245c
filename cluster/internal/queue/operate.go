package queue

import (
	"context"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// DeadChange redrives or discards dead records: all of them, or those that are listed.
type DeadChange struct {
	Discard bool           `json:"discard"`
	All     bool           `json:"all"`
	Records []scheduler.ID `json:"records"`
}

// ChangeDead applies a DeadChange, and returns the number of dead records that it concerned.
func (c *Client) ChangeDead(ctx context.Context, t catalog.Topic, name string, d DeadChange) (count int, err error) {
	to, err := c.lookUpTarget(t, name)
	if err != nil {
		return 0, err
	}
	return deadMethod.call(ctx, c, to, d)
}

func (o *owner) redriveOrDiscard(ctx context.Context, d DeadChange) (int, error) {
	return runInLoopAndWrite(ctx, o, func(l *ownerLoop) int {
		switch s := l.scheduler; {
		case d.Discard && d.All:
			return s.DiscardAll()
		case d.Discard:
			return s.Discard(d.Records)
		case d.All:
			return s.RedriveAll(l.now)
		default:
			return s.Redrive(d.Records, l.now)
		}
	})
}

// Reset moves a queue's positions. In each partition that it moves, the queue forgets its
// open records and all receipts become stale. Before is the first offset that was unread.
func (c *Client) Reset(ctx context.Context, t catalog.Topic, name string, r topicio.Reset) ([]topicio.OffsetChange, error) {
	to, err := c.lookUpTarget(t, name)
	if err != nil {
		return nil, err
	}
	targets, err := topicio.LocateReset(ctx, c.topics, t, r)
	if err != nil {
		return nil, err
	}
	return resetMethod.call(ctx, c, to, resetQuery{To: targets, DryRun: r.DryRun})
}

type resetQuery struct {
	To     []topicio.ResetTarget `json:"to"`
	DryRun bool                  `json:"dry_run"`
}

func (o *owner) reset(ctx context.Context, q resetQuery) ([]topicio.OffsetChange, error) {
	return runInLoopAndWrite(ctx, o, func(l *ownerLoop) (changes []topicio.OffsetChange) {
		for _, to := range q.To {
			// The open records are below the first unread offset, but they are not finished.
			change := to.ChangeFrom(l.scheduler.FirstUnreadOffset(to.Partition).Offset)
			change.Skipped += l.scheduler.CountOpen(to.Partition, to.Start, to.Offset)
			change.Replayed -= l.scheduler.CountOpen(to.Partition, to.Offset, *change.Before)
			changes = append(changes, change)
			if !q.DryRun {
				l.scheduler.Reset(to.EpochPosition)
			}
		}
		if !q.DryRun {
			l.restartReading()
			l.applyPartitionChanges() // Data may have been lost since the positions were looked up.
		}
		return changes
	})
}

// RecordsQuery asks for the open records in one state, from a place in the topic on.
type RecordsQuery struct {
	State scheduler.State `json:"state"`
	From  scheduler.ID    `json:"from"`
	// Limit and MaxBytes bound the page. Its first record may be of any size.
	Limit    int `json:"limit"`
	MaxBytes int `json:"max_bytes"`
}

// RecordsPage is the answer to a RecordsQuery. Statuses and Records correspond by index.
type RecordsPage struct {
	Statuses []scheduler.Status `json:"statuses"`
	recordList
	// Last is set if more pages follow. The next one begins just after it.
	Last *scheduler.ID `json:"last"`
	// Failures lists the partitions whose records are left out because they could not be read.
	Failures []reader.Failure `json:"failures"`
}

// Records lists a queue's open records in order of partition and offset. It leases nothing.
func (c *Client) Records(ctx context.Context, t catalog.Topic, name string, q RecordsQuery) (RecordsPage, error) {
	to, err := c.lookUpTarget(t, name)
	if err != nil {
		return RecordsPage{}, err
	}
	return listMethod.call(ctx, c, to, q)
}

func (o *owner) listOpenRecords(ctx context.Context, q RecordsQuery) (RecordsPage, error) {
	var page RecordsPage
	var topic catalog.Topic
	var view *meta.View
	err := o.fetchBoundsAndExpire(ctx, func(l *ownerLoop) {
		topic, view = l.topic, l.view
		bytes := 0
		for status := range l.scheduler.List(q.State, q.From) {
			if bytes += status.SizeBytes + len(status.Error); len(page.Statuses) == q.Limit || len(page.Statuses) > 0 && bytes > q.MaxBytes {
				page.Last = new(page.Statuses[len(page.Statuses)-1].ID)
				break
			}
			page.Statuses = append(page.Statuses, status)
		}
	})
	if err != nil {
		return RecordsPage{}, err
	}
	page.Records = make([]*store.Record, len(page.Statuses))
	for i, cause := range o.rereadMissingRecords(ctx, topic, view, func(i int) scheduler.ID { return page.Statuses[i].ID }, page.Records) {
		if cause.Code != apierr.OffsetOutOfRange {
			page.Failures = withFailure(page.Failures, page.Statuses[i].Partition, cause)
		}
	}
	page.Statuses = dropUnreadableRecords(page.Statuses, &page.recordList)
	return page, nil
}
