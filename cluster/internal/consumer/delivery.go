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
}

// PollRecords is like Poll, but reads the records itself, within the limits of options, and
// passes them to sink. The result lists the offsets that were skipped and the partitions that
// failed.
func (s *Service) PollRecords(ctx context.Context, t catalog.Topic, name string, start topicio.Origin, r group.Request, options reader.Options, sink Sink) (group.Reply, reader.Result, error) {
	d := &sinkDelivery{Sink: sink, source: s.source, topic: t, options: options}
	reply, err := s.Poll(ctx, t, name, start, r, d)
	return reply, d.result, err
}

// sinkDelivery is the group.Delivery that reads a poll's records into a Sink.
type sinkDelivery struct {
	Sink
	source  reader.Source
	topic   catalog.Topic
	options reader.Options

	reader *reader.Reader

	result reader.Result
	// inReply lists the partitions for which the reply has records or skipped ranges.
	inReply []int
}

// Begin implements group.Delivery.
func (d *sinkDelivery) Begin(from []meta.EpochPosition, turn int) {
	d.Discard()
	d.result, d.inReply, d.options.Turn = reader.Result{}, nil, turn
	positions := make([]topicio.Position, len(from))
	for i, p := range from {
		positions[i] = topicio.Position{Partition: p.Partition, Offset: p.Offset}
	}
	d.reader = reader.New(d.source, d.topic, positions, d.options)
}

// Read implements group.Delivery.
func (d *sinkDelivery) Read(ctx context.Context) (reached []meta.EpochPosition, turn int, err error) {
	rd := d.reader
	if d.result, err = rd.Read(ctx, d); err != nil {
		return nil, 0, err
	}
	// Drop the skipped ranges of partitions that do not fit in the reply. Their offsets are
	// not committed, so a later poll reports them.
	d.result.Skipped = slices.DeleteFunc(d.result.Skipped, func(s reader.SkippedRange) bool { return !d.tryAddPartition(s.Partition) })
	for _, p := range rd.Positions() {
		if slices.Contains(d.inReply, p.Partition) {
			reached = append(reached, meta.EpochPosition{Partition: p.Partition, Offset: p.Offset, Epoch: rd.Bounds(p.Partition).LeaderEpoch})
		}
	}
	return reached, rd.Turn(), nil
}

// Await implements group.Delivery.
func (d *sinkDelivery) Await(ctx context.Context) bool { return d.reader.Await(ctx) }

// Put implements reader.Sink. It refuses a record whose partition would take the reply past
// group.MaxReplyPartitions.
func (d *sinkDelivery) Put(partition int, r *store.Record, roomBytes int) (int, error) {
	before := len(d.inReply)
	if !d.tryAddPartition(partition) {
		return 0, nil
	}
	size, err := d.Sink.Put(partition, r, roomBytes)
	if size == 0 {
		d.inReply = d.inReply[:before]
	}
	return size, err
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
