// Package iolock provides the lock for data that stays locked during disk or network I/O. It is
// used inside the broker, and is not a stable API.
//
// Package testing/synctest advances its virtual clock only when every goroutine is blocked, and it
// does not count a wait for a sync.Mutex as blocked. A simulated fsync or network call would
// therefore never end if its caller held a sync.Mutex that another goroutine waits for. A wait
// for this package's Mutex does count as blocked.
package iolock

import (
	"sync"
	"sync/atomic"
)

const (
	// Each holder adds its weight to the state. A writer's weight leaves no room for another holder.
	readerWeight = 1
	writerWeight = 1 << 31
	// hasWaiters is added to the state while callers are waiting, which makes later callers wait too.
	hasWaiters = 1 << 32
)

// Mutex is a reader/writer lock whose methods behave like those of sync.RWMutex. Waiting callers
// get the lock in order of arrival. The zero value is an unlocked Mutex.
//
// A request to many partitions takes several of these locks for each. While nobody waits, taking and
// releasing the lock therefore touch only one word of memory.
type Mutex struct {
	state atomic.Int64

	mu      sync.Mutex // mu guards waiters, and is held to change hasWaiters.
	waiters []waiter
}

type waiter struct {
	weight  int64
	granted chan struct{}
}

func (m *Mutex) tryAcquire(weight int64) bool {
	for {
		state := m.state.Load()
		if state+weight > writerWeight {
			return false
		}
		if m.state.CompareAndSwap(state, state+weight) {
			return true
		}
	}
}

func (m *Mutex) acquire(weight int64) {
	if m.tryAcquire(weight) {
		return
	}
	w := waiter{weight, make(chan struct{})}
	m.mu.Lock()
	m.waiters = append(m.waiters, w)
	m.state.Or(hasWaiters)
	m.grantToWaiters() // The holders may have left before they could see hasWaiters.
	m.mu.Unlock()
	<-w.granted
}

func (m *Mutex) release(weight int64) {
	state := m.state.Add(-weight)
	if held := (state + weight) &^ hasWaiters; held < weight {
		panic("iolock: the lock was not held")
	}
	if state == hasWaiters {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.grantToWaiters()
	}
}

// grantToWaiters gives the lock to as many of the first waiters as can hold it now. The caller must hold mu.
func (m *Mutex) grantToWaiters() {
	for ; len(m.waiters) > 0; m.waiters = m.waiters[1:] {
		w := m.waiters[0]
		if m.state.Load()-hasWaiters+w.weight > writerWeight {
			return
		}
		m.state.Add(w.weight)
		close(w.granted)
	}
	m.state.And(^hasWaiters)
}

// Lock waits until nobody else holds the lock, and takes it.
func (m *Mutex) Lock() { m.acquire(writerWeight) }

// TryLock takes the lock if that needs no waiting, and reports whether it did.
func (m *Mutex) TryLock() bool { return m.tryAcquire(writerWeight) }

// Unlock releases a lock that Lock or TryLock took.
func (m *Mutex) Unlock() { m.release(writerWeight) }

// RLock takes the lock for reading, which any number of callers may do at once.
func (m *Mutex) RLock() { m.acquire(readerWeight) }

// RUnlock releases a lock that RLock took.
func (m *Mutex) RUnlock() { m.release(readerWeight) }

// TryRLock takes the lock for reading if that needs no waiting, and reports whether it did.
func (m *Mutex) TryRLock() bool { return m.tryAcquire(readerWeight) }
