package main_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

// loadedCluster is three brokers with producers running on a topic of three
// partitions and three replicas.
type loadedCluster struct {
	*testbed.Cluster
	t    *testing.T
	ctx  context.Context
	api  *client.Client
	load *testbed.Load
}

const loadTopic = "load"

func startLoadedCluster(t *testing.T) *loadedCluster {
	return putUnderLoad(t, startBrokers(t, 3), testTimeout+*etcdOutage)
}

func putUnderLoad(t *testing.T, cluster *testbed.Cluster, limit time.Duration) *loadedCluster {
	c := &loadedCluster{Cluster: cluster, t: t, ctx: within(t, limit)}
	credentials := c.Broker(1).Credentials
	c.api = connectWith(t, credentials.ClientConfig(c.URLs()...))
	topic, err := c.api.CreateTopic(c.ctx, loadTopic, openapi.TopicSettings{Partitions: new(3), SegmentBytes: new(int64(256 << 10))})
	must(t, err)
	// With four URLs and seven producers, some producers start on the leader of
	// their partition and others start on a broker that must forward.
	urls := append(c.URLs(), c.Broker(2).URL)
	c.load = testbed.StartLoad(c.ctx, testbed.LoadOptions{
		URLs: urls, Credentials: credentials, Topic: topic, Producers: 7, RecordsPerRequest: 10, Interval: 5 * time.Millisecond,
	})
	c.awaitWrites()
	return c
}

func (c *loadedCluster) awaitWrites() {
	c.t.Helper()
	must(c.t, c.load.AwaitProgress(20))
}

// measure runs event, waits until writes succeed again, and logs the highest
// produce latency since event began.
func (c *loadedCluster) measure(name string, event func()) {
	c.t.Helper()
	since := time.Now()
	event()
	c.awaitWrites()
	c.t.Logf("%s: longest pause %v", name, c.load.MaxLatencySince(since).Round(time.Millisecond))
}

// awaitHealthy waits until every broker is alive and every replica in sync.
func (c *loadedCluster) awaitHealthy() (status openapi.Cluster) {
	c.t.Helper()
	must(c.t, c.AwaitInSync(c.ctx))
	must(c.t, testbed.PollUntilOK(c.ctx, func() (err error) {
		if status, err = c.api.Cluster(c.ctx); err != nil {
			return err
		}
		dead := slices.ContainsFunc(status.Brokers, func(b openapi.Broker) bool { return !b.Alive })
		if dead || status.Controller == nil || status.OfflinePartitions+status.UnderReplicatedPartitions > 0 {
			return fmt.Errorf("the cluster is not whole: %+v", status)
		}
		return nil
	}))
	return status
}

// awaitLeader waits for a broker that leads at least one partition, and returns
// it. The controller argument says whether that broker must be the controller or
// must not be.
func (c *loadedCluster) awaitLeader(controller bool) (leader *testbed.Broker) {
	c.t.Helper()
	must(c.t, testbed.PollUntilOK(c.ctx, func() error {
		status := c.awaitHealthy()
		for _, b := range status.Brokers {
			if b.Leaders > 0 && (b.ID == *status.Controller) == controller {
				leader = c.Broker(b.ID)
				return nil
			}
		}
		return fmt.Errorf("no such leader: %+v", status)
	}))
	return leader
}

// verify stops the load, and checks that every acknowledged record is stored once
// and in order. It fetches the records through each broker, and then kills the
// brokers and reads their files. The further checks run before the brokers are
// killed.
func (c *loadedCluster) verify(further ...func(*testbed.ExpectedRecords)) {
	c.t.Helper()
	c.awaitHealthy()
	c.awaitWrites()
	must(c.t, c.load.Stop())
	c.awaitHealthy()
	ledger, err := c.load.ExpectedRecords()
	must(c.t, err)
	for _, check := range further {
		check(ledger)
	}
	for _, b := range c.Brokers {
		if err := ledger.CheckFetchedRecords(c.ctx, connectWith(c.t, b.Credentials.ClientConfig(b.URL))); err != nil {
			c.t.Errorf("through broker %d: %v", b.ID, err)
		}
	}
	must(c.t, c.Close())
	for _, b := range c.Brokers {
		if err := ledger.CheckSegmentFiles(b); err != nil {
			c.t.Errorf("on broker %d: %v", b.ID, err)
		}
	}
	c.t.Logf("%d records on every replica; %d error replies", ledger.RecordCount(), len(c.load.ErrorReplies()))
}

func (c *loadedCluster) wantNoErrorReplies() {
	c.t.Helper()
	if errorReplies := c.load.ErrorReplies(); len(errorReplies) > 0 {
		c.t.Errorf("producers got errors: %q", errorReplies)
	}
}

func TestKillingALeaderLosesNothing(t *testing.T) { startLoadedCluster(t).killLeaders() }

func TestKillingALeaderLosesNothingWithTokensAndTLS(t *testing.T) {
	putUnderLoad(t, startCluster(t, testbed.Options{Brokers: 3, Credentials: newCredentials(t)}), testTimeout).killLeaders()
}

func (c *loadedCluster) killLeaders() {
	for _, controller := range []bool{false, true} {
		leader := c.awaitLeader(controller)
		c.measure(fmt.Sprintf("kill -9 of a leader (controller: %t)", controller), leader.Kill)
		must(c.t, leader.Start())
	}
	c.verify()
}

func TestRollingRestartGivesNoError(t *testing.T) {
	c := startLoadedCluster(t)
	for _, b := range c.Brokers {
		c.measure(fmt.Sprintf("restart of broker %d", b.ID), func() {
			must(t, b.Stop(c.ctx))
			c.awaitWrites()
			must(t, b.Start())
			must(t, b.AwaitReady(c.ctx, true))
		})
	}
	c.verify()
	c.wantNoErrorReplies()
}

func TestWithTwoOfThreeDownWritesAreRefusedAndThenResume(t *testing.T) {
	c := startLoadedCluster(t)
	_, err := c.api.CreateTopic(c.ctx, "probe", openapi.TopicSettings{Partitions: new(3)})
	must(t, err)
	survivor, err := client.New(client.Config{URLs: c.URLs()[:1], RetryFor: -1})
	must(t, err)
	c.Broker(2).Kill()
	c.Broker(3).Kill()
	down := time.Now()

	// The first round starts before the killed brokers' etcd leases have expired.
	for round := range 2 {
		for partition := range 3 {
			sent := time.Now()
			options := client.ValuesOptions{ProduceOptions: client.ProduceOptions{Partition: &partition}}
			_, err := survivor.ProduceValues(c.ctx, "probe", []byte("1"), options)
			refusal, ok := errors.AsType[*client.Error](err)
			if !ok || refusal.Code.Status() != http.StatusServiceUnavailable {
				t.Fatalf("partition %d: got %v, want a 503", partition, err)
			}
			t.Logf("round %d, partition %d: %s after %v", round, partition, refusal.Code, time.Since(sent).Round(time.Millisecond))
		}
	}
	if counts := c.load.AckCountsByProducerSince(down); slices.Max(counts) > 0 {
		t.Errorf("one broker of three acknowledged requests: %v", counts)
	}

	back := time.Now()
	must(t, c.Broker(2).Start())
	must(t, c.load.AwaitProgress(1))
	t.Logf("every producer writes again %v after a second broker was started", time.Since(back).Round(time.Millisecond))
	must(t, c.Broker(3).Start())
	c.verify()
}

func TestProduceAndFetchGoOnWithoutEtcd(t *testing.T) {
	c := startLoadedCluster(t)
	c.measure(fmt.Sprintf("etcd stopped for %v", *etcdOutage), func() {
		c.Etcd.Kill()
		for stopped := time.Now(); time.Since(stopped) < *etcdOutage; {
			c.awaitWrites()
			for _, b := range c.Brokers {
				page, err := connect(t, b.URL).FetchTopic(c.ctx, loadTopic, client.Query{Start: client.Last(1)})
				if err != nil || len(page.Records) < 3 {
					t.Fatalf("fetch through broker %d: %+v, %v", b.ID, page, err)
				}
			}
		}
	})
	if _, err := c.api.CreateTopic(c.ctx, "refused", openapi.TopicSettings{}); !apierr.Is(err, apierr.MetadataUnavailable) {
		t.Errorf("creating a topic without etcd: got %v, want %s", err, apierr.MetadataUnavailable)
	}
	c.wantNoErrorReplies()

	c.measure("etcd's return", func() {
		must(t, c.Etcd.Start())
		attempt := 0
		must(t, testbed.PollUntilOK(c.ctx, func() error {
			attempt++
			_, err := c.api.CreateTopic(c.ctx, fmt.Sprintf("after-%d", attempt), openapi.TopicSettings{})
			return err
		}))
		c.awaitHealthy()
	})
	c.verify()
}

func TestABrokerOnAnEmptyDiskIsFilledBeforeItLeads(t *testing.T) {
	c := startLoadedCluster(t)
	must(t, c.load.AwaitProgress(200))
	emptied := c.awaitLeader(false)
	before, err := c.api.Partitions(c.ctx, loadTopic)
	must(t, err)
	// The broker restarts at once, so etcd may still list it as in sync.
	c.measure("restart on an empty disk", func() {
		emptied.Kill()
		must(t, emptied.WipeDataDir())
		must(t, emptied.Start())
		must(t, testbed.PollUntilOK(c.ctx, func() error {
			if !c.leadsAgain(emptied.ID, before) {
				return errors.New("the emptied broker does not lead again")
			}
			return nil
		}))
	})
	c.verify()
}

// leadsAgain reports whether the broker leads some partition in a later leader
// epoch than in before. It fails the test if any partition has lost records that
// it held in before.
func (c *loadedCluster) leadsAgain(id int, before []openapi.Partition) (leads bool) {
	now, err := c.api.Partitions(c.ctx, loadTopic)
	must(c.t, err)
	for i, p := range now {
		if p.EndOffset == nil || before[i].EndOffset == nil {
			continue
		}
		if *p.EndOffset < *before[i].EndOffset || *p.StartOffset != 0 {
			c.t.Fatalf("partition %d ended at %d, and now holds %d to %d", i, *before[i].EndOffset, *p.StartOffset, *p.EndOffset)
		}
		leads = leads || (*p.Leader == id && p.LeaderEpoch > before[i].LeaderEpoch)
	}
	return leads
}
