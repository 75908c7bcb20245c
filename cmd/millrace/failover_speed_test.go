package main_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

var _ = flag.Bool

func reportPauses(b *testing.B, pauses []time.Duration) {
	b.Logf("pauses: %v", pauses)
	slices.Sort(pauses)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(pauses[len(pauses)/2].Milliseconds()), "median-ms")
	b.ReportMetric(float64(slices.Max(pauses).Milliseconds()), "longest-ms")
}

// BenchmarkFailover kills a leader once in each iteration, and reports the longest wait of any producer.
// Every other victim is the controller.
func BenchmarkFailover(b *testing.B) {
	c := putUnderLoad(b, startBrokers(b, 3), time.Hour)
	var pauses []time.Duration
	for b.Loop() {
		pauses = append(pauses, c.killAndRestart(c.awaitLeader(len(pauses)%2 == 0)))
	}
	c.verify()
	c.wantNoErrorReplies()
	reportPauses(b, pauses)
}

// killAndRestart returns the longest wait of any producer after the kill.
func (c *loadedCluster) killAndRestart(victim *testbed.Broker) time.Duration {
	c.awaitWrites()
	killed := time.Now()
	victim.Kill()
	c.awaitWrites()
	pause := c.load.MaxLatencySince(killed)
	must(c.t, victim.Start())
	return pause.Round(time.Millisecond)
}

// BenchmarkFailoverOf3000Partitions reports the time from a kill until each of 3,000 partitions has
// acknowledged a write. For comparison, it also reports how long those writes take without a kill.
func BenchmarkFailoverOf3000Partitions(b *testing.B) {
	const topics, partitions = 3, 1000
	c, ctx := startBrokers(b, 3), within(b, time.Hour)
	api := connectWith(b, client.Config{URLs: c.URLs(), RetryFor: client.MaxRetryFor})
	for i := range topics {
		_, err := api.CreateTopic(ctx, fmt.Sprint("wide", i), openapi.TopicSettings{Partitions: new(partitions)})
		must(b, err)
	}
	records := make([]openapi.NewRecord, partitions)
	for i := range records {
		records[i] = openapi.NewRecord{Partition: &i, Value: []byte("1")}
	}
	writeToAll := func() {
		var writes errgroup.Group
		for i := range topics {
			writes.Go(func() error {
				_, err := api.Produce(ctx, fmt.Sprint("wide", i), records, client.ProduceOptions{})
				return err
			})
		}
		must(b, writes.Wait())
	}
	var pauses, undisturbed []time.Duration
	for b.Loop() {
		must(b, awaitEvenLeaders(ctx, api, topics*partitions/len(c.Brokers)))
		writeToAll()
		began := time.Now()
		writeToAll()
		victim, killed := c.Brokers[len(pauses)%len(c.Brokers)], time.Now()
		victim.Kill()
		writeToAll()
		pauses, undisturbed = append(pauses, time.Since(killed).Round(time.Millisecond)), append(undisturbed, killed.Sub(began))
		must(b, victim.Start())
	}
	reportPauses(b, pauses)
	b.ReportMetric(float64(slices.Min(undisturbed).Milliseconds()), "undisturbed-ms")
}

// awaitEvenLeaders waits until every replica is in sync, and every broker leads that many partitions.
func awaitEvenLeaders(ctx context.Context, api *client.Client, each int) error {
	return testbed.PollUntilOK(ctx, func() error {
		status, err := api.Cluster(ctx)
		if err == nil && (status.UnderReplicatedPartitions > 0 || slices.ContainsFunc(status.Brokers, func(b openapi.Broker) bool { return b.Leaders != each })) {
			return fmt.Errorf("the cluster has not settled: %+v", status)
		}
		return err
	})
}
