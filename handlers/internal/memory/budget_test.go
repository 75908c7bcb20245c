package memory

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

func mustReserve(t *testing.T, b *Budget, n int) *Reservation {
	t.Helper()
	reservation := b.NewReservation()
	if err := reservation.GrowTo(t.Context(), n); err != nil {
		t.Fatal(err)
	}
	return &reservation
}

func TestFullBudgetWaitsBrieflyThenRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(100, 20)
		mustReserve(t, b, 80)
		mustReserve(t, b, 20)
		late, start := b.NewReservation(), time.Now()
		if err := late.GrowTo(t.Context(), 1); !apierr.Is(err, apierr.Overloaded) || time.Since(start) != MaxWait {
			t.Fatalf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestReleaseLetsAWaitingRequestProceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(100, 20)
		first := mustReserve(t, b, 80)
		mustReserve(t, b, 20)
		time.AfterFunc(MaxWait/2, first.Release)
		mustReserve(t, b, 80)
	})
}

func TestRequestsThatOutgrowTheBudgetTogetherAllFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(100, 40)
		var requests sync.WaitGroup
		for range 6 {
			reservation := mustReserve(t, b, 10)
			requests.Go(func() {
				defer reservation.Release()
				time.Sleep(time.Millisecond) // Under synctest, this waits until every request has its first 10 bytes.
				if err := reservation.GrowTo(t.Context(), 40); err != nil {
					t.Error(err)
				}
			})
		}
		requests.Wait()
		if b.freeBytes != 60 || b.overflowTaken {
			t.Errorf("afterwards %d bytes are free, and the overflow is taken: %v", b.freeBytes, b.overflowTaken)
		}
	})
}

func TestSizedBuffersHaveThePredictedCapacity(t *testing.T) {
	for _, n := range []int{0, 1, 1024, 1025, MaxPooledBytes, MaxPooledBytes + 1} {
		buf := GetSized(n)
		if len(buf.B) != 0 || cap(buf.B) != Capacity(n) || cap(buf.B) < n {
			t.Errorf("Sized(%d) has length %d and capacity %d", n, len(buf.B), cap(buf.B))
		}
		buf.B = append(buf.B, 1)
		buf.Free()
	}
}
