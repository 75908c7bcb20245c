package bench

import (
	"math"
	"sync"
	"time"
)

// bucketRatio is the ratio between the upper bounds of adjacent histogram buckets.
const bucketRatio = 1.01

// Latency holds latency percentiles in milliseconds. Because they come from a
// histogram, each may be up to 1% above the true value.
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
	mu sync.Mutex
	// The upper bound of bucket i is bucketRatio^i nanoseconds. The last bound is
	// greater than any time.Duration.
	buckets [4400]int64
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

func (h *histogram) percentiles() Latency {
	h.mu.Lock()
	defer h.mu.Unlock()
	return Latency{P50: h.quantileMs(0.5), P90: h.quantileMs(0.9), P99: h.quantileMs(0.99), P999: h.quantileMs(0.999), Max: h.quantileMs(1)}
}

// quantileMs returns the q-quantile in milliseconds. The caller must hold mu.
func (h *histogram) quantileMs(q float64) float64 {
	bucket := 0
	for left := int64(math.Ceil(q * float64(h.total))); left > h.buckets[bucket]; bucket++ {
		left -= h.buckets[bucket]
	}
	ns := min(math.Pow(bucketRatio, float64(bucket)), float64(h.longest))
	return math.Round(ns/1e3) / 1e3
}
