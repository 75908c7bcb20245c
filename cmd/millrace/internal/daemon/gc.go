package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// minGarbageBytes is roughly the minimum number of bytes that the process
// allocates between two garbage collections. A lightly loaded broker's heap is so
// small that Go would otherwise collect twice a second, and those few milliseconds
// would determine the 99th percentile of its latency.
const minGarbageBytes = 32 << 20

// startGCTuning starts adjusting the GC percentage so that about minGarbageBytes
// are allocated between collections. It does nothing if GOGC is set.
var startGCTuning = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		tuneGCAfterEveryCollection(100)
	}
})

// tuneGCAfterEveryCollection sets the GC percentage for the current size of the live heap, and
// schedules itself to run again after the next collection. currentPercent is the
// percentage now in effect.
func tuneGCAfterEveryCollection(currentPercent int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	next := gcPercentFor(live[0].Value.Uint64())
	if next != currentPercent { // SetGCPercent stops the world, so avoid needless calls
		debug.SetGCPercent(next)
	}
	runtime.AddCleanup(new([64]byte), tuneGCAfterEveryCollection, next)
}

// gcPercentFor returns the GC percentage that lets a heap of liveBytes grow by
// about minGarbageBytes, and is at least 100. The result is a multiple of 100, so
// that it seldom changes.
func gcPercentFor(liveBytes uint64) int {
	const leastHeapBytes = 4 << 20 // Go treats any smaller heap as having this size
	return 100 * int(max(minGarbageBytes/max(liveBytes, leastHeapBytes), 1))
}
