package cli

import (
	"cmp"
	"context"
	"strconv"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

type clusterCmd struct {
	Init      clusterInitCmd    `cmd:"" help:"Make a new data folder the first of a cluster that needs no etcd."`
	Key       clusterKeyCmd     `cmd:"" help:"Print a new secret for --cluster-key-file."`
	Status    clusterStatusCmd  `cmd:"" help:"Show the brokers and the health of the partitions."`
	Rebalance rebalanceCmd      `cmd:"" help:"Even out replicas and leaders over the brokers."`
	Drain     drainBrokerCmd    `cmd:"" help:"Move every replica off a broker."`
	Moves     movesCmd          `cmd:"" help:"Show, await or cancel the unfinished moves."`
	Forget    forgetBrokerCmd   `cmd:"" help:"Remove a stopped broker that holds nothing."`
	Recover   clusterRecoverCmd `cmd:"" help:"Rebuild the metadata from the brokers' folders, after etcd was restored, was lost, or lost its majority."`
}

type clusterStatusCmd struct{ clientFlags }

func (c *clusterStatusCmd) Run(ctx context.Context) error {
	status, err := c.client.Cluster(ctx)
	if err != nil {
		return err
	}
	return c.printJSONOrTable(status, func(t *table) {
		t.addRow("CLUSTER", "CONTROLLER", "OFFLINE PARTITIONS", "READ-ONLY", "UNDER-REPLICATED", "FEATURE LEVEL")
		t.addRow(status.ID, orDash(status.Controller), status.OfflinePartitions, status.ReadOnlyPartitions, status.UnderReplicatedPartitions,
			featureLevelCell(status.FeatureLevel))
		t.addRow()
		t.addRow("BROKER", "URL", "RACK", "STATE", "LEADERS", "REPLICAS", "FEATURE LEVEL", "METADATA ROLE")
		for _, b := range status.Brokers {
			t.addRow(b.ID, b.URL, cmp.Or(b.Rack, "-"), brokerStatusCell(b), b.Leaders, b.Replicas, featureLevelCell(b.FeatureLevel),
				cmp.Or(b.MetadataRole, "-"))
		}
	})
}

// featureLevelCell returns a dash for 0, which means that the level is unknown: the
// broker is down, or the reply came from a release that reports no levels.
func featureLevelCell(level int) string {
	if level == 0 {
		return "-"
	}
	return strconv.Itoa(level)
}

func brokerStatusCell(b openapi.Broker) string {
	state := "down"
	if b.Alive {
		state = "alive"
	}
	if b.Draining {
		state += ", draining"
	}
	return state
}

type readyCmd struct {
	URL    []string `default:"http://127.0.0.1:8470" placeholder:"URL" help:"The broker to ask; of a list, the first."`
	TLSCA  caFile   `name:"tls-ca" placeholder:"FILE" help:"Certificates that vouch for the broker. Default: the system's."`
	InSync bool     `help:"Also require that its replicas have caught up."`
}

func (c *readyCmd) Run(ctx context.Context) error {
	broker, err := client.New(client.Config{URLs: c.URL, RootCAs: c.TLSCA.pool})
	if err != nil {
		return err
	}
	return broker.Ready(ctx, c.InSync)
}
