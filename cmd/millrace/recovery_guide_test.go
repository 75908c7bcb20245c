package main_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
)

const (
	recoveryPage  = "../../docs/guides/recovery.md"
	replacingPage = "../../docs/guides/replacing.md"
)

var allRecoveries = flag.Bool("all-recoveries", false, "also restore a shared etcd from a learner, and from a cold backup")

// startSharedWithSampleData starts brokers that share their embedded etcd, and returns once each has
// its role and a copy of createSampleData's topics.
func startSharedWithSampleData(t *testing.T, brokers int) (*testbed.Cluster, clusterContents) {
	manual.SkipIfShort(t, "stops and restores whole clusters")
	needProgram(t, "seq", "sed", "env")
	t.Parallel()
	ctx := within(t, testTimeout)
	c := startCluster(t, testbed.Options{SharedEtcd: true, Brokers: brokers, Flags: []string{fmt.Sprint("--default-replicas=", brokers)}})
	must(t, c.AwaitVoters(ctx))
	createSampleData(t, c.Broker(1).URL)
	must(t, c.AwaitInSync(ctx))
	return c, readContents(t, connect(t, c.Broker(1).URL))
}

func (h clusterContents) withoutRetention() clusterContents {
	for i := range h.Topics {
		h.Topics[i].Retention, h.Topics[i].RetentionBytes = "forever", 0
	}
	return h
}

func TestTheDocumentedRecoveryFromTwoLostVoters(t *testing.T) {
	c, want := startSharedWithSampleData(t, 3)
	command, ctx := manual.CodeBlocksUnder(t, recoveryPage, "If brokers are lost too", 1)[0], within(t, testTimeout)
	report := strings.Replace(command, " --accept-data-loss", "", 1)
	survivor, shell := c.Broker(1), newShell(t, "DATA="+c.Broker(1).DataDir)
	c.Broker(2).Kill()
	c.Broker(3).Kill()
	if output, err := shell.Run(ctx, command); err == nil || !strings.Contains(output, "another process is using it") {
		t.Fatalf("a recovery under a running broker gives %v", err)
	}
	survivor.Kill()
	for lost, refusal := range map[string]string{"1": "whose data folder this is", "9": "which the cluster does not have", "2,3": "nothing was changed"} {
		if output, err := shell.Run(ctx, strings.Replace(report, "2,3", lost, 1)); err == nil || !strings.Contains(output, refusal) {
			t.Fatalf("--lost %s gives %v, want %q", lost, err, refusal)
		}
	}
	// The first run is as if interrupted between its two renames, and the second names too few brokers.
	runBlock(t, shell, command)
	must(t, os.Rename(filepath.Join(survivor.DataDir, "etcd"), filepath.Join(survivor.DataDir, "etcd.new")))
	runBlock(t, shell, strings.Replace(command, "2,3", "2", 1))
	if output := runBlock(t, shell, command); !strings.Contains(output, "Acknowledged records that only brokers 2,3 held") {
		t.Errorf("the command does not say what may be lost:\n%s", output)
	}
	must(t, survivor.Start())
	must(t, survivor.AwaitReady(ctx, false))

	t.Log("one broker returns empty, and one with its logs and its old member")
	must(t, errors.Join(c.Broker(2).WipeDataDir(), c.Broker(2).Start(), c.Broker(3).Start()))
	must(t, errors.Join(c.AwaitInSync(ctx), c.AwaitVoters(ctx)))
	must(t, survivor.Stop(ctx))
	expectContents(t, c.Broker(2).URL, want.withoutRetention())
}

func TestTheDocumentedRecoveryFromTheLossOfEveryEtcdMember(t *testing.T) {
	c, want := startSharedWithSampleData(t, 3)
	ctx := within(t, testTimeout)
	for _, b := range c.Brokers {
		must(t, b.Signal(syscall.SIGSTOP))
	}
	for _, b := range c.Brokers {
		b.Kill()
		must(t, os.RemoveAll(filepath.Join(b.DataDir, "etcd")))
	}
	runBlock(t, newShell(t, "DATA="+c.Broker(2).DataDir), manual.CodeBlocksUnder(t, recoveryPage, "Recovering", 2)[1])
	for _, b := range c.Brokers {
		must(t, b.Start())
	}
	must(t, errors.Join(c.AwaitInSync(ctx), c.AwaitVoters(ctx)))
	// The group's offsets were only in etcd, so it starts anew.
	runBlock(t, newShell(t, "MILLRACE_URL="+c.Broker(1).URL), "millrace consume orders --group billing --limit 700")
	got := readContents(t, connect(t, c.Broker(3).URL))
	if diff := cmp.Diff(want.Topics, got.Topics) + cmp.Diff(want.Records, got.Records); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestARecoveryFromALearnerWhoseMetadataIsOlderThanItsLogs(t *testing.T) {
	if !*allRecoveries {
		t.Skip("needs -all-recoveries")
	}
	c, _ := startSharedWithSampleData(t, 2)
	ctx, learner, api := within(t, testTimeout), c.Broker(2), connect(t, c.URLs()...)
	shell := newShell(t, "MILLRACE_URL="+c.Broker(1).URL, "MILLRACE_DATA="+learner.DataDir)
	runBlock(t, shell, "millrace topic create unreplicated --replicas 1 --partitions 2")
	must(t, learner.Stop(ctx))
	database := filepath.Join(learner.DataDir, "etcd", "member", "snap", "db")
	stale, err := os.ReadFile(database)
	must(t, errors.Join(err, learner.Start(), c.AwaitInSync(ctx)))

	// The stale metadata has the learner outside the in-sync sets, and lacks these epochs.
	for partition := range 3 {
		_, err := api.ElectLeader(ctx, "orders", partition, openapi.ElectRequest{Broker: 2})
		must(t, err)
	}
	runBlock(t, shell, "seq 30 | millrace produce orders --batch-records 1")
	want := readTopic(ctx, t, api, "orders")
	c.Broker(1).Kill()
	learner.Kill()
	must(t, os.WriteFile(database, stale, 0o600))

	if output := runBlock(t, shell, "millrace cluster recover --lost 1 --accept-data-loss"); !strings.Contains(output, "of unreplicated") {
		t.Errorf("the command does not name the partition that is lost:\n%s", output)
	}
	must(t, errors.Join(learner.Start(), learner.AwaitReady(ctx, false), c.Broker(1).WipeDataDir(), c.Broker(1).Start()))
	if diff := cmp.Diff(want, readTopic(ctx, t, connect(t, learner.URL), "orders")); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestTheDocumentedImportIntoOneFolderReplacesAnEtcdThatStillHasAQuorum(t *testing.T) {
	c, want := startSharedWithSampleData(t, 3)
	ctx, shell := within(t, testTimeout), newShell(t, "MILLRACE_URL="+c.Broker(3).URL, "MILLRACE_DATA="+c.Broker(2).DataDir)
	runBlock(t, shell, manual.CodeBlocksUnder(t, backupPage, "Exporting from a running cluster", 1)[0])
	must(t, c.Broker(2).Stop(ctx))
	if output, err := shell.Run(ctx, "millrace metadata import metadata.json"); err == nil || !strings.Contains(output, "move this folder away") {
		t.Fatalf("an import over a member gives %v", err)
	}
	if output := runBlock(t, shell, "millrace metadata export -"); !strings.Contains(output, `"recovery"`) || !strings.Contains(output, `"orders"`) {
		t.Fatalf("the export from a stopped member is\n%s", output)
	}
	runBlock(t, shell, manual.CodeBlocksUnder(t, backupPage, "Restoring the metadata alone", 1)[0])
	must(t, c.Broker(2).Start())

	t.Log("the voters that were left running stop serving, and rejoin when they are restarted")
	for _, b := range []*testbed.Broker{c.Broker(1), c.Broker(3)} {
		must(t, testbed.PollUntilOK(ctx, func() error {
			if err := connect(t, b.URL).Ready(ctx, false); err == nil || !strings.Contains(err.Error(), "restart it to rejoin") {
				return fmt.Errorf("broker %d's readiness is %w", b.ID, err)
			}
			return nil
		}))
	}
	c.Broker(1).Kill()
	c.Broker(3).Kill()
	// Without its etcd folder, a broker can find the others only through one that is still starting.
	must(t, errors.Join(os.RemoveAll(filepath.Join(c.Broker(3).DataDir, "etcd")), c.Broker(3).Start(), c.Broker(1).Start()))
	must(t, errors.Join(c.AwaitInSync(ctx), c.AwaitVoters(ctx)))
	expectContents(t, c.Broker(1).URL, want.withoutRetention())
}

func TestTheDocumentedReplacements(t *testing.T) {
	c, want := startSharedWithSampleData(t, 3)
	sameID, newID := manual.CodeBlocksUnder(t, replacingPage, "Under the same id", 2), manual.CodeBlocksUnder(t, replacingPage, "Under a new id", 2)
	ctx := within(t, testTimeout)
	shell := newShell(t, "KEY_FILE="+c.KeyFile, "BROKERS="+strings.Join(c.URLs()[:2], ","), "LISTEN=127.0.0.1:0", "CLUSTER_LISTEN=127.0.0.1:0")
	// The dead broker's role is shown until its member has been replaced, so the new broker is asked.
	awaitThreeVoters := func(p *testbed.Process) (url string) {
		awaitOutput(ctx, t, p, "etcd member has caught up")
		url = awaitOutput(ctx, t, p, `msg=serving url=(\S+)`)
		must(t, testbed.PollUntilOK(ctx, func() error {
			output, err := shell.Run(ctx, sameID[1], "LISTEN="+strings.TrimPrefix(url, "http://"), "BROKERS="+url)
			if err == nil && (strings.Count(output, "voter") != 3 || strings.Contains(output, "down")) {
				return errors.New(output)
			}
			return err
		}))
		return url
	}
	c.Broker(3).Kill()
	third := startBlock(t, shell, sameID[0], "DATA=third")
	awaitThreeVoters(third)

	third.Kill()
	fourth := startBlock(t, shell, newID[0], "DATA=fourth")
	awaitOutput(ctx, t, fourth, "msg=serving")
	runBlock(t, shell, newID[1])
	url := awaitThreeVoters(fourth)
	must(t, c.Broker(1).Stop(ctx))
	expectContents(t, url, want)
}
