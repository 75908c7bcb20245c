package consumer

import (
	"context"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/group"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/store"
)

// Sink takes the records of a poll's reply.
type Sink interface {
	reader.Sink
	// Discard drops the records that Put has taken. A poll calls it before it
	// reads again from other offsets, and only while none of them has been sent.
	Discard()
	// HoldUntil is as in group.EarlyDelivery, and applies until the next Discard.
	HoldUntil(confirm func() error)
}

// PollRecords is like Poll, but reads the records itself, within the limits of options, and
// passes them to sink. The result lists the offsets that were skipped and the partitions that
// failed.
func (s *Service) PollRecords(ctx context.Context, t catalog.Topic, name string, start topicio.Origin, r group.Request, options reader.Options, sink Sink) (group.Reply, reader.Result, error) {
	d := &sinkDelivery{Sink: sink, source: s.source, topic: t, options: options}
	reply, err := s.Poll(ctx, t, name, start, r, d)
	return reply, d.result, err
}

// sinkDelivery is the group.EarlyDelivery that reads a poll's records into a Sink.
type sinkDelivery struct {
	Sink
	source  reader.Source
	topic   catalog.Topic
	options reader.Options

	// reader began at the positions in from.
	reader *reader.Reader
	from   []meta.EpochPosition

	result reader.Result
	// inReply lists the partitions for which the reply has records, or passes over offsets.
	inReply []int
}

var _ group.EarlyDelivery = (*sinkDelivery)(nil)

// Begin implements group.Delivery.
func (d *sinkDelivery) Begin(from []meta.EpochPosition, turn int) {
	d.Discard()
	d.result, d.inReply, d.from, d.options.Turn = reader.Result{}, nil, from, turn
	positions := make([]topicio.Position, len(from))
	for i, p := range from {
		positions[i] = topicio.Position{Partition: p.Partition, Offset: p.Offset, DeletesFrom: p.DeletesFrom}
		if d.topic.Compact && p.Offset > 0 {
			// A group that was imported has read records, although it has no DeletesFrom.
			positions[i].DeletesFrom = max(p.DeletesFrom, topicio.LowestDeletesFrom)
		}
	}
	d.reader = reader.New(d.source, d.topic, positions, d.options)
}

// Read implements group.Delivery.
func (d *sinkDelivery) Read(ctx context.Context) (reached []meta.EpochPosition, turn int, err error) {
	rd := d.reader
	if d.result, err = rd.Read(ctx, d); err != nil {
		return nil, 0, err
	}
	// Drop the skipped ranges and missed deletes of partitions that do not fit in the reply. Their
	// positions are not committed, so a later poll reports them.
	d.result.Skipped = slices.DeleteFunc(d.result.Skipped, func(s reader.SkippedRange) bool { return !d.tryAddPartition(s.Partition) })
	d.result.MissedDeletes = slices.DeleteFunc(d.result.MissedDeletes, func(partition int) bool { return !d.tryAddPartition(partition) })
	for i, p := range rd.Positions() {
		// A partition may end in offsets that hold no record. The reply covers those too, or the
		// group's lag would never reach 0.
		passedEmptyOffsets := d.options.Filter == nil && d.options.Window == store.AllTime && p.Offset > d.from[i].Offset && !d.outdated(i)
		if slices.Contains(d.inReply, p.Partition) || passedEmptyOffsets && d.tryAddPartition(p.Partition) {
			reached = append(reached, meta.EpochPosition{
				Partition: p.Partition, Offset: p.Offset, Epoch: rd.Bounds(p.Partition).LeaderEpoch, DeletesFrom: p.DeletesFrom,
			})
		}
	}
	return reached, rd.Turn(), nil
}

// Await implements group.Delivery.
func (d *sinkDelivery) Await(ctx context.Context) bool { return d.reader.Await(ctx) }

// Put implements reader.Sink. It refuses a record whose partition would take the reply past
// group.MaxReplyPartitions, or whose position is outdated.
func (d *sinkDelivery) Put(partition int, r *store.Record, roomBytes int) (size int, err error) {
	before := len(d.inReply)
	if d.tryDeliverFrom(partition) {
		size, err = d.Sink.Put(partition, r, roomBytes)
	}
	if size == 0 {
		d.inReply = d.inReply[:before]
	}
	return size, err
}

// PutRun implements reader.RunSink, and refuses the same records as Put.
func (d *sinkDelivery) PutRun(run reader.Run) (next int64, records, bytes int) {
	before := len(d.inReply)
	if sink, takesRuns := d.Sink.(reader.RunSink); takesRuns && d.tryDeliverFrom(run.Partition) {
		next, records, bytes = sink.PutRun(run)
	}
	if records == 0 {
		d.inReply = d.inReply[:before]
	}
	return next, records, bytes
}

// tryDeliverFrom adds the partition to inReply, and returns false if the reply must not have its records.
func (d *sinkDelivery) tryDeliverFrom(partition int) bool {
	if n := len(d.inReply); n > 0 && d.inReply[n-1] == partition {
		return true
	}
	i, _ := slices.BinarySearchFunc(d.from, partition, func(p meta.EpochPosition, n int) int { return p.Partition - n })
	return !d.outdated(i) && d.tryAddPartition(partition)
}

// outdated reports whether the leader of the partition of d.from[i] knows of a data loss that this
// broker did not know of when the read began. The group may then have to move back. A member must not
// get later records of the new generation first, because a pipeline would drop the earlier ones as
// duplicates. The poll begins again as soon as this broker sees the loss.
func (d *sinkDelivery) outdated(i int) bool {
	return d.reader.Bounds(d.from[i].Partition).LossEpoch > d.from[i].Epoch
}

// tryAddPartition adds the partition to inReply unless it is already there. It returns false if the
// reply has no room for another partition.
func (d *sinkDelivery) tryAddPartition(partition int) bool {
	n := len(d.inReply)
	switch {
	case n > 0 && d.inReply[n-1] == partition || slices.Contains(d.inReply, partition):
		return true
	case n == group.MaxReplyPartitions:
		return false
	}
	d.inReply = append(d.inReply, partition)
	return true
}
