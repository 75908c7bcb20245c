package cluster

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/millrace-mq/millrace/store"
)

// BenchmarkReplicate produces through the leader of a partition on three
// brokers. The allocations are those of all three, their etcd and their links.
func BenchmarkReplicate(b *testing.B) {
	for _, c := range []struct{ records, writers int }{{1000, 8}, {1, 64}, {1, 1}} {
		b.Run(fmt.Sprintf("%dx%d", c.records, c.writers), func(b *testing.B) {
			r := startRig(b, 3, slog.DiscardHandler)
			topic := r.create("orders", 1, 3)
			r.awaitISR(1, topic, 1, 2, 3)
			leader, batch := r.nodes[1], share(0, "", slices.Repeat([]string{strings.Repeat("x", 100)}, c.records)...).Batch
			var sent atomic.Int64
			var writers sync.WaitGroup
			b.ReportAllocs()
			b.ResetTimer()
			for range c.writers {
				writers.Go(func() {
					shares := []Share{{Batch: slices.Clone(batch), ExpectedOffset: store.AnyOffset}}
					for sent.Add(1) <= int64(b.N) {
						copy(shares[0].Batch, batch) // Produce stamps a retry key on it, and would store it only once
						if err := leader.Produce(b.Context(), topic, shares)[0].Err; err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			writers.Wait()
			b.StopTimer()
			b.ReportMetric(float64(b.N*c.records)/b.Elapsed().Seconds(), "records/s")
			if end := leader.Bounds(r.ctx(), topic, []int{0})[0].End; end != int64(b.N*c.records) {
				b.Errorf("%d records are committed, want %d", end, b.N*c.records)
			}
		})
	}
}
