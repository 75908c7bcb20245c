package main_test

import (
	"context"
	"errors"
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

var failoverKills = flag.Int("failover-kills", 0, "run the TestFailoverSpeed tests, which need a quiet machine, with this many kills each")

func skipUnlessTimingFailover(t *testing.T) {
	if *failoverKills < 1 {
		t.Skip("times failovers; give -failover-kills")
	}
}

// checkPauses logs the pauses, and checks their median and the longest of them.
func checkPauses(t *testing.T, pauses []time.Duration, medianLimit, limit time.Duration) {
	t.Helper()
	sorted := slices.Sorted(slices.Values(pauses))
	median, longest := sorted[len(sorted)/2], sorted[len(sorted)-1]
	t.Logf("median %v, longest %v, of %v", median, longest, pauses)
	if median >= medianLimit || longest >= limit {
		t.Errorf("want a median under %v and every pause under %v", medianLimit, limit)
	}
}

// TestFailoverSpeedWithExternalEtcd kills leaders, every other one of which is the controller.
func TestFailoverSpeedWithExternalEtcd(t *testing.T) {
	skipUnlessTimingFailover(t)
	c := putUnderLoad(t, startBrokers(t, 3), time.Hour)
	var pauses []time.Duration
	for kill := range *failoverKills {
		pauses = append(pauses, c.killAndRestart(c.awaitLeader(kill%2 == 0)))
	}
	checkPauses(t, pauses, 300*time.Millisecond, time.Second)
	c.verify()
	c.wantNoErrorReplies()
}

// TestFailoverSpeedWithEmbeddedEtcd kills leaders, every other one of which also leads etcd.
func TestFailoverSpeedWithEmbeddedEtcd(t *testing.T) {
	skipUnlessTimingFailover(t)
	c := putUnderLoad(t, startCluster(t, testbed.Options{Brokers: 3, SharedEtcd: true}), time.Hour)
	pauses := map[bool][]time.Duration{}
	for kill := range *failoverKills {
		leadsEtcd := kill%2 == 0
		var victim *testbed.Broker
		must(t, testbed.PollUntilOK(c.ctx, func() error {
			for _, b := range c.awaitHealthy().Brokers {
				if victim = c.Broker(b.ID); b.Leaders > 0 && (readMetrics(c.ctx, t, victim)["millrace_etcd_is_leader"] == "1") == leadsEtcd {
					return nil
				}
			}
			return errors.New("no such broker leads a partition")
		}))
		pauses[leadsEtcd] = append(pauses[leadsEtcd], c.killAndRestart(victim))
	}
	for leadsEtcd, pauses := range pauses {
		t.Logf("the victim led etcd: %t", leadsEtcd)
		checkPauses(t, pauses, 2*time.Second, 2*time.Second)
	}
	c.verify()
	c.wantNoErrorReplies()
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

// TestFailoverSpeedOf3000Partitions measures the time from a kill until each of 3,000 partitions has
// acknowledged a write. For comparison, it also logs how long those writes take without a kill.
func TestFailoverSpeedOf3000Partitions(t *testing.T) {
	skipUnlessTimingFailover(t)
	const topics, partitions = 3, 1000
	c, ctx := startBrokers(t, 3), within(t, time.Hour)
	api := connectWith(t, client.Config{URLs: c.URLs(), RetryFor: client.MaxRetryFor})
	for i := range topics {
		_, err := api.CreateTopic(ctx, fmt.Sprint("wide", i), openapi.TopicSettings{Partitions: new(partitions)})
		must(t, err)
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
		must(t, writes.Wait())
	}
	var pauses, undisturbed []time.Duration
	for range *failoverKills {
		must(t, awaitEvenLeaders(ctx, api, topics*partitions/len(c.Brokers)))
		writeToAll()
		began := time.Now()
		writeToAll()
		victim, killed := c.Brokers[len(pauses)%len(c.Brokers)], time.Now()
		victim.Kill()
		writeToAll()
		pauses, undisturbed = append(pauses, time.Since(killed).Round(time.Millisecond)), append(undisturbed, killed.Sub(began).Round(time.Millisecond))
		must(t, victim.Start())
	}
	checkPauses(t, pauses, 2*time.Second, 2*time.Second)
	t.Logf("the same writes without a kill took %v", undisturbed)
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
