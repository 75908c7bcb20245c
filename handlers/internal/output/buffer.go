package output

import (
	"context"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
)

const (
	// smallBufferBytes is the size of a read buffer that is not charged to the
	// budget, so that readers at the end of a log go on when the budget is used up.
	smallBufferBytes = 32 << 10
	// usualBufferBytes holds a whole chunk, unless its batches are unusually large.
	usualBufferBytes = 2 * cluster.ReadChunkBytes
	// renderedBytes is charged on top of a read buffer, for the JSON that is gathered before it is sent.
	renderedBytes = 512 << 10
)

// Buffer implements cluster.Sink.
func (o *Writer) Buffer() []byte {
	size := smallBufferBytes
	if o.reservation.GrowToIfHalfFree(usualBufferBytes + renderedBytes) {
		size = usualBufferBytes
	}
	o.batches = memory.Sized(size)
	return o.batches.B
}

// GrowBuffer implements cluster.Sink. It waits briefly for the budget.
func (o *Writer) GrowBuffer(ctx context.Context, n int) ([]byte, error) {
	if err := o.reservation.GrowTo(ctx, memory.Capacity(n)+renderedBytes); err != nil {
		return nil, err
	}
	o.batches.Free()
	o.batches = memory.Sized(n)
	return o.batches.B, nil
}

// FreeBuffer implements cluster.Sink. After a read that delivered records, the
// memory stays reserved until those records have been sent.
func (o *Writer) FreeBuffer(delivered bool) {
	o.batches.Free()
	o.batches = nil
	if !delivered {
		o.reservation.Release()
	}
}

// batchBytes returns the size of the read buffer, which is 0 between reads.
func (o *Writer) batchBytes() int {
	if o.batches == nil {
		return 0
	}
	return cap(o.batches.B)
}
