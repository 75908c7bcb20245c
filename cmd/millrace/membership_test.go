package main_test

import (
	"crypto/tls"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

var allMembershipFaults = flag.Bool("all-membership-faults", false, "with a shared etcd, also lose every broker's disk in turn, and restart every broker under load")

// startSharedEtcd starts brokers that share their embedded etcd, and kills them when the test ends.
func startSharedEtcd(t *testing.T, options testbed.Options) *testbed.Cluster {
	t.Helper()
	manual.SkipIfShort(t, "runs brokers that share their etcd")
	options.SharedEtcd = true
	return startCluster(t, options)
}

func TestTheReadmesClusterStartsInAnyOrderAndSurvivesALostDisk(t *testing.T) {
	manual.SkipIfShort(t, "runs brokers that share their etcd")
	needProgram(t, "env", "seq", "sed")
	t.Parallel()
	steps, shell, ctx := manual.CodeBlocksUnder(t, "../../README.md", "A cluster of three", 2), newShell(t), within(t, testTimeout)
	runBlock(t, shell, steps[0])

	// The commands run as they are written, but on free ports.
	c, ports := &testbed.Cluster{}, []string{}
	t.Cleanup(func() { must(t, c.Close()) })
	var urls []string
	for _, port := range []string{"8471", "8472", "8473", "8481", "8482", "8483"} {
		address, err := c.ReserveAddr()
		must(t, err)
		ports, urls = append(ports, "127.0.0.1:"+port, address), append(urls, "http://"+address)
	}
	c.Brokers = make([]*testbed.Broker, 3)
	for _, id := range []int{3, 2, 1} {
		command := strings.NewReplacer(ports...).Replace(strings.ReplaceAll(steps[1], "$N", strconv.Itoa(id)))
		c.Brokers[id-1] = &testbed.Broker{Process: startBlock(t, shell, command), ID: id, URL: urls[id-1], DataDir: filepath.Join(shell.Dir, fmt.Sprint("data", id))}
		if id == 2 {
			awaitOutput(ctx, t, c.Broker(2).Process, "waiting for the cluster")
		}
	}
	must(t, c.AwaitInSync(ctx))
	must(t, c.AwaitVoters(ctx))
	createSampleData(t, urls[2])
	want := readContents(t, connect(t, urls[1]))
	if want.Topics[0].Replicas != 3 {
		t.Errorf("got %+v, want three replicas", want.Topics[0])
	}

	for i, b := range c.Brokers {
		if i > 0 && !*allMembershipFaults {
			break
		}
		b.Kill()
		must(t, b.WipeDataDir())
		wantMetadataWritable(t, urls[(i+1)%3], "orders")
		must(t, b.Start())
		awaitOutput(ctx, t, b.Process, `(?s)(msg=serving.*){2}member has caught up`)
		must(t, c.AwaitInSync(ctx))
		awaitPromotions(t, c, 3+i)
	}

	// Brokers 1 and 3 are a quorum only if broker 1 has a voter again.
	for _, b := range c.Brokers {
		b.Kill()
	}
	must(t, c.Broker(3).Start())
	must(t, c.Broker(1).Start())
	must(t, c.Broker(1).AwaitReady(ctx, false))
	must(t, c.Broker(2).Start())
	must(t, c.AwaitInSync(ctx))
	expectContents(t, urls[0], want)
}

// awaitPromotions waits until the brokers' logs show this many promotions in all, and three voters.
func awaitPromotions(t *testing.T, c *testbed.Cluster, want int) {
	t.Helper()
	must(t, testbed.PollUntilOK(within(t, testTimeout), func() error {
		var logs string
		for _, b := range c.Brokers {
			logs += b.Log()
		}
		if n := strings.Count(logs, "promote a learner"); n < want {
			return fmt.Errorf("%d promotions, want %d:\n%s", n, want, logs)
		}
		return nil
	}))
	must(t, c.AwaitVoters(within(t, testTimeout)))
}

// wantMetadataWritable fails the test unless a new group can join the topic, which writes to etcd.
func wantMetadataWritable(t *testing.T, url, topic string) {
	t.Helper()
	_, err := connect(t, url).Poll(within(t, testTimeout), topic, "probe", openapi.PollRequest{})
	must(t, err)
}

func TestAJoinThatIsKilledAtEachStepHarmsNothingAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	c, ctx := startSharedEtcd(t, testbed.Options{Brokers: 1}), within(t, testTimeout)
	first := c.Broker(1)
	api := connect(t, first.URL)
	_, err := api.CreateTopic(ctx, "kept", openapi.TopicSettings{})
	must(t, err)
	writes := 0
	for id := 2; id <= 3; id++ {
		joiner, err := c.AddBroker()
		must(t, err)
		const caughtUp = "member has caught up"
		logs := func() string { return first.Log() + joiner.Log() }
		for i, step := range []string{"msg=serving", `"add a learner" member_broker=` + strconv.Itoa(id), "joining etcd as a learner", caughtUp} {
			before := strings.Count(logs(), step)
			if i > 0 {
				must(t, joiner.Start())
			}
			// A late kill lets the join finish, and then its steps are not repeated.
			must(t, testbed.PollUntilOK(ctx, func() error {
				if strings.Count(logs(), step) == before && !strings.Contains(joiner.Log(), caughtUp) {
					return fmt.Errorf("broker %d has not reached %q", id, step)
				}
				return nil
			}))
			joiner.Kill()
			wantMetadataWritable(t, first.URL, "kept")
			_, err := api.ProduceValues(ctx, "kept", []byte("1"), client.ValuesOptions{})
			must(t, err)
			writes++
		}
		must(t, joiner.Start())
		must(t, joiner.AwaitReady(ctx, true))
		must(t, c.AwaitVoters(ctx))
	}
	c.Broker(2).Kill()
	wantMetadataWritable(t, c.Broker(3).URL, "kept")
	if records := readTopic(ctx, t, api, "kept"); len(records) != writes {
		t.Errorf("got %d records, want %d", len(records), writes)
	}
}

func TestARollingRestartOfBrokersThatShareTheirEtcdGoesUnnoticed(t *testing.T) {
	if !*allMembershipFaults {
		t.Skip("restarts three brokers under load; give -all-membership-faults")
	}
	c := putUnderLoad(t, startSharedEtcd(t, testbed.Options{Brokers: 3}), 2*testTimeout)
	checkGroup := c.startGroupLoad()
	for _, b := range c.Brokers {
		c.measure(fmt.Sprint("restart of broker ", b.ID), func() {
			must(t, b.Stop(c.ctx))
			startWith(t, b, millraceBinary(t))
		})
		c.awaitHealthy()
	}
	c.verify(checkGroup)
	c.wantNoErrorReplies()
}

func TestAWrongKeyGetsAClearErrorAndNoAccess(t *testing.T) {
	t.Parallel()
	c, ctx := startSharedEtcd(t, testbed.Options{Brokers: 1}), within(t, testTimeout)
	wrong := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(wrong, []byte(strings.Repeat("x", 32)), 0o600))
	joiner, err := c.AddBroker("--cluster-key-file", wrong)
	must(t, err)
	awaitOutput(ctx, t, joiner.Process, "the cluster key is wrong: the broker at "+c.Broker(1).ClusterAddress+" has another key")
	if err := joiner.Wait(ctx); err == nil || ctx.Err() != nil {
		t.Errorf("the broker ended with %v", err)
	}
	if status, err := connect(t, c.Broker(1).URL).Cluster(ctx); err != nil || len(status.Brokers) != 1 {
		t.Errorf("got %+v, %v; want one broker", status, err)
	}

	keyless := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	for _, path := range []string{"/members", "/millrace/v1/members"} {
		reply, err := keyless.Get("https://" + c.Broker(1).ClusterAddress + path)
		if err == nil {
			t.Errorf("%s answers %s to a client without the key", path, reply.Status)
			must(t, reply.Body.Close())
		}
	}
}

func TestASingleBrokerOfTheLastReleaseGrowsToThreeAndKeepsEverything(t *testing.T) {
	old := lastReleaseBinary(t)
	needProgram(t, "jq", "env", "seq", "sed")
	t.Parallel()
	dir, ctx := t.TempDir(), within(t, testTimeout)
	single := startCluster(t, testbed.Options{Millrace: old, Dir: dir, Brokers: 1}).Broker(1)
	createSampleData(t, single.URL)
	want := readContents(t, connect(t, single.URL))
	must(t, single.Stop(ctx))

	c := startSharedEtcd(t, testbed.Options{Dir: dir, Brokers: 3})
	runBlock(t, newShell(t, "MILLRACE_URL="+c.Broker(3).URL), manual.CodeBlocksUnder(t, clusterGuide, "Growing a single broker", 1)[0])
	api := connect(t, c.Broker(2).URL)
	for i := range want.Topics {
		want.Topics[i].Replicas, want.Topics[i].MinInSync = 3, 2
		want.Topics[i].IdempotencyWindow, want.Topics[i].Compression = "10m", openapi.CompressionNone // The last release has neither.
	}
	must(t, testbed.PollUntilOK(ctx, func() error {
		moves, err := api.Moves(ctx)
		if err == nil && len(moves) > 0 {
			return fmt.Errorf("unfinished moves: %+v", moves)
		}
		return err
	}))
	must(t, c.AwaitInSync(ctx))

	// The other two brokers now hold every record and all of the metadata.
	must(t, c.Broker(1).Stop(ctx))
	expectContents(t, c.Broker(2).URL, want)
	wantExit(t, "format 2", old, "serve", "--listen", "127.0.0.1:0", "--data", single.DataDir)
}
