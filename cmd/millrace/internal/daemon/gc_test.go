package daemon

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestGCPercentFollowsTheHeapSize(t *testing.T) {
	t.Setenv("GOGC", "")
	startGCTuning()
	await := func(what string, holds func(percent uint64) bool) {
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for deadline := time.Now().Add(30 * time.Second); ; runtime.GC() {
			if metrics.Read(percent); holds(percent[0].Value.Uint64()) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("with %s, GOGC stays %d", what, percent[0].Value.Uint64())
			}
		}
	}
	large := make([]byte, minGarbageBytes)
	await("a large heap", func(percent uint64) bool { return percent == 100 })
	runtime.KeepAlive(large)
	await("a small heap", func(percent uint64) bool { return percent > 100 })
}
