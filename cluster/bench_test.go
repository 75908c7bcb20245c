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

// BenchmarkReplicate produces through the leader of a partition that is replicated on three
// brokers. The reported allocations include all three brokers, etcd and the test's TCP proxies.
func BenchmarkReplicate(b *testing.B) {
	for _, c := range []struct{ records, writers int }{{1000, 8}, {1, 64}, {1, 1}} {
		b.Run(fmt.Sprintf("%dx%d", c.records, c.writers), func(b *testing.B) {
			tc := startTestCluster(b, 3, slog.DiscardHandler)
			topic := tc.create("orders", 1, 3)
			tc.awaitISR(1, topic, 1, 2, 3)
			leader, batch := tc.nodes[1], partitionBatch(0, "", slices.Repeat([]string{strings.Repeat("x", 100)}, c.records)...).Batch
			var sent atomic.Int64
			var writers sync.WaitGroup
			b.ReportAllocs()
			b.ResetTimer()
			for range c.writers {
				writers.Go(func() {
					batches := []Share{{Batch: slices.Clone(batch), ExpectedOffset: store.AnyOffset}}
					for sent.Add(1) <= int64(b.N) {
						// Produce writes a retry key into the batch. Restore the original
						// bytes, or the next call would be dropped as a duplicate.
						copy(batches[0].Batch, batch)
						if err := leader.Produce(b.Context(), topic, batches)[0].Err; err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			writers.Wait()
			b.StopTimer()
			b.ReportMetric(float64(b.N*c.records)/b.Elapsed().Seconds(), "records/s")
			if end := leader.Bounds(tc.ctx(), topic, []int{0})[0].End; end != int64(b.N*c.records) {
				b.Errorf("%d records are committed, want %d", end, b.N*c.records)
			}
		})
	}
}
