package main_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// lastRelease is the commit of the release that this one must run beside. It
// supports feature level 1.
const lastRelease = "9e0af5b"

var buildLastRelease = sync.OnceValues(func() (string, error) {
	source := filepath.Join(binDir, "last-release")
	_, err := manual.Shell{Dir: "../.."}.Run(context.Background(), `
		git archive --output "$SOURCE.tar" `+lastRelease+`
		mkdir "$SOURCE"
		tar -x -f "$SOURCE.tar" -C "$SOURCE"
		go build -C "$SOURCE" -buildvcs=false -o millrace ./cmd/millrace`, "SOURCE="+source)
	return filepath.Join(source, "millrace"), err
})

// lastReleaseBinary returns the path of the last release's binary, which the first
// call builds from git. It skips the test if the clone lacks that commit, unless CI=true.
func lastReleaseBinary(t *testing.T) string {
	t.Helper()
	manual.SkipIfShort(t, "builds the last release")
	manual.SkipUnlessInstalled(t, "git", "tar")
	if err := exec.CommandContext(t.Context(), "git", "cat-file", "-e", lastRelease+"^{commit}").Run(); err != nil && os.Getenv("CI") != "true" {
		t.Skipf("the commit %s is not in this clone: %v", lastRelease, err)
	}
	path, err := buildLastRelease()
	must(t, err)
	return path
}

// startWith starts a stopped broker with another binary, and waits until its replicas have caught up.
func startWith(t *testing.T, b *testbed.Broker, binary string) {
	t.Helper()
	b.SetBinary(binary)
	must(t, b.Start())
	must(t, b.AwaitReady(within(t, testTimeout), true))
}

// wantExit runs a binary, and fails the test unless it exits with an error whose output matches the pattern.
func wantExit(t *testing.T, pattern, binary string, args ...string) {
	t.Helper()
	ctx, p := within(t, testTimeout), testbed.NewProcess(filepath.Join(t.TempDir(), "output"), binary, args...)
	must(t, p.Start())
	defer p.Kill()
	awaitOutput(ctx, t, p, pattern)
	if err := p.Wait(ctx); err == nil || ctx.Err() != nil {
		t.Fatalf("%q ended with %v, want a failure:\n%s", args, err, p.LogTail())
	}
}

// awaitFeatureLevels waits until the broker at url reports these levels for the
// cluster and for its brokers. A broker that is down has level 0.
func awaitFeatureLevels(t *testing.T, url string, cluster int, brokers ...int) {
	t.Helper()
	ctx, api := within(t, testTimeout), connect(t, url)
	must(t, testbed.PollUntilOK(ctx, func() error {
		status, err := api.Cluster(ctx)
		if err == nil && (status.FeatureLevel != cluster ||
			!slices.EqualFunc(status.Brokers, brokers, func(b openapi.Broker, level int) bool { return b.FeatureLevel == level })) {
			return fmt.Errorf("got %+v, want the cluster at level %d and the brokers at %v", status, cluster, brokers)
		}
		return err
	}))
}

// startGroupLoad runs one member of a group for each broker, on the cluster's
// loaded topic. It returns a check for verify: the group has received every
// acknowledged record, and has committed them all.
func (c *loadedCluster) startGroupLoad() func(*testbed.ExpectedRecords) {
	type position struct {
		partition int
		offset    int64
	}
	var mu sync.Mutex
	received := map[position]bool{}
	ctx, stop := context.WithCancel(c.ctx)
	members, failed := errgroup.WithContext(ctx)
	for i, urls := 0, c.URLs(); i < len(urls); i++ {
		api := connectWith(c.t, client.Config{URLs: slices.Concat(urls[i:], urls[:i]), RetryFor: client.MaxRetryFor})
		members.Go(func() error {
			return api.Consume(failed, loadTopic, "g", client.ConsumeOptions{}, func(reply openapi.PollReply) error {
				mu.Lock()
				defer mu.Unlock()
				for _, r := range reply.Records {
					received[position{r.Partition, r.Offset}] = true
				}
				return nil
			})
		})
	}
	return func(ledger *testbed.ExpectedRecords) {
		progress := testbed.PollUntilOK(failed, func() error {
			group, err := c.api.Group(failed, loadTopic, "g")
			if err == nil && !caughtUp(group) {
				return fmt.Errorf("the group is %+v", group)
			}
			return err
		})
		stop()
		must(c.t, members.Wait())
		must(c.t, progress)
		if len(received) != ledger.RecordCount() {
			c.t.Errorf("the group received %d of %d records", len(received), ledger.RecordCount())
		}
	}
}
