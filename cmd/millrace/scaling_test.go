package main_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

var backlogMiB = flag.Int("backlog-mib", 24, "size of an idle topic that is moved along when a cluster grows and shrinks")

func TestAClusterGrowsAndShrinksUnderLoad(t *testing.T) {
	c := &loadedCluster{Cluster: startBrokers(t, 3), t: t, ctx: within(t, testTimeout+time.Duration(*backlogMiB)*time.Second/4)}
	c.api = connect(t, c.URLs()...)
	c.writeBacklog()
	c.load = c.startLoad(loadTopic, 10, 3)
	sole := c.startLoad("sole", 4, 1)
	group := c.startGroup(3)
	c.measure("before any move", c.awaitWrites)

	for range 2 {
		b, err := c.AddBroker()
		must(t, err)
		must(t, b.AwaitReady(c.ctx, true))
	}
	c.scale("rebalance")
	c.wantEven(5)
	for _, id := range []int{1, 2} {
		c.scale("drain", fmt.Sprint(id))
		must(t, testbed.PollUntilOK(c.ctx, func() error { return wantNoLogs(c.Broker(id)) }))
		must(t, c.Broker(id).Stop(c.ctx))
		c.scale("forget", fmt.Sprint(id))
	}
	c.wantEven(3)

	must(t, sole.Stop())
	ledger, err := sole.ExpectedRecords()
	must(t, err)
	must(t, ledger.CheckFetchedRecords(c.ctx, c.api))
	c.wantBacklog()
	if errorReplies := sole.ErrorReplies(); len(errorReplies) > 0 {
		t.Errorf("producers to partitions with one replica got errors: %q", errorReplies)
	}
	c.Brokers = c.Brokers[2:]
	c.verify(group.finish)
	c.wantNoErrorReplies()
	t.Logf("%d records in partitions with one replica; longest pause %v", ledger.RecordCount(), sole.MaxLatencySince(time.Time{}).Round(time.Millisecond))
}

func (c *loadedCluster) startLoad(name string, partitions, replicas int) *testbed.Load {
	topic, err := c.api.CreateTopic(c.ctx, name, openapi.TopicSettings{Partitions: &partitions, Replicas: &replicas, SegmentBytes: new(int64(256 << 10))})
	must(c.t, err)
	return testbed.StartLoad(c.ctx, testbed.LoadOptions{URLs: c.URLs(), Topic: topic, Producers: partitions, RecordsPerRequest: 10, Interval: 20 * time.Millisecond})
}

const backlogPartitions, recordsPerMiB = 6, 16

var backlogValue = `"` + strings.Repeat("x", 1<<20/recordsPerMiB-2) + `"`

func (c *loadedCluster) writeBacklog() {
	_, err := c.api.CreateTopic(c.ctx, "backlog", openapi.TopicSettings{Partitions: new(backlogPartitions)})
	must(c.t, err)
	body := bytes.Repeat([]byte(backlogValue+"\n"), recordsPerMiB)
	for i := range *backlogMiB {
		options := client.ProduceOptions{Partition: new(i % backlogPartitions)}
		_, err := c.api.ProduceValues(c.ctx, "backlog", body, client.ValuesOptions{ProduceOptions: options})
		must(c.t, err)
	}
}

func (c *loadedCluster) wantBacklog() {
	whole := 0
	for record, err := range c.api.Stream(c.ctx, "backlog", nil, client.Query{}) {
		if must(c.t, err); string(record.Value) == backlogValue {
			whole++
		}
	}
	if want := *backlogMiB * recordsPerMiB; whole != want {
		c.t.Errorf("the backlog has %d of its %d records", whole, want)
	}
}

// scale runs a "millrace cluster" command until it exits, and logs the highest
// produce latency during the command.
func (c *loadedCluster) scale(args ...string) {
	c.t.Helper()
	name := strings.Join(args, " ")
	c.measure(name, func() {
		began := time.Now()
		command := background(c.t, slices.Concat([]string{"cluster"}, args, []string{"--json", "--url", c.Broker(3).URL})...)
		if err := command.Wait(c.ctx); err != nil {
			c.t.Fatalf("%s: %v: %s", name, err, command.Log())
		}
		c.t.Logf("%s: %d moves in %v", name, strings.Count(command.Log(), "total_bytes"), time.Since(began).Round(100*time.Millisecond))
	})
}

// wantEven waits until the cluster has the given number of brokers, and their
// replica and leader counts differ by at most one. It has to poll because
// leadership may still be changing after the last move has finished.
func (c *loadedCluster) wantEven(brokers int) {
	c.t.Helper()
	var replicas, leaders []int
	must(c.t, testbed.PollUntilOK(c.ctx, func() error {
		status, err := c.api.Cluster(c.ctx)
		if err != nil {
			return err
		}
		replicas, leaders = nil, nil
		for _, b := range status.Brokers {
			replicas, leaders = append(replicas, b.Replicas), append(leaders, b.Leaders)
		}
		if len(replicas) != brokers || slices.Max(replicas)-slices.Min(replicas) > 1 || slices.Max(leaders)-slices.Min(leaders) > 1 {
			return fmt.Errorf("the brokers hold %v and lead %v", replicas, leaders)
		}
		return nil
	}))
	c.t.Logf("the brokers hold %v and lead %v", replicas, leaders)
}

func wantNoLogs(b *testbed.Broker) error {
	logs, err := filepath.Glob(filepath.Join(b.DataDir, "*", "*.log"))
	if err == nil && len(logs) > 0 {
		return fmt.Errorf("broker %d still has %q", b.ID, logs)
	}
	return err
}

// watchedGroup runs the members of a consumer group on loadTopic, and records the
// records and errors that they receive.
type watchedGroup struct {
	c       *loadedCluster
	members errgroup.Group
	stop    func()

	mu           sync.Mutex
	got          map[[2]int64]int // the number of deliveries of each {partition, offset}
	errorReplies []string
}

func (c *loadedCluster) startGroup(members int) *watchedGroup {
	ctx, stop := context.WithCancel(c.ctx)
	g := &watchedGroup{c: c, stop: stop, got: map[[2]int64]int{}}
	for i := range members {
		api := connectWith(c.t, client.Config{URLs: slices.Concat(c.URLs()[i:], c.URLs()[:i]), HTTPClient: &http.Client{Transport: g}})
		g.members.Go(func() error { return api.Consume(ctx, loadTopic, "workers", client.ConsumeOptions{}, g.note) })
	}
	return g
}

func (g *watchedGroup) note(reply openapi.PollReply) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, record := range reply.Records {
		g.got[[2]int64{int64(record.Partition), record.Offset}]++
	}
	for _, failure := range reply.Errors {
		g.errorReplies = append(g.errorReplies, fmt.Sprintf("%+v", failure))
	}
	return nil
}

// RoundTrip records error replies, which the client would otherwise retry without
// the test seeing them.
func (g *watchedGroup) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err == nil && resp.StatusCode >= http.StatusBadRequest {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.errorReplies = append(g.errorReplies, resp.Status+" from "+req.URL.String())
	}
	return resp, err
}

// finish waits until the group has received every record of the ledger. It then
// stops the members, and fails the test if they received any error.
func (g *watchedGroup) finish(ledger *testbed.ExpectedRecords) {
	t := g.c.t
	must(t, testbed.PollUntilOK(g.c.ctx, func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		if len(g.got) != ledger.RecordCount() {
			return fmt.Errorf("the group has had %d of %d records", len(g.got), ledger.RecordCount())
		}
		return nil
	}))
	g.stop()
	must(t, g.members.Wait())
	if len(g.errorReplies) > 0 {
		t.Errorf("the group got errors: %q", g.errorReplies)
	}
	repeats := 0
	for _, times := range g.got {
		repeats += times - 1
	}
	t.Logf("the group had every record, and %d again", repeats)
}
