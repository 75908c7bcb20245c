package main_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

func dial(t *testing.T, b *testbed.Broker) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(b.URL, "http://"))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestConnectionLimitsReserveCapacityForLogsAndHealthChecks(t *testing.T) {
	manual.SkipIfShort(t, "opens a thousand connections")
	const files = 512
	limited := filepath.Join(t.TempDir(), "limited")
	must(t, os.WriteFile(limited, fmt.Appendf(nil, "#!/bin/sh\nulimit -n %d\nexec '%s' \"$@\"\n", files, millraceBinary(t)), 0o700))
	b, ctx := startCluster(t, testbed.Options{Brokers: 1, Millrace: limited}).Broker(1), within(t, testTimeout)
	maxRequests, err := strconv.Atoi(awaitOutput(ctx, t, b.Process, `max_requests=(\d+)`))
	must(t, err)
	api := connectWith(t, client.Config{URLs: []string{b.URL}, RetryFor: -1, HTTPClient: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}})

	_, err = api.CreateTopic(ctx, "first", openapi.TopicSettings{})
	must(t, err)
	var http2 http.Protocols
	http2.SetUnencryptedHTTP2(true)
	oldest, err := (&http.Client{Transport: &http.Transport{Protocols: &http2}}).Get(b.URL + "/v1/topics/first/records?format=sse&limit=1")
	must(t, err)

	for range files {
		dial(t, b) // these connections never send a request
	}
	_, err = api.CreateTopic(ctx, "t", openapi.TopicSettings{Partitions: new(100)})
	must(t, err)
	_, err = api.ProduceValues(ctx, "first", []byte(`"kept"`), client.ValuesOptions{})
	must(t, err)
	events, err := io.ReadAll(oldest.Body)
	must(t, errors.Join(err, oldest.Body.Close()))
	wantText(t, string(events), `"kept"`)

	streaming, hangUp := context.WithCancel(ctx)
	defer hangUp()
	statuses := map[int]int{}
	for range files {
		status, _, err := ask(streaming, b, "GET /v1/topics/t/partitions/0/records?format=ndjson&follow=true", nil)
		must(t, err)
		statuses[status]++
	}
	if statuses[http.StatusOK] != maxRequests || statuses[http.StatusTooManyRequests] != files-maxRequests {
		t.Errorf("got the statuses %v under a limit of %d", statuses, maxRequests)
	}
	must(t, api.Ready(ctx, false))
	if _, err := api.Topics(ctx); !apierr.Is(err, apierr.Overloaded) || !strings.Contains(err.Error(), strconv.Itoa(maxRequests)) {
		t.Errorf("got %v, want a refusal that states the limit", err)
	}
	hangUp()
	_, err = connect(t, b.URL).ProduceValues(ctx, "t", []byte("2"), client.ValuesOptions{})
	must(t, err)
	if strings.Contains(b.Log(), "too many open files") {
		t.Error("the broker ran out of files")
	}
}

func TestStalledClientsAreDisconnected(t *testing.T) {
	if !*fullLimits {
		t.Skip("takes over a minute; run it with -full-limits")
	}
	c, ctx := startBrokers(t, 2), within(t, 2*testTimeout)
	api, start := connect(t, c.URLs()...), time.Now()
	_, err := api.CreateTopic(ctx, "t", openapi.TopicSettings{Replicas: new(1)})
	must(t, err)
	for range 3 {
		_, err = api.ProduceValues(ctx, "t", bytes.Repeat([]byte(`"`+strings.Repeat("x", 1000)+`" `), 16000), client.ValuesOptions{})
		must(t, err)
	}
	const host, halfBody, all = " HTTP/1.1\r\nHost: localhost\r\n", "Content-Length: 9999\r\n\r\n1", `{"limit":100000,"max_bytes":60000000}`
	var clients sync.WaitGroup
	for _, b := range c.Brokers { // one broker leads the partition, and the other forwards
		for name, sent := range map[string]string{
			"half a header":                "GET /healthz" + host,
			"a trickling body":             "POST /v1/topics/t/values" + host + halfBody,
			"a body for no route":          "POST /nowhere" + host + halfBody,
			"a body for an internal route": "POST /internal/v1/append" + host + halfBody,
			"an unread fetch":              "GET /v1/topics/t/records?limit=100000&max_bytes=60000000" + host + "\r\n",
			"an unread stream":             "GET /v1/topics/t/records?format=ndjson&follow=true" + host + "\r\n",
			"an unread event stream":       "GET /v1/topics/t/records?format=sse" + host + "\r\n",
			"an unread poll":               fmt.Sprintf("POST /v1/topics/t/groups/g%d/poll%sContent-Length: %d\r\n\r\n%s", b.ID, host, len(all), all),
		} {
			conn := dial(t, b)
			clients.Go(func() {
				// Keep writing single bytes. A write fails once the broker has closed the
				// connection, so the client can detect that without reading.
				_, err := io.WriteString(conn, sent)
				for ticks := time.Tick(250 * time.Millisecond); err == nil; err = errors.Join(err, ctx.Err()) {
					<-ticks
					_, err = io.WriteString(conn, "1")
				}
				if t.Logf("broker %d, %s: cut off after %v", b.ID, name, time.Since(start).Round(time.Second)); ctx.Err() != nil {
					t.Errorf("broker %d never cut off %s", b.ID, name)
				}
			})
		}
	}
	clients.Wait()
	must(t, c.AwaitInSync(ctx))
}
