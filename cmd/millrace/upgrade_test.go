package main_test

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

const upgradeGuide = "../../docs/guides/upgrading.md"

// After the first step of the upgrade, the controller is an old broker that must
// elect a new one. After the first step back, it is a new broker that must elect an old one.
func TestARollingUpgradeAndTheWayBackLoseNothing(t *testing.T) {
	c := upgradeAndGoBack(t, func(b *testbed.Broker) { must(t, b.Stop(within(t, testTimeout))) })
	c.wantNoErrorReplies()
}

func TestBrokersThatAreKilledToChangeTheirReleaseLoseNothing(t *testing.T) {
	upgradeAndGoBack(t, func(b *testbed.Broker) {
		b.Kill()
		runBlock(t, newShell(t, "DATA="+b.DataDir), manual.CodeBlocksUnder(t, upgradeGuide, "After a crash", 1)[0])
	})
}

// upgradeAndGoBack starts three brokers of the last release under load. It ends
// them one at a time with stop to upgrade them, and again to put the last release back.
func upgradeAndGoBack(t *testing.T, stop func(*testbed.Broker)) *loadedCluster {
	old := lastReleaseBinary(t)
	c := putUnderLoad(t, startCluster(t, testbed.Options{Millrace: old, Brokers: 3}), 2*testTimeout)
	checkGroup := c.startGroupLoad()
	shell := newShell(t, "MILLRACE_URL="+strings.Join(c.URLs(), ","))
	awaitEveryBroker := manual.CodeBlocksUnder(t, upgradeGuide, "1. Wait until a broker may be stopped", 1)[0]
	roll := func(name, binary string) {
		for _, b := range c.Brokers {
			c.measure(fmt.Sprintf("%s of broker %d", name, b.ID), func() {
				stop(b)
				b.SetBinary(binary)
				must(t, b.Start())
				runBlock(t, shell, awaitEveryBroker)
			})
			if c.awaitHealthy(); b.ID < len(c.Brokers) {
				c.checkEveryPairOfBrokers(fmt.Sprintf("%s-%d", name, b.ID), b)
			}
		}
	}

	roll("upgrade", millraceBinary(t))
	awaitFeatureLevels(t, c.Broker(1).URL, 1, 2, 2, 2)
	runBlock(t, newShell(t, "OLD="+old, "MILLRACE_ETCD="+c.EtcdURL, "MILLRACE_URL="+c.Broker(1).URL), `
		millrace metadata export metadata.json
		"$OLD" metadata import metadata.json --etcd-prefix /other
		"$OLD" cluster status`)

	roll("downgrade", old)
	c.verify(checkGroup)
	return c
}

// checkEveryPairOfBrokers creates a topic through creator and makes each broker
// its leader in turn. Under each leader it produces and fetches through every
// broker, so that each broker forwards to, and replicates from, each of the others.
func (c *loadedCluster) checkEveryPairOfBrokers(topic string, creator *testbed.Broker) {
	t := c.t
	admin := connect(t, creator.URL)
	_, err := admin.CreateTopic(c.ctx, topic, openapi.TopicSettings{Replicas: new(3), MinInSync: new(3)})
	must(t, err)
	written := 0
	for _, leader := range c.Brokers {
		must(t, testbed.PollUntilOK(c.ctx, func() error { // A replica can be elected only once it has caught up.
			_, err := admin.ElectLeader(c.ctx, topic, 0, openapi.ElectRequest{Broker: leader.ID})
			return err
		}))
		for _, via := range c.Brokers {
			api, value := connect(t, via.URL), strconv.Itoa(written)
			_, err := api.ProduceValues(c.ctx, topic, []byte(value), client.ValuesOptions{})
			must(t, err)
			written++
			if records := readTopic(c.ctx, t, api, topic); len(records) != written || string(records[written-1].Value) != value {
				t.Fatalf("%s, led by broker %d: broker %d reads %+v, want %d records", topic, leader.ID, via.ID, records, written)
			}
		}
	}
	must(t, admin.DeleteTopic(c.ctx, topic))
}

// refusalOfLevel2 is what the last release says of a cluster at feature level 2.
const refusalOfLevel2 = "the metadata in etcd has format 2, and this version of Millrace reads up to 1"

func TestANewFeatureWaitsForEveryBrokerAndThenKeepsTheLastReleaseOut(t *testing.T) {
	old, ctx := lastReleaseBinary(t), within(t, testTimeout)
	c := startCluster(t, testbed.Options{Millrace: old, Brokers: 2})
	first, second := c.Broker(1), c.Broker(2)
	api := connect(t, first.URL)
	_, err := api.CreateTopic(ctx, "jobs", openapi.TopicSettings{Replicas: new(2)})
	must(t, err)
	produceDelayed := func() error {
		_, err := api.ProduceValues(ctx, "jobs", []byte("1"), client.ValuesOptions{ProduceOptions: client.ProduceOptions{Delay: time.Second}})
		return err
	}
	wantRefusal := func(reason string) {
		t.Helper()
		if err := produceDelayed(); !apierr.Is(err, apierr.UpgradeNeeded) || !strings.Contains(err.Error(), reason) {
			t.Fatalf("got %v, want %s because %s", err, apierr.UpgradeNeeded, reason)
		}
	}

	must(t, first.Stop(ctx))
	startWith(t, first, millraceBinary(t))
	wantRefusal("broker 2 supports only level 1")
	awaitFeatureLevels(t, first.URL, 1, 2, 1)
	must(t, second.Stop(ctx))
	awaitFeatureLevels(t, first.URL, 1, 2, 0)
	wantRefusal("broker 2 is down")

	startWith(t, second, millraceBinary(t))
	must(t, produceDelayed())
	awaitFeatureLevels(t, second.URL, 2, 2, 2)
	if records := readTopic(ctx, t, api, "jobs"); len(records) != 1 {
		t.Errorf("got %+v, want only the accepted record", records)
	}

	must(t, second.Stop(ctx))
	wantOldBrokerToExit := func(pattern, id, data string) {
		t.Helper()
		wantExit(t, pattern, old, "serve", "--listen", "127.0.0.1:0", "--etcd", c.EtcdURL, "--id", id, "--data", data)
	}
	wantOldBrokerToExit("it has format 2", "2", second.DataDir)
	wantOldBrokerToExit(refusalOfLevel2, "2", t.TempDir())

	// Putting format 1 back lets an old broker pass its one check of the format, as
	// it does if it makes that check just before the level is raised.
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{c.EtcdURL}})
	must(t, err)
	defer func() { must(t, etcd.Close()) }()
	record, err := etcd.Get(ctx, "/millrace/cluster")
	must(t, err)
	_, err = etcd.Put(ctx, "/millrace/cluster", strings.Replace(string(record.Kvs[0].Value), `"format":2`, `"format":1`, 1))
	must(t, err)
	wantOldBrokerToExit(`etcd key "brokers/feature-level"`, "3", t.TempDir())
	awaitFeatureLevels(t, first.URL, 2, 2, 0)
}

func TestTheLastReleaseRefusesANewClusterOnAnEmbeddedEtcd(t *testing.T) {
	old := lastReleaseBinary(t)
	b := startBrokers(t, 1).Broker(1)
	must(t, b.Stop(within(t, testTimeout)))
	wantExit(t, refusalOfLevel2, old, "serve", "--listen", "127.0.0.1:0", "--data", b.DataDir)

	export := filepath.Join(t.TempDir(), "metadata.json")
	runBlock(t, newShell(t, "FILE="+export, "MILLRACE_DATA="+b.DataDir), `millrace metadata export "$FILE"`)
	wantExit(t, `it has "version": 2, and this version of Millrace reads 1`, old, "metadata", "import", export, "--data", t.TempDir())

	startWith(t, b, millraceBinary(t))
	awaitFeatureLevels(t, b.URL, 2, 2)
}
