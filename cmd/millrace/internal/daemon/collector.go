package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// minGarbageBytes is about the least that is allocated between two collections.
// A quiet broker's heap is so small that Go would collect twice a second, and
// those few milliseconds would set the 99th percentile of its latency.
const minGarbageBytes = 32 << 20

// paceCollector keeps to minGarbageBytes from now on, unless GOGC is set.
var paceCollector = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		repace(100)
	}
})

// repace sets the percentage for the heap as it is, and runs again after the
// next collection.
func repace(current int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	next := gcPercentFor(live[0].Value.Uint64())
	if next != current { // a change stops the world
		debug.SetGCPercent(next)
	}
	runtime.AddCleanup(new([64]byte), repace, next)
}

// gcPercentFor goes in whole hundreds, so that it seldom changes.
func gcPercentFor(liveBytes uint64) int {
	const leastHeapBytes = 4 << 20 // which Go assumes of any heap
	return 100 * int(max(minGarbageBytes/max(liveBytes, leastHeapBytes), 1))
}
