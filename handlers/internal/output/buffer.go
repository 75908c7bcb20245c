package output

import (
	"context"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
)

const (
	// smallBufferBytes is the size of a read buffer that needs no reservation. It lets
	// consumers of small batches continue while the budget is used up.
	smallBufferBytes = 32 << 10
	// usualBufferBytes is the size of a read buffer while the budget has room. It holds
	// everything that one read of a partition returns, unless the batches are unusually large.
	usualBufferBytes = 2 * cluster.ReadChunkBytes
	// renderedBytes is reserved in addition to a read buffer, for the JSON that is waiting to
	// be sent.
	renderedBytes = 512 << 10
)

// Buffer implements cluster.Sink.
func (o *Writer) Buffer() []byte {
	size := smallBufferBytes
	if o.reservation.GrowToIfHalfFree(usualBufferBytes + renderedBytes) {
		size = usualBufferBytes
	} else {
		_ = o.awaitConfirmation() // A send reports the error.
	}
	o.batches = memory.GetSized(size)
	return o.batches.B
}

// GrowBuffer implements cluster.Sink. If the budget is used up, it waits briefly and then
// fails.
func (o *Writer) GrowBuffer(ctx context.Context, n int) ([]byte, error) {
	if err := o.awaitConfirmation(); err != nil {
		return nil, err
	}
	if err := o.reservation.GrowTo(ctx, memory.Capacity(n)+renderedBytes); err != nil {
		return nil, err
	}
	o.batches.Free()
	o.batches = memory.GetSized(n)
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

// readBufferBytes returns the size of the read buffer, which is 0 between reads.
func (o *Writer) readBufferBytes() int {
	if o.batches == nil {
		return 0
	}
	return cap(o.batches.B)
}
