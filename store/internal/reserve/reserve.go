// Package reserve refuses writes that would leave too little free disk space, without measuring the
// free space for every write.
//
// After each measurement, writers may use half of the space above the minimum before the disk is
// measured again. The other half is a margin for other programs and for file system overhead.
package reserve

import (
	"sync/atomic"

	"github.com/millrace-mq/millrace/store/iolock"
)

// Reserve keeps a minimum of free space on one disk. It is safe for concurrent use.
type Reserve struct {
	minFreeBytes int64
	freeBytes    func() (int64, error)

	full          atomic.Bool
	inFlightBytes atomic.Int64 // inFlightBytes were granted to writers and may not be on the disk yet.
	// budgetBytes is how much may be written before the free space is measured again.
	budgetBytes atomic.Int64

	mu iolock.Mutex // mu allows one measurement at a time.
}

// New returns a Reserve that keeps minFreeBytes free. Call Measure before the first use.
func New(minFreeBytes int64, freeBytes func() (int64, error)) *Reserve {
	return &Reserve{minFreeBytes: minFreeBytes, freeBytes: freeBytes}
}

// Full reports whether writes are being refused. Once true, it stays true until Measure finds free
// space.
func (r *Reserve) Full() bool { return r.full.Load() }

// FreeBytes returns the disk's current free space. It does not affect Full.
func (r *Reserve) FreeBytes() (int64, error) { return r.freeBytes() }

// TryAcquire reports whether size bytes may be written. If it returns true, the caller must call
// Release after the write.
func (r *Reserve) TryAcquire(size int64) bool {
	r.inFlightBytes.Add(size)
	if !r.Full() && r.budgetBytes.Add(-size) >= 0 {
		return true
	}
	r.inFlightBytes.Add(-size)

	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.Full() && size > r.budgetBytes.Load() {
		_ = r.measure(size) // If measuring fails, Full keeps its value. The periodic call to Measure reports the error.
	}
	if r.Full() {
		return false
	}
	r.budgetBytes.Add(-size)
	r.inFlightBytes.Add(size)
	return true
}

// Release ends a successful TryAcquire, whether or not the bytes were written.
func (r *Reserve) Release(size int64) { r.inFlightBytes.Add(-size) }

// Measure reads the disk's free space and updates Full.
func (r *Reserve) Measure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.measure(1)
}

func (r *Reserve) measure(needBytes int64) error {
	// A budget of 0 makes new writers wait for this measurement. The counter is loaded before measuring. A write
	// that finishes in between is then counted twice, which is safe, instead of being missed.
	r.budgetBytes.Store(0)
	inFlight := r.inFlightBytes.Load()
	free, err := r.freeBytes()
	if err != nil {
		return err
	}
	available := free - inFlight - r.minFreeBytes
	r.full.Store(free < r.minFreeBytes || available < needBytes)
	r.budgetBytes.Store(available / 2)
	return nil
}

// FitsInHalfOfReserve reports whether a write of size bytes would leave half of the minimum free. It is for
// writes that free more space than they take, and does not affect Full.
func (r *Reserve) FitsInHalfOfReserve(size int64) (bool, error) {
	free, err := r.freeBytes()
	return free-size >= r.minFreeBytes/2, err
}
