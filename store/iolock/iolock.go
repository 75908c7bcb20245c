// Package iolock provides the lock for data that stays locked during disk or network I/O. It is
// used inside the broker, and is not a stable API.
//
// Package testing/synctest advances its virtual clock only when every goroutine is blocked, and it
// does not count a wait for a sync.Mutex as blocked. A simulated fsync or network call would
// therefore never end if its caller held a sync.Mutex that another goroutine waits for. A wait
// for this package's Mutex does count as blocked.
package iolock

import (
	"context"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"
)

// exclusive is the weight of a writer, which leaves no room for a reader's weight of 1.
const exclusive = math.MaxInt32

// Mutex is a reader/writer lock whose methods behave like those of sync.RWMutex. Waiting callers
// get the lock in order of arrival. The zero value is an unlocked Mutex.
type Mutex struct {
	create  sync.Once
	holders *semaphore.Weighted
}

func (m *Mutex) semaphore() *semaphore.Weighted {
	m.create.Do(func() { m.holders = semaphore.NewWeighted(exclusive) })
	return m.holders
}

func (m *Mutex) acquire(weight int64) {
	_ = m.semaphore().Acquire(context.Background(), weight) // This fails only if the context ends.
}

// Lock waits until nobody else holds the lock, and takes it.
func (m *Mutex) Lock() { m.acquire(exclusive) }

// TryLock takes the lock if that needs no waiting, and reports whether it did.
func (m *Mutex) TryLock() bool { return m.semaphore().TryAcquire(exclusive) }

// Unlock releases a lock that Lock or TryLock took.
func (m *Mutex) Unlock() { m.semaphore().Release(exclusive) }

// RLock takes the lock for reading, which any number of callers may do at once.
func (m *Mutex) RLock() { m.acquire(1) }

// RUnlock releases a lock that RLock took.
func (m *Mutex) RUnlock() { m.semaphore().Release(1) }

// TryRLock takes the lock for reading if that needs no waiting, and reports whether it did.
func (m *Mutex) TryRLock() bool { return m.semaphore().TryAcquire(1) }
