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

// PollRecords is Poll for a caller that only takes the records: the broker
// reads them, within the limits of options, and hands them to sink. The result
// lists the offsets that were skipped and the partitions that failed.
func (s *Service) PollRecords(ctx context.Context, t catalog.Topic, name string, start topicio.Origin, r group.Request, options reader.Options, sink Sink) (group.Reply, reader.Result, error) {
	d := &delivery{Sink: sink, source: s.source, topic: t, options: options}
	reply, err := s.Poll(ctx, t, name, start, r, d)
	return reply, d.result, err
}

// delivery is the group.Delivery that reads a poll's records into a Sink.
type delivery struct {
	Sink
	source  reader.Source
	topic   catalog.Topic
	options reader.Options

	reader *reader.Reader

	result reader.Result
	// covered are the partitions whose records or skips the reply tells of.
	covered []int
}

// Begin implements group.Delivery.
func (d *delivery) Begin(from []meta.EpochPosition, turn int) {
	d.Discard()
	d.result, d.covered, d.options.Turn = reader.Result{}, nil, turn
	positions := make([]topicio.Position, len(from))
	for i, p := range from {
		positions[i] = topicio.Position{Partition: p.Partition, Offset: p.Offset}
	}
	d.reader = reader.New(d.source, d.topic, positions, d.options)
}

// Read implements group.Delivery.
func (d *delivery) Read(ctx context.Context) (reached []meta.EpochPosition, turn int, err error) {
	rd := d.reader
	if d.result, err = rd.Read(ctx, d); err != nil {
		return nil, 0, err
	}
	// A skip that finds no room is met again by a later poll.
	d.result.Skipped = slices.DeleteFunc(d.result.Skipped, func(s reader.SkippedRange) bool { return !d.cover(s.Partition) })
	for _, p := range rd.Positions() {
		if slices.Contains(d.covered, p.Partition) {
			reached = append(reached, meta.EpochPosition{Partition: p.Partition, Offset: p.Offset, Epoch: rd.Bounds(p.Partition).LeaderEpoch})
		}
	}
	return reached, rd.Turn(), nil
}

// Await implements group.Delivery.
func (d *delivery) Await(ctx context.Context) bool { return d.reader.Await(ctx) }

// Put implements reader.Sink. A record from one partition too many does not fit.
func (d *delivery) Put(partition int, r *store.Record, roomBytes int) (int, error) {
	before := len(d.covered)
	if !d.cover(partition) {
		return 0, nil
	}
	size, err := d.Sink.Put(partition, r, roomBytes)
	if size == 0 {
		d.covered = d.covered[:before]
	}
	return size, err
}

// cover reports whether the reply has room for the partition, and takes it up.
func (d *delivery) cover(partition int) bool {
	n := len(d.covered)
	switch {
	case n > 0 && d.covered[n-1] == partition || slices.Contains(d.covered, partition):
		return true
	case n == group.MaxReplyPartitions:
		return false
	}
	d.covered = append(d.covered, partition)
	return true
}
