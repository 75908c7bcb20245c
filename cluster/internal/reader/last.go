package reader

import (
	"context"

	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/store"
)

// offsetOfNthFromEnd returns the offset from which a compacted partition holds n records, or its start if
// it holds fewer. The offsets have gaps, so it counts the records in ever wider ranges, from the end back.
func (r *Reader) offsetOfNthFromEnd(ctx context.Context, b topicio.PartitionBounds, n int64) (int64, error) {
	to := b.End
	for width := n; n > 0 && to > b.Start; width *= 2 {
		span := store.Span{First: max(to-width, b.Start), Next: to}
		count, _, err := r.countRecords(ctx, b.Partition, span, span.Next-span.First)
		if err != nil {
			return 0, err
		}
		if count > n {
			_, offset, err := r.countRecords(ctx, b.Partition, span, count-n)
			return offset, err
		}
		n, to = n-count, span.First
	}
	return to, nil
}

// countRecords counts a partition's records in span, but at most limit of them. It also returns the
// offset at which it stopped.
func (r *Reader) countRecords(ctx context.Context, partition int, span store.Span, limit int64) (count, next int64, _ error) {
	q := topicio.ReadQuery{Position: topicio.Position{Partition: partition, Offset: span.First}, MaxBytes: ChunkBytes, Window: store.AllTime}
	var buffer []byte
	for q.Offset < span.Next {
		q.MaxRecords = int(min(span.Next-q.Offset, ChunkBytes))
		held, cancel := context.WithTimeout(ctx, r.options.Hold)
		chunk, err := r.src.Read(held, r.topic, q, buffer[:0])
		cancel()
		if err != nil {
			return 0, 0, err
		}
		for batch := range store.Batches(chunk.Batches) {
			for record := range batch.Records() {
				if record.Offset < q.Offset {
					continue
				}
				if record.Offset >= span.Next || count == limit {
					return count, min(record.Offset, span.Next), nil
				}
				count++
			}
		}
		if chunk.Next <= q.Offset { // A new leader has not yet committed this far.
			break
		}
		buffer, q.Offset = chunk.Batches, chunk.Next
	}
	return count, span.Next, nil
}
