package main_test

import (
	"bytes"
	"context"
	"flag"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

var fullLoad = flag.Duration("full-load", 0, "run TestFullLoadCausesNoElection for this long")

// electionMetrics change with each election of a partition's leader, of the controller or of etcd's leader.
var electionMetrics = []string{
	"millrace_leader_changes_total", "millrace_controller", "millrace_etcd_leader_changes_total",
	"millrace_early_revocations_total", "millrace_wrong_revocations_total",
}

// readMetrics returns the text of each of a broker's metrics, by its name and labels.
func readMetrics(ctx context.Context, t *testing.T, b *testbed.Broker) map[string]string {
	t.Helper()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, b.URL+"/metrics", nil)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	metrics := map[string]string{}
	for line := range strings.SplitSeq(string(body), "\n") {
		name, value, _ := strings.Cut(line, " ")
		metrics[name] = value
	}
	return metrics
}

// TestFullLoadCausesNoElection runs producers and readers that never rest against three brokers with
// embedded etcd members. Retention keeps the logs at about 1 GB in all.
func TestFullLoadCausesNoElection(t *testing.T) {
	if *fullLoad <= 0 {
		t.Skip("takes every core; give -full-load, such as -full-load 10m")
	}
	const topic, partitions, producers, recordsPerRequest = "full", 6, 12, 1000
	c, ctx := startCluster(t, testbed.Options{Brokers: 3, SharedEtcd: true}), within(t, *fullLoad+testTimeout)
	_, err := connect(t, c.URLs()...).CreateTopic(ctx, topic, openapi.TopicSettings{
		Partitions: new(partitions), Replicas: new(3), SegmentBytes: new(int64(16 << 20)), RetentionBytes: new(int64(32 << 20)),
	})
	must(t, err)
	var before []map[string]string
	for _, b := range c.Brokers {
		before = append(before, readMetrics(ctx, t, b))
	}

	var clients errgroup.Group
	end := time.Now().Add(*fullLoad)
	repeat := func(broker int, call func(*client.Client) error) {
		api := connect(t, c.Brokers[broker%len(c.Brokers)].URL)
		clients.Go(func() (err error) {
			for err == nil && time.Now().Before(end) {
				err = call(api)
			}
			return err
		})
	}
	var written, read atomic.Int64
	body := bytes.Repeat([]byte(`"`+strings.Repeat("x", 98)+"\"\n"), recordsPerRequest)
	for i := range producers {
		repeat(i, func(api *client.Client) error {
			reply, err := api.ProduceValues(ctx, topic, body, client.ValuesOptions{})
			written.Add(int64(reply.Count))
			return err
		})
	}
	for i := range c.Brokers {
		repeat(i, func(api *client.Client) error {
			page, err := api.FetchTopic(ctx, topic, client.Query{Start: client.Last(100)})
			read.Add(int64(len(page.Records)))
			return err
		})
	}
	must(t, clients.Wait())
	t.Logf("wrote %.0f and read %.0f records a second", float64(written.Load())/fullLoad.Seconds(), float64(read.Load())/fullLoad.Seconds())

	for i, b := range c.Brokers {
		after := readMetrics(ctx, t, b)
		for _, name := range electionMetrics {
			if after[name] == "" || after[name] != before[i][name] {
				t.Errorf("broker %d: %s went from %q to %q", b.ID, name, before[i][name], after[name])
			}
		}
	}
}
