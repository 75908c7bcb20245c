package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/millrace-mq/millrace/cluster"
)

type clusterRecoverCmd struct {
	Data           string `default:"./data" help:"Data folder of any one stopped broker; with a shared etcd, best that of a voter."`
	Lost           []int  `placeholder:"ID" help:"Brokers whose data is gone for good. The cluster waits for all others."`
	AcceptDataLoss bool   `help:"Recover. Without this, only say what may be lost."`
	KeepRetention  bool   `help:"Keep each topic's retention, even where it deletes records at once or a lost broker may have seen it raised."`
	etcdFlags
}

// Validate rejects invalid flags. The command-line parser, kong, calls it before Run.
func (c *clusterRecoverCmd) Validate() error { return c.checkEtcdFlags() }

func (c *clusterRecoverCmd) Run(ctx context.Context) error {
	etcd, err := c.etcdConfig()
	if err != nil {
		return err
	}
	recovery := cluster.Recovery{DataDir: c.Data, Etcd: etcd, Lost: c.Lost, KeepRetention: c.KeepRetention}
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
	fmt.Fprintf(&text, "This folder and etcd have %v.\n", plan.Metadata)
	text.WriteString("Topics, queues and settings will come from the newest copy in any broker's folder.\n\nWhat may be lost:\n")
	text.WriteString("- Group offsets that etcd no longer has. Those groups read records again, and a group that etcd lacks starts anew.\n")
	if len(c.Lost) > 0 {
		fmt.Fprintf(&text, "- Acknowledged records that only brokers %s held. Their offsets are given out again.\n", brokerIDsCell(c.Lost))
		text.WriteString("- Changes of topics and queues that only those brokers saw.\n")
	}
	switch {
	case c.KeepRetention:
		text.WriteString("- Records that each topic's retention deletes.\n")
	case len(c.Lost) > 0:
		text.WriteString("- Each topic's retention, which is lifted until you set it again.\n")
	default:
		text.WriteString("- A topic's retention, if it would delete records at once or may be outdated. It is then lifted, with a warning in the log.\n")
	}
	for _, queue := range plan.Pushing {
		fmt.Fprintf(&text, "- The push secrets of %s, which is paused until you set them again.\n", queue)
	}
	if len(plan.Offline) > 0 {
		text.WriteString("\nThese were in sync only on lost brokers, and stay offline unless a log shows otherwise:\n")
		fmt.Fprintf(&text, "- %s\n", strings.Join(plan.Offline, "\n- "))
	}
	fmt.Fprintf(&text, "\nThe cluster will wait for brokers %s.\n", brokerIDsCell(plan.Awaited))
	return text.String()
}
