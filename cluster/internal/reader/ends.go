package reader

import (
	"context"

	"github.com/millrace-mq/millrace/cluster/internal/topicio"
)

// SeekFromEnd moves each position to n records before its partition's end, or to the start of a
// partition that has fewer records. It waits up to Options.Hold for partitions that have no
// leader.
func (r *Reader) SeekFromEnd(ctx context.Context, n int64) error {
	for _, b := range r.waitForBounds(ctx) {
		if b.Err != nil {
			return b.Err
		}
		i, offset := r.indexOfPartition(b.Partition), max(b.End-n, b.Start)
		if r.topic.Compact && offset > b.Start {
			var err error
			if offset, err = r.offsetOfNthFromEnd(ctx, b, n); err != nil {
				return err
			}
		}
		r.setBounds(i, b.Bounds)
		r.positions[i].Offset = offset
	}
	return nil
}

// StopAtEnd limits the reader to the partitions and records that exist now. It waits up to
// Options.Hold for partitions that have no leader.
func (r *Reader) StopAtEnd(ctx context.Context) error {
	r.options.WholeTopic = false
	for _, b := range r.waitForBounds(ctx) {
		if b.Err != nil {
			return b.Err
		}
		r.states[r.indexOfPartition(b.Partition)] = partitionState{stop: b.End, bounds: b.Bounds}
	}
	return nil
}

// StopAt limits the reader to the offsets below stop in one of its partitions.
func (r *Reader) StopAt(partition int, stop int64) {
	r.states[r.indexOfPartition(partition)].stop = stop
}

// Resume lets the reader go past the end that StopAtEnd has set.
func (r *Reader) Resume() {
	for i := range r.states {
		r.states[i].stop = noStop
	}
}

func (r *Reader) waitForBounds(ctx context.Context) []topicio.PartitionBounds {
	ctx, cancel := context.WithTimeout(ctx, r.options.Hold)
	defer cancel()
	return r.src.Bounds(ctx, r.topic, r.partitionNumbers())
}

func (r *Reader) partitionNumbers() []int {
	partitions := make([]int, len(r.positions))
	for i, p := range r.positions {
		partitions[i] = p.Partition
	}
	return partitions
}
