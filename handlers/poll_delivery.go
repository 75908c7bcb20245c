package handlers

import (
	"context"
	"slices"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/reader"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/store"
)

// delivery is the cluster.Delivery that writes a poll's records to a client.
type delivery struct {
	broker  *cluster.Broker
	topic   cluster.Topic
	options reader.Options
	out     *output

	result reader.Result
	// covered are the partitions whose records or skips the reply tells of.
	covered []int
}

// Begin implements cluster.Delivery.
func (d *delivery) Begin(from []cluster.Mark, turn int) {
	d.out.discard()
	d.result, d.covered, d.options.Turn = reader.Result{}, nil, turn
	positions := convert(from, func(m cluster.Mark) cluster.Position {
		return cluster.Position{Partition: m.Partition, Offset: m.Offset}
	})
	d.out.drawOn(reader.New(d.broker, d.topic, positions, d.options))
}

// Read implements cluster.Delivery.
func (d *delivery) Read(ctx context.Context) (reached []cluster.Mark, turn int, err error) {
	rd := d.out.reader
	if d.result, err = rd.Read(ctx, d); err != nil {
		return nil, 0, err
	}
	// A skip that finds no room is met again by a later poll.
	d.result.Skipped = slices.DeleteFunc(d.result.Skipped, func(s openapi.SkippedRange) bool { return !d.cover(s.Partition) })
	for _, p := range rd.Positions() {
		if slices.Contains(d.covered, p.Partition) {
			reached = append(reached, cluster.Mark{Partition: p.Partition, Offset: p.Offset, Epoch: rd.Bounds(p.Partition).LeaderEpoch})
		}
	}
	return reached, rd.Turn(), nil
}

// Await implements cluster.Delivery.
func (d *delivery) Await(ctx context.Context) bool { return d.out.reader.Await(ctx) }

// Put implements reader.Sink. A record from one partition too many does not fit.
func (d *delivery) Put(partition int, r *store.Record, roomBytes int) (int, error) {
	before := len(d.covered)
	if !d.cover(partition) {
		return 0, nil
	}
	size, err := d.out.Put(partition, r, roomBytes)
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
	case n == cluster.MaxPollPartitions:
		return false
	}
	d.covered = append(d.covered, partition)
	return true
}
