package queue

import (
	"context"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/push"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Counts say how much work a queue has.
type Counts struct {
	scheduler.Counts
	// Unread counts the topic's records that the queue has not read yet, except in the partitions in Failures.
	Unread int64 `json:"unread"`
	// OldestDue is when the oldest record that is due and not finished became due, or 0 if there is none.
	OldestDue int64 `json:"oldest_due"`
	// Stalled says that the queue has stopped reading its topic, because of a limit on open records.
	Stalled  bool             `json:"stalled"`
	Failures []reader.Failure `json:"failures"`
	// Push is nil unless the queue pushes.
	Push *push.Status `json:"push,omitzero"`
}

// Backlog returns the number of records that are unread, ready, or behind another record with their key.
func (c *Counts) Backlog() int64 { return c.Unread + c.Available }

// fetchBoundsAndExpire asks for the bounds of the topic's partitions, and counts the records that
// retention has removed as expired. It then runs thenInLoop in the loop, unless that is nil.
func (o *owner) fetchBoundsAndExpire(ctx context.Context, thenInLoop func(*ownerLoop)) error {
	bounds, err := o.topicBounds(ctx)
	if err != nil {
		return err
	}
	return o.expireBelowBounds(ctx, bounds, thenInLoop)
}

func (o *owner) topicBounds(ctx context.Context) ([]topicio.PartitionBounds, error) {
	topic, _, err := o.lookUp(o.Cache.View())
	if err != nil {
		return nil, err
	}
	t := catalog.TopicOf(topic)
	return o.Source.Peek(ctx, t, catalog.AllPartitions(t)), nil
}

// expireBelowBounds is fetchBoundsAndExpire for a caller that has the bounds already.
func (o *owner) expireBelowBounds(ctx context.Context, bounds []topicio.PartitionBounds, thenInLoop func(*ownerLoop)) error {
	return o.runInLoop(ctx, func(l *ownerLoop) {
		for _, b := range bounds {
			if b.Err == nil {
				l.expireBeforeLogStart(b.Partition, b.Start, b.LeaderEpoch)
			}
		}
		if thenInLoop != nil {
			thenInLoop(l)
		}
	})
}

func (o *owner) counts(ctx context.Context, _ struct{}) (Counts, error) {
	bounds, err := o.topicBounds(ctx)
	if err != nil {
		return Counts{}, err
	}
	return o.countsGivenBounds(ctx, bounds)
}

// countsGivenBounds returns the queue's counts, given the bounds of its topic's partitions.
func (o *owner) countsGivenBounds(ctx context.Context, bounds []topicio.PartitionBounds) (Counts, error) {
	var c Counts
	var topic catalog.Topic
	var positions []meta.EpochPosition
	err := o.expireBelowBounds(ctx, bounds, func(l *ownerLoop) {
		c, topic = Counts{Counts: l.scheduler.Counts(), OldestDue: l.scheduler.OldestDue(), Stalled: l.atOpenRecordLimit(), Push: l.pushStatus()}, l.topic
		for p := range topic.Partitions {
			positions = append(positions, l.scheduler.FirstUnreadOffset(p))
		}
	})
	if err != nil {
		return Counts{}, err
	}
	var behind []meta.EpochPosition
	for _, b := range bounds[:min(len(bounds), len(positions))] {
		if b.Err != nil {
			c.Failures = append(c.Failures, reader.Failure{Partition: b.Partition, Err: apierr.From(b.Err)})
		} else if at := positions[b.Partition]; at.Offset < b.End {
			c.Unread, behind = c.Unread+b.End-at.Offset, append(behind, at)
		}
	}
	if due := o.unread.scanForEarliest(ctx, o.Owners, topic, behind); due <= o.Now().UnixMilli() && (c.OldestDue == 0 || due < c.OldestDue) {
		c.OldestDue = due
	}
	return c, nil
}
