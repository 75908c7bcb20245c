package main_test

import (
	"fmt"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// After the first step of the upgrade, the controller is an old broker that must
// elect a new one. After the first step back, it is a new broker that must elect an old one.
func TestARollingUpgradeAndTheWayBackLoseNothing(t *testing.T) {
	c := upgradeAndGoBack(t, func(b *testbed.Broker) { must(t, b.Stop(within(t, testTimeout))) })
	c.wantNoErrorReplies()
}

func TestBrokersThatAreKilledToChangeTheirReleaseLoseNothing(t *testing.T) {
	upgradeAndGoBack(t, (*testbed.Broker).Kill)
}

// upgradeAndGoBack starts three brokers of the last release under load. It ends
// them one at a time with stop to upgrade them, and again to put the last release back.
func upgradeAndGoBack(t *testing.T, stop func(*testbed.Broker)) *loadedCluster {
	old := lastReleaseBinary(t)
	c := putUnderLoad(t, startCluster(t, testbed.Options{Millrace: old, Brokers: 3}), 2*testTimeout)
	checkGroup := c.startGroupLoad()
	roll := func(name, binary string) {
		for _, b := range c.Brokers {
			c.measure(fmt.Sprintf("%s of broker %d", name, b.ID), func() {
				stop(b)
				startWith(t, b, binary)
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
		must(t, testbed.Poll(c.ctx, func() error { // A replica can be elected only once it has caught up.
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
