// Package memory limits how much memory requests use, and reuses their buffers.
package memory

import (
	"context"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// MaxWait is how long a request waits for memory before it is refused.
const MaxWait = time.Second

// Budget limits the memory that all requests hold together.
//
// A request reserves more memory as its bytes arrive. Many half-received requests could
// therefore fill the budget and all wait for one another. To prevent that deadlock, part of
// the budget is set aside as the overflow. One request at a time may take the overflow, and
// that request never waits for memory again, so it can finish.
type Budget struct {
	limitBytes int64

	mu sync.Mutex
	// freeBytes does not include the overflow.
	freeBytes     int64
	overflowTaken bool
	// released is closed the next time a reservation is released. It is nil while no request
	// waits.
	released chan struct{}
}

// NewBudget returns a budget of limitBytes for requests of up to requestBytes each. The
// overflow is requestBytes or half of the limit, whichever is less. Memory use exceeds the
// limit only if the request that holds the overflow needs more than that.
func NewBudget(limitBytes, requestBytes int64) *Budget {
	return &Budget{limitBytes: limitBytes, freeBytes: limitBytes - min(requestBytes, limitBytes/2)}
}

// Reservation is the memory that one request holds in a Budget. It is not safe for concurrent
// use.
type Reservation struct {
	budget      *Budget
	heldBytes   int64
	hasOverflow bool
}

// NewReservation returns an empty reservation.
func (b *Budget) NewReservation() Reservation { return Reservation{budget: b} }

// GrowTo makes the reservation at least n bytes. If the budget has no room, it waits up to
// MaxWait and then returns an overloaded error.
func (r *Reservation) GrowTo(ctx context.Context, n int) error {
	released := r.tryGrowTo(int64(n))
	if released == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, MaxWait)
	defer cancel()
	for ; released != nil; released = r.tryGrowTo(int64(n)) {
		select {
		case <-released:
		case <-ctx.Done():
			return apierr.New(apierr.Overloaded,
				"the broker is at its limit of %d bytes in flight; try again shortly", r.budget.limitBytes)
		}
	}
	return nil
}

// GrowToIfHalfFree makes the reservation at least n bytes if half of the budget is still free
// afterwards, and reports whether it did. It never waits. It is for memory that only makes a
// request faster.
func (r *Reservation) GrowToIfHalfFree(n int) bool {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	more := max(int64(n)-r.heldBytes, 0)
	if b.freeBytes-more < b.limitBytes/2 {
		return false
	}
	b.freeBytes -= more
	r.heldBytes += more
	return true
}

// tryGrowTo makes the reservation at least n bytes and returns nil. If there is no room, it
// returns a channel that is closed when some memory has been released.
func (r *Reservation) tryGrowTo(n int64) <-chan struct{} {
	if r.hasOverflow || n <= r.heldBytes {
		return nil
	}
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	switch more := n - r.heldBytes; {
	case more <= b.freeBytes:
		b.freeBytes -= more
		r.heldBytes = n
	case !b.overflowTaken:
		b.overflowTaken, r.hasOverflow = true, true
	default:
		if b.released == nil {
			b.released = make(chan struct{})
		}
		return b.released
	}
	return nil
}

// Release returns all of the reservation's memory to the budget. The reservation may be used
// again.
func (r *Reservation) Release() {
	if r.heldBytes == 0 && !r.hasOverflow {
		return
	}
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.freeBytes += r.heldBytes
	if r.hasOverflow {
		b.overflowTaken = false
	}
	if b.released != nil {
		close(b.released)
		b.released = nil
	}
	*r = Reservation{budget: b}
}
