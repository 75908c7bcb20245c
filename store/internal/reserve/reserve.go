// Package reserve keeps writers out of a disk's last free bytes without asking the disk each time.
//
// Each measurement grants half of the room above the reserve as credit, and the disk is measured
// again when that is spent. The other half allows for other programs and for file system overhead.
package reserve

import (
	"sync"
	"sync/atomic"
)

// Reserve guards one disk. It is safe for concurrent use.
type Reserve struct {
	minFreeBytes int64
	freeBytes    func() (int64, error)

	full    atomic.Bool
	claimed atomic.Int64 // bytes admitted that may not have reached the disk yet

	mu     sync.Mutex
	credit int64
}

// New returns a Reserve that keeps minFreeBytes free. Call Measure before the first use.
func New(minFreeBytes int64, freeBytes func() (int64, error)) *Reserve {
	return &Reserve{minFreeBytes: minFreeBytes, freeBytes: freeBytes}
}

// Full reports whether writes are being refused. Only Measure ends that.
func (r *Reserve) Full() bool { return r.full.Load() }

// FreeBytes asks the disk, and changes nothing.
func (r *Reserve) FreeBytes() (int64, error) { return r.freeBytes() }

// Claim reports whether size bytes may be written. If so, the caller calls Release afterwards.
func (r *Reserve) Claim(size int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.Full() && size > r.credit {
		_ = r.measure(size) // The last verdict stands, and Measure's caller reports the error.
	}
	if r.Full() {
		return false
	}
	r.credit -= size
	r.claimed.Add(size)
	return true
}

// Release ends a claim, whether or not its bytes were written.
func (r *Reserve) Release(size int64) { r.claimed.Add(-size) }

// Measure asks the disk how much is free.
func (r *Reserve) Measure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.measure(1)
}

func (r *Reserve) measure(needBytes int64) error {
	// Loaded first, so that a write which ends in between counts twice and not never.
	claimed := r.claimed.Load()
	free, err := r.freeBytes()
	if err != nil {
		return err
	}
	room := free - claimed - r.minFreeBytes
	r.credit = room / 2
	r.full.Store(free < r.minFreeBytes || room < needBytes)
	return nil
}
