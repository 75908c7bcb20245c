package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/millrace-mq/millrace/cluster"
)

type clusterRecoverCmd struct {
	Data           string `default:"./data" help:"Data folder of a stopped broker that was a voter or a learner."`
	Lost           []int  `placeholder:"ID" help:"Brokers whose data is gone for good. The cluster waits for all others."`
	AcceptDataLoss bool   `help:"Recover. Without this, only say what may be lost."`
	KeepRetention  bool   `help:"Keep each topic's retention, although it may have been raised since this broker last heard."`
	EtcdPrefix     string `default:"/millrace" help:"Where the cluster's keys live."`
}

func (c *clusterRecoverCmd) Run(ctx context.Context) error {
	recovery := cluster.Recovery{DataDir: c.Data, EtcdPrefix: c.EtcdPrefix, Lost: c.Lost, KeepRetention: c.KeepRetention}
	run := recovery.Plan
	if c.AcceptDataLoss {
		run = recovery.Run
	}
	plan, err := run(ctx)
	if err != nil {
		return err
	}
	if _, err := fmt.Print(c.describe(plan)); err != nil {
		return err
	}
	if !c.AcceptDataLoss {
		return errors.New("nothing was changed; stop every broker, and repeat this with --accept-data-loss")
	}
	printToStderr("recovered; start brokers %s, and the cluster serves once all of them are running", brokerIDsCell(plan.Awaited))
	return nil
}

func (c *clusterRecoverCmd) describe(plan cluster.RecoveryPlan) string {
	var text strings.Builder
	fmt.Fprintf(&text, "This folder has %v.\n\nWhat may be lost:\n", plan.Metadata)
	text.WriteString("- Changes of topics, queues and group offsets that had not reached this broker.\n")
	if len(c.Lost) > 0 {
		fmt.Fprintf(&text, "- Acknowledged records that only brokers %s held. Their offsets are given out again.\n", brokerIDsCell(c.Lost))
	}
	if !c.KeepRetention {
		text.WriteString("- Each topic's retention, which is lifted until you set it again.\n")
	}
	if len(plan.Offline) > 0 {
		text.WriteString("\nThese were in sync only on lost brokers, and stay offline unless a log shows otherwise:\n")
		fmt.Fprintf(&text, "- %s\n", strings.Join(plan.Offline, "\n- "))
	}
	fmt.Fprintf(&text, "\nThe cluster will wait for brokers %s.\n", brokerIDsCell(plan.Awaited))
	return text.String()
}
