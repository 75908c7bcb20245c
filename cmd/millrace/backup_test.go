package main_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const backupPage = "../../docs/guides/backup.md"

// clusterContents is everything that a backup and restore must preserve.
type clusterContents struct {
	ClusterID string
	Topics    []openapi.Topic
	Records   map[string][]openapi.Record
	Committed []int64
}

// createSampleData creates the topics orders, which has several segments, and
// audit. It then has the group billing consume 700 of the 2,000 orders.
func createSampleData(t *testing.T, url string) {
	runBlock(t, newShell(t, "MILLRACE_URL="+url), `
		millrace topic create orders --partitions 3 --segment-bytes 4096
		millrace topic create audit --retention forever
		seq 2000 | sed 's/.*/{"id":&}/' | millrace produce orders --key-field id --batch-records 200
		printf '\000\377' | millrace produce audit --format binary
		millrace consume orders --group billing --limit 700`)
}

func readContents(t *testing.T, api *client.Client) clusterContents {
	t.Helper()
	ctx := within(t, testTimeout)
	cluster, err := api.Cluster(ctx)
	must(t, err)
	h := clusterContents{ClusterID: cluster.ID, Records: map[string][]openapi.Record{}}
	h.Topics, err = api.Topics(ctx)
	must(t, err)
	for _, topic := range h.Topics {
		h.Records[topic.Name] = readTopic(ctx, t, api, topic.Name)
	}
	group, err := api.Group(ctx, "orders", "billing")
	must(t, err)
	for _, p := range group.Partitions {
		h.Committed = append(h.Committed, p.CommittedOffset)
	}
	return h
}

// expectContents fails the test unless the cluster's contents equal want. It then
// produces one more record, and checks that the group resumes from its committed
// offsets.
func expectContents(t *testing.T, url string, want clusterContents) {
	t.Helper()
	if diff := cmp.Diff(want, readContents(t, connect(t, url))); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
	rest := runBlock(t, newShell(t, "MILLRACE_URL="+url), "echo 0 | millrace produce orders >/dev/null 2>&1; millrace consume orders --group billing")
	if n := strings.Count(rest, "\n"); n != 2000-700+1 {
		t.Errorf("the group goes on with %d records", n)
	}
}

func TestTheDocumentedBackupRestoresEverything(t *testing.T) {
	manual.SkipIfShort(t, "stops and restores whole clusters")
	needProgram(t, "tar", "seq", "sed")
	backUp, restore := manual.CodeBlocksUnder(t, backupPage, "A cold backup", 2), manual.CodeBlocksUnder(t, backupPage, "Restoring it", 2)
	for name, brokers := range map[string]int{"embedded": 1, "external": 3, "shared": 3} {
		t.Run(name, func(t *testing.T) {
			if name == "shared" && !*allRecoveries {
				t.Skip("needs -all-recoveries")
			}
			t.Parallel()
			dir, ctx := t.TempDir(), within(t, testTimeout)
			c := startCluster(t, testbed.Options{Brokers: brokers, Dir: dir, SharedEtcd: name == "shared"})
			createSampleData(t, c.Broker(1).URL)
			want := readContents(t, connect(t, c.Broker(1).URL))

			if name == "shared" {
				want = want.withoutRetention() // An export from one member counts as outdated.
			}

			shell := newShell(t, "MILLRACE_DATA="+c.Broker(1).DataDir)
			if c.Etcd != nil {
				shell.Env = append(shell.Env, "MILLRACE_ETCD="+c.EtcdURL)
			}
			onEach := func(block string) {
				for _, b := range c.Brokers {
					runBlock(t, shell, block, "MILLRACE_DATA="+b.DataDir, fmt.Sprint("MILLRACE_ID=", b.ID))
				}
			}
			for _, b := range slices.Backward(c.Brokers) {
				must(t, b.Stop(ctx))
			}
			runBlock(t, shell, backUp[0])
			onEach(backUp[1])

			onEach(`rm -r "$MILLRACE_DATA"`)
			if c.Etcd != nil {
				c.Etcd.Kill()
				must(t, os.RemoveAll(filepath.Join(dir, "etcd")))
				must(t, c.Etcd.Start())
			}

			onEach(restore[0])
			awaitBlock(t, shell, restore[1])
			for _, b := range c.Brokers {
				must(t, b.Start())
			}
			must(t, c.AwaitInSync(ctx))
			expectContents(t, c.Broker(brokers).URL, want)
		})
	}
}

// awaitBlock runs a block from the docs, and retries it for as long as it fails
// because etcd is still starting.
func awaitBlock(t *testing.T, shell manual.Shell, block string, env ...string) {
	t.Helper()
	ctx := within(t, testTimeout)
	must(t, testbed.PollUntilOK(ctx, func() error {
		output, err := shell.Run(ctx, block, env...)
		if !strings.Contains(output, "etcd is not answering") {
			must(t, err)
		}
		return err
	}))
}

func TestTheDocumentedGrowthKeepsEverything(t *testing.T) {
	manual.SkipIfShort(t, "stops and restores whole clusters")
	needProgram(t, "jq", "env", "seq", "sed")
	t.Parallel()
	steps, ctx := manual.CodeBlocksUnder(t, backupPage, "Growing from one broker to three", 3), within(t, testTimeout)
	first := startBrokers(t, 1).Broker(1)
	createSampleData(t, first.URL)
	want := readContents(t, connect(t, first.URL))
	page, err := connect(t, first.URL).FetchTopic(ctx, "orders", client.Query{Limit: 1999})
	must(t, err)

	shell := newShell(t, "ETCD="+startCluster(t, testbed.Options{Etcd: etcdBinary(t)}).EtcdURL, "MILLRACE_LISTEN=127.0.0.1:0")
	must(t, first.Stop(ctx))
	awaitBlock(t, shell, steps[0], "DATA="+first.DataDir)
	var brokers []*testbed.Process
	var urls []string
	for i, data := range []string{first.DataDir, "second", "third"} {
		brokers = append(brokers, startBlock(t, shell, steps[1], fmt.Sprint("ID=", i+1), "DATA="+data))
		urls = append(urls, awaitOutput(ctx, t, brokers[i], `msg=serving url=(\S+)`))
	}
	runBlock(t, shell, steps[2], "MILLRACE_URL="+urls[2])

	api := connect(t, urls[1])
	for i, topic := range want.Topics {
		want.Topics[i].Replicas, want.Topics[i].MinInSync = 3, 2
		must(t, testbed.PollUntilOK(ctx, func() error {
			partitions, err := api.Partitions(ctx, topic.Name)
			for _, p := range partitions {
				if len(p.ISR) < 3 {
					return fmt.Errorf("%s has %+v", topic.Name, p)
				}
			}
			return err
		}))
	}
	// Stop the first broker, to show that the new replicas hold every record.
	must(t, brokers[0].Stop(ctx))
	rest, err := api.FetchTopic(ctx, "orders", client.Query{Start: client.Cursor(page.NextCursor), Wait: testTimeout / 4})
	if err != nil || len(page.Records)+len(rest.Records) != 2000 {
		t.Errorf("the cursor goes on from %d records with %d, %v", len(page.Records), len(rest.Records), err)
	}
	expectContents(t, urls[1], want)

	if output, err := shell.Run(ctx, `millrace metadata export - --data "$DATA"`, "DATA="+first.DataDir); err == nil || !strings.Contains(output, "has moved to an external etcd") {
		t.Errorf("an export from the etcd that was left behind gives %v", err)
	}
}
