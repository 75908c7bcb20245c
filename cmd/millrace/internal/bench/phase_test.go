package bench

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"
)

// stalled runs a phase of 1,000 requests in ten seconds of simulated time. Each
// request takes 1 ms, except that request number at takes two seconds longer.
func stalled(t *testing.T, at int64) (p *phase) {
	synctest.Test(t, func(t *testing.T) {
		p = &phase{start: time.Now(), requestSchedule: requestSchedule{connections: 1, duration: 10 * time.Second, requests: math.MaxInt64, interval: 10 * time.Millisecond}}
		err := p.sendRequests(t.Context(), p.withMeasurement(func(_ context.Context, slot scheduledRequest) (int, error) {
			if time.Sleep(time.Millisecond); slot.number == at {
				time.Sleep(2 * time.Second)
			}
			return 1, nil
		}))
		if err != nil {
			t.Fatal(err)
		}
	})
	return p
}

func TestAStallCountsInTheLatencyOfEveryDelayedRequest(t *testing.T) {
	p := stalled(t, 100)
	if l := p.latencies.percentiles(); p.records.Load() != 1000 || p.unsent != 0 || l.P50 > 1.01 || l.P90 < 1000 || l.Max != 2001 {
		t.Errorf("got %d records, %d unsent, %+v", p.records.Load(), p.unsent, l)
	}
}

func TestAStallAtTheEndCountsInTheLatencyOfUnsentRequests(t *testing.T) {
	p := stalled(t, 850)
	if l := p.latencies.percentiles(); p.records.Load() != 851 || p.unsent != 149 || l.P90 < 1000 {
		t.Errorf("got %d records, %d unsent, %+v", p.records.Load(), p.unsent, l)
	}
}

func TestPercentilesAreAtMostOnePercentHigh(t *testing.T) {
	var h histogram
	if got := h.percentiles(); got != (Latency{}) {
		t.Errorf("got %+v with no samples", got)
	}
	for ms := range time.Duration(1000) {
		h.add((ms+1)*time.Millisecond, 1)
	}
	l := h.percentiles()
	for want, got := range map[float64]float64{500: l.P50, 900: l.P90, 990: l.P99, 999: l.P999, 1000: l.Max} {
		if got < want || got > want*bucketRatio {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
