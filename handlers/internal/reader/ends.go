package reader

import (
	"context"
	"time"

	"github.com/millrace-mq/millrace/cluster"
)

// Rewind sets each position to n records before its partition's end, or to
// the start of a shorter one. It waits for leaders as long as hold.
func Rewind(ctx context.Context, src Source, t cluster.Topic, positions []cluster.Position, n int64, hold time.Duration) error {
	r := New(src, t, positions, Options{Hold: hold})
	if err := r.StopAtEnd(ctx); err != nil {
		return err
	}
	for i, l := range r.lanes {
		positions[i].Offset = max(l.bounds.End-n, l.bounds.Start)
	}
	return nil
}

// StopAtEnd limits the reader to the partitions and records that exist now.
// It waits for leaders as long as Options.Hold.
func (r *Reader) StopAtEnd(ctx context.Context) error {
	r.options.WholeTopic = false
	for _, b := range r.holdForBounds(ctx) {
		if b.Err != nil {
			return b.Err
		}
		r.lanes[r.index(b.Partition)] = lane{stop: b.End, bounds: b.Bounds}
	}
	return nil
}

// Resume lets the reader go past the end that StopAtEnd has set.
func (r *Reader) Resume() {
	for i := range r.lanes {
		r.lanes[i].stop = noStop
	}
}

func (r *Reader) holdForBounds(ctx context.Context) []cluster.PartitionBounds {
	ctx, cancel := context.WithTimeout(ctx, r.options.Hold)
	defer cancel()
	return r.src.Bounds(ctx, r.topic, r.partitions())
}

func (r *Reader) partitions() []int {
	partitions := make([]int, len(r.positions))
	for i, p := range r.positions {
		partitions[i] = p.Partition
	}
	return partitions
}
