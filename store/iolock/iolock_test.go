package iolock

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// With a sync.RWMutex this test would hang, because the virtual clock would not advance.
func TestReadersShareTheLockAndAllWaitInOrderOnAVirtualClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Mutex
		var holders sync.WaitGroup
		isWriter, began := []bool{false, false, true, false, true}, time.Now()
		gotAt := make([]time.Duration, len(isWriter))
		for i, writer := range isWriter {
			lock, unlock := m.RLock, m.RUnlock
			if writer {
				lock, unlock = m.Lock, m.Unlock
			}
			holders.Go(func() {
				lock()
				defer unlock()
				gotAt[i] = time.Since(began) / time.Second
				time.Sleep(time.Second)
			})
			synctest.Wait()
		}
		if m.TryLock() {
			t.Error("TryLock took a lock that was held")
		}
		holders.Wait()
		if want := []time.Duration{0, 0, 1, 2, 3}; !slices.Equal(gotAt, want) || !m.TryLock() {
			t.Errorf("the lock was taken after %d seconds, want %d, and then free", gotAt, want)
		}
	})
}

// A lost wake-up would make this test hang, and a writer that shared the lock would break the count.
func TestWritersExcludeEveryoneUnderContention(t *testing.T) {
	const goroutines, turns = 8, 5000
	var m Mutex
	var users sync.WaitGroup
	var count int // It is odd only while a writer holds the lock.
	for range goroutines {
		users.Go(func() {
			for range turns {
				if !m.TryLock() {
					m.Lock()
				}
				count++
				runtime.Gosched()
				count++
				m.Unlock()
				if !m.TryRLock() {
					m.RLock()
				}
				if count%2 != 0 {
					t.Error("a reader shares the lock with a writer")
				}
				m.RUnlock()
			}
		})
	}
	users.Wait()
	if want := 2 * goroutines * turns; count != want || !m.TryLock() {
		t.Errorf("counted %d, want %d and a free lock", count, want)
	}
}
