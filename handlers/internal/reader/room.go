package reader

import (
	"context"
	"math"

	"github.com/millrace-mq/millrace/handlers/internal/memory"
)

const (
	// smallRoom costs nothing, so that readers at the end of a log go on
	// while others have used up the budget.
	smallRoom = 32 << 10
	// usualRoom takes a chunk in one attempt, unless its batches are large.
	usualRoom = 2 * chunkBytes
	// sinkBytes is charged on top, for what the sink gathers before it sends.
	sinkBytes = 512 << 10
)

// ChargeTo has the reader pay for batches before it reads them. A Read that
// delivers nothing releases the lease; after any other, the lease's owner does.
func (r *Reader) ChargeTo(lease *memory.Lease) { r.lease = lease }

// firstRoom returns a buffer without waiting.
func (p *pass) firstRoom() *memory.Buffer {
	if p.lease == nil || p.lease.HoldIfAmple(usualRoom+sinkBytes) {
		return memory.Sized(usualRoom)
	}
	return memory.Sized(smallRoom)
}

// makeRoom replaces the pass's buffer with one of at least n bytes.
func (p *pass) makeRoom(ctx context.Context, n int) error {
	if p.lease != nil {
		if err := p.lease.Hold(ctx, memory.Capacity(n)+sinkBytes); err != nil {
			return err
		}
	}
	p.chunk.Free()
	p.chunk = memory.Sized(n)
	return nil
}

// endForWantOfRoom ends the pass, which is a failure only for a reader that has
// delivered nothing yet.
func (p *pass) endForWantOfRoom(err error) error {
	if p.workBytes = math.MaxInt; p.records > 0 {
		return nil
	}
	return err
}

func (p *pass) freeRoom() {
	p.chunk.Free()
	p.bufferedBytes = 0
	if p.lease != nil && p.result.Records == 0 {
		p.lease.Release()
	}
}
