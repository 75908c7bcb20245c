package bench

import (
	"math"
	"sync"
	"time"
)

// bucketRatio is how much higher each bucket reaches than the one before it.
const bucketRatio = 1.01

// Latency is in milliseconds. A percentile is at most 1% too high.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99_9"`
	Max  float64 `json:"max"`
}

// histogram holds any number of durations in constant memory. The zero value is
// ready, and safe for concurrent use.
type histogram struct {
	mu      sync.Mutex
	buckets [4400]int64 // bucket i reaches bucketRatio^i ns, and the last is past any time.Duration
	total   int64
	longest time.Duration
}

func (h *histogram) add(d time.Duration, times int64) {
	bucket := int(math.Ceil(math.Log(float64(max(d, 1))) / math.Log(bucketRatio)))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.buckets[bucket] += times
	h.total += times
	h.longest = max(h.longest, d)
}

func (h *histogram) summary() Latency {
	h.mu.Lock()
	defer h.mu.Unlock()
	return Latency{P50: h.quantileMs(0.5), P90: h.quantileMs(0.9), P99: h.quantileMs(0.99), P999: h.quantileMs(0.999), Max: h.quantileMs(1)}
}

// quantileMs needs mu held.
func (h *histogram) quantileMs(q float64) float64 {
	bucket := 0
	for left := int64(math.Ceil(q * float64(h.total))); left > h.buckets[bucket]; bucket++ {
		left -= h.buckets[bucket]
	}
	ns := min(math.Pow(bucketRatio, float64(bucket)), float64(h.longest))
	return math.Round(ns/1e3) / 1e3
}
