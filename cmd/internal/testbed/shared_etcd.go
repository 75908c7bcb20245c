package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/millrace-mq/millrace/openapi/client"
)

// initSharedEtcd writes the key file, and initializes the first broker's folder unless it exists.
func (c *Cluster) initSharedEtcd(ctx context.Context) error {
	key, err := exec.CommandContext(ctx, c.options.Millrace, "cluster", "key").Output()
	if err != nil {
		return fmt.Errorf("millrace cluster key: %w", err)
	}
	c.KeyFile = filepath.Join(c.options.Dir, "cluster.key")
	if err := os.WriteFile(c.KeyFile, key, 0o600); err != nil {
		return err
	}
	if _, err := os.Stat(c.dataDir(1)); err == nil {
		return nil
	}
	if output, err := exec.CommandContext(ctx, c.options.Millrace, "cluster", "init", "--data", c.dataDir(1)).CombinedOutput(); err != nil {
		return fmt.Errorf("millrace cluster init: %w\n%s", err, output)
	}
	return nil
}

// AwaitVoters waits until every running broker shows the members that the shared etcd aims for: three
// voters or, with fewer than three brokers, one voter and at most one learner.
func (c *Cluster) AwaitVoters(ctx context.Context) error {
	for _, b := range c.Brokers {
		if !b.Running() {
			continue
		}
		api, err := client.New(b.Credentials.ClientConfig(b.URL))
		if err != nil {
			return err
		}
		if err := PollUntilOK(ctx, func() error { return checkVoters(ctx, api) }); err != nil {
			return fmt.Errorf("broker %d: %w\n%s", b.ID, err, b.LogTail())
		}
	}
	return nil
}

func checkVoters(ctx context.Context, api *client.Client) error {
	status, err := api.Cluster(ctx)
	if err != nil {
		return err
	}
	count := map[string]int{}
	for _, b := range status.Brokers {
		count[b.MetadataRole]++
	}
	voters, learners := 3, 0
	if len(status.Brokers) < 3 {
		voters, learners = 1, len(status.Brokers)-1
	}
	if count["voter"] != voters || count["learner"] != learners {
		return fmt.Errorf("the brokers' roles are %v, want %d voters and %d learners", count, voters, learners)
	}
	return nil
}
