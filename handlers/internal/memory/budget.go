// Package memory bounds and recycles the buffers that requests hold.
package memory

import (
	"context"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// MaxWait is how long a request waits for room before it is refused.
const MaxWait = time.Second

// Budget bounds the bytes that many requests hold at once.
//
// Requests grow as their bytes arrive, so they could fill the budget with
// halves and all wait for one another. A reserve prevents that: it belongs to
// one request at a time, which never waits again and so finishes.
type Budget struct {
	limitBytes int64

	mu           sync.Mutex
	freeBytes    int64 // outside the reserve
	reserveTaken bool
	released     chan struct{} // closed at the next release; nil while nobody waits
}

// NewBudget returns a budget of limitBytes for requests of up to
// requestBytes. It is exceeded only by the one request that holds the
// reserve, and only if that needs more than requestBytes or half the limit.
func NewBudget(limitBytes, requestBytes int64) *Budget {
	return &Budget{limitBytes: limitBytes, freeBytes: limitBytes - min(requestBytes, limitBytes/2)}
}

// Reservation is one request's part of a Budget. It is not safe for concurrent use.
type Reservation struct {
	budget     *Budget
	heldBytes  int64
	hasReserve bool
}

// NewReservation returns a reservation that holds nothing yet.
func (b *Budget) NewReservation() Reservation { return Reservation{budget: b} }

// GrowTo raises the reservation to at least n bytes. Without room it waits briefly,
// then fails as overloaded.
func (l *Reservation) GrowTo(ctx context.Context, n int) error {
	released := l.try(int64(n))
	if released == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, MaxWait)
	defer cancel()
	for ; released != nil; released = l.try(int64(n)) {
		select {
		case <-released:
		case <-ctx.Done():
			return apierr.New(apierr.Overloaded,
				"the broker is at its limit of %d bytes in flight; try again shortly", l.budget.limitBytes)
		}
	}
	return nil
}

// GrowToIfHalfFree raises the reservation to at least n bytes if that leaves half of the
// budget free. It is for memory that the request can do without.
func (l *Reservation) GrowToIfHalfFree(n int) bool {
	b := l.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	more := max(int64(n)-l.heldBytes, 0)
	if b.freeBytes-more < b.limitBytes/2 {
		return false
	}
	b.freeBytes -= more
	l.heldBytes += more
	return true
}

// try raises the reservation and returns nil, or returns a channel that is closed
// when trying again makes sense.
func (l *Reservation) try(n int64) <-chan struct{} {
	if l.hasReserve || n <= l.heldBytes {
		return nil
	}
	b := l.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	switch more := n - l.heldBytes; {
	case more <= b.freeBytes:
		b.freeBytes -= more
		l.heldBytes = n
	case !b.reserveTaken:
		b.reserveTaken, l.hasReserve = true, true
	default:
		if b.released == nil {
			b.released = make(chan struct{})
		}
		return b.released
	}
	return nil
}

// Release gives everything back. The reservation may be used again.
func (l *Reservation) Release() {
	if l.heldBytes == 0 && !l.hasReserve {
		return
	}
	b := l.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.freeBytes += l.heldBytes
	if l.hasReserve {
		b.reserveTaken = false
	}
	if b.released != nil {
		close(b.released)
		b.released = nil
	}
	*l = Reservation{budget: b}
}
