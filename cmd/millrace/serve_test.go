package main_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// awaitOutput waits until the process's output matches the pattern, and returns
// the text of the pattern's last capture group.
func awaitOutput(ctx context.Context, t *testing.T, p *testbed.Process, pattern string) (group string) {
	t.Helper()
	must(t, testbed.PollUntilOK(ctx, func() error {
		running := p.Running()
		match := regexp.MustCompile(pattern).FindStringSubmatch(p.Log())
		if match != nil {
			group = match[len(match)-1]
			return nil
		}
		if !running {
			t.Fatalf("the process ended with no %q in:\n%s", pattern, p.LogTail())
		}
		return fmt.Errorf("no %q in:\n%s", pattern, p.LogTail())
	}))
	return group
}

func TestServeLogsItsPortAndSpeaksHTTP2(t *testing.T) {
	broker := background(t, "serve", "--listen", "127.0.0.1:0", "--data", t.TempDir(), "--log-format", "json")
	ctx := within(t, testTimeout)
	url := awaitOutput(ctx, t, broker, `"msg":"serving","url":"(.*?)"`)

	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	api, err := client.New(client.Config{URLs: []string{url}, HTTPClient: &http.Client{Transport: &http.Transport{Protocols: &protocols}}})
	must(t, err)
	status, err := api.Cluster(ctx)
	must(t, err)
	if len(status.Brokers) != 1 || status.Brokers[0].URL != url {
		t.Errorf("got brokers %+v, want one at %s", status.Brokers, url)
	}
	must(t, broker.Stop(ctx))
}

func TestASecondSignalEndsTheProcessAtOnce(t *testing.T) {
	broker := startBrokers(t, 1).Broker(1)
	ctx := within(t, testTimeout)
	// A request whose body never arrives delays the graceful shutdown.
	conn, err := net.Dial("tcp", strings.TrimPrefix(broker.URL, "http://"))
	must(t, err)
	t.Cleanup(func() { must(t, conn.Close()) })
	_, err = fmt.Fprint(conn, "POST /v1/topics HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n")
	must(t, err)
	_, err = conn.Read(make([]byte, 1))
	must(t, err)

	must(t, broker.Signal(os.Interrupt))
	awaitOutput(ctx, t, broker.Process, "shutting down")
	if err := broker.Stop(ctx); err == nil || strings.Contains(broker.Log(), "msg=stopped") {
		t.Errorf("the shutdown ran its course: %v", err)
	}
}

func TestDevClusterKeepsItsRecordsAcrossARestart(t *testing.T) {
	manual.SkipIfShort(t, "starts a three-broker cluster twice")
	data := t.TempDir()
	args := []string{"dev", "--listen", "127.0.0.1:0", "--data", data}
	for run := range 2 {
		dev := background(t, args...)
		ctx := within(t, testTimeout)
		urls := strings.Split(awaitOutput(ctx, t, dev, `cluster ready" urls=(\S+)`), ",")
		if run == 0 {
			topic, err := connect(t, urls[0]).CreateTopic(ctx, "kept", openapi.TopicSettings{})
			if err != nil || topic.Replicas != 3 {
				t.Fatalf("got %+v, %v; want 3 replicas", topic, err)
			}
		}
		_, err := connect(t, urls[1]).ProduceValues(ctx, "kept", []byte("1"), client.ValuesOptions{})
		must(t, err)
		page, err := connect(t, urls[2]).FetchPartition(ctx, "kept", 0, client.Query{})
		if err != nil || len(page.Records) != run+1 {
			t.Fatalf("run %d: got %+v, %v", run, page, err)
		}
		must(t, dev.Stop(ctx))
	}
	for _, path := range []string{data, filepath.Join(data, "dev")} {
		awaitOutput(within(t, testTimeout), t, background(t, "log", "dump", path), `(?s)(broker1/kept-0.*broker2/kept-0.*broker3/kept-0)`)
	}
	awaitOutput(within(t, testTimeout), t, background(t, append(args, "--brokers", "2")...), "holds more than 2 brokers")
}

func TestDevLeavesTheFilesOfServeAlone(t *testing.T) {
	broker := startBrokers(t, 1).Broker(1)
	ctx := within(t, testTimeout)
	_, err := connect(t, broker.URL).CreateTopic(ctx, "own", openapi.TopicSettings{})
	must(t, err)
	dev := background(t, "dev", "--brokers", "1", "--listen", "127.0.0.1:0", "--data", broker.DataDir)
	topics, err := connect(t, awaitOutput(ctx, t, dev, `cluster ready" urls=(\S+)`)).Topics(ctx)
	if err != nil || len(topics) != 0 {
		t.Errorf("got %+v, %v; want no topics", topics, err)
	}
}
