package main_test

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

var fullLimits = flag.Bool("full-limits", false, "flood brokers at their default limits, in Docker containers with 1 GB each, and sit out the timeouts")

// flood is a cluster of three brokers with a constant background load of small
// replicated writes. clients and bodyBytes set the size of the bursts of requests
// that the test adds to that load.
type flood struct {
	*loadedCluster
	clients, bodyBytes int
	image              string // the Docker image, if the brokers run in containers
}

func TestFloodsAreServedOrRefusedWhileReplicationGoesOn(t *testing.T) {
	f := startFlood(t)
	const values = "/v1/topics/flood/values"
	line := `"` + strings.Repeat("x", 1021) + "\"\n"
	body := bytes.Repeat([]byte(line), f.bodyBytes/len(line))
	zstdEncoder, err := zstd.NewWriter(nil)
	must(t, err)
	var gzipped bytes.Buffer
	gzipEncoder := gzip.NewWriter(&gzipped)
	_, err = gzipEncoder.Write(body)
	must(t, err)
	must(t, gzipEncoder.Close())

	f.burst("large bodies", "POST "+values, body, 200, 429)
	f.burst("gzip bodies", "POST "+values+" Content-Encoding:gzip", gzipped.Bytes(), 200, 429)
	f.burst("zstd bodies", "POST "+values+" Content-Encoding:zstd", zstdEncoder.EncodeAll(body, nil), 200, 429)
	f.burst("bodies that inflate past the limit", "POST "+values+" Content-Encoding:gzip", bytes.Repeat(gzipped.Bytes(), 16), 413, 429)
	f.burst("small bodies that a key makes large", "POST "+values+"?key="+strings.Repeat("k", 1000), bytes.Repeat([]byte("1\n"), 3*f.bodyBytes/1000), 200, 429)
	offsets := []byte(`{"ack":"x","offsets":{"0":0`)
	for p := 1; len(offsets) < 250<<10; p++ {
		offsets = fmt.Appendf(offsets, `,"%d":0`, p)
	}
	f.burst("large documents", "POST /v1/topics/flood/groups/g/ack", append(offsets, "}}"...), 404, 429)
	f.burst("bodies over the limit", "POST "+values, append(body, line...), 413)

	for p := range 3 {
		_, err := f.api.ProduceValues(f.ctx, "large", body, client.ValuesOptions{ProduceOptions: client.ProduceOptions{Partition: &p}})
		must(t, err)
	}
	const records = "/v1/topics/large/records"
	f.burst("fetches of one record in a large batch", "GET "+records+"?limit=1", nil, 200, 429)
	f.burst("large fetches", fmt.Sprintf("GET %s?limit=100000&max_bytes=%d Accept-Encoding:zstd", records, f.bodyBytes), nil, 200, 429)
	f.neverRead("fetches", "GET "+records+"?limit=100000&max_bytes=60000000", "")
	f.neverRead("streams", "GET "+records+"?format=ndjson", "")
	f.neverRead("event streams", "GET "+records+"?format=sse", "")
	f.neverRead("polls", "POST /v1/topics/large/groups/g#/poll", `{"limit":100000,"max_bytes":60000000}`)
	f.neverRead("polls with auto_ack", "POST /v1/topics/large/groups/a#/poll", `{"limit":100000,"max_bytes":60000000,"auto_ack":true}`)
	f.neverRead("pages", "GET /docs/swagger-ui-bundle.js Accept-Encoding:zstd", "")
	f.round("unread streams, then large bodies", []int{200, 429}, func(ctx context.Context, _ int) (int, error) {
		_, _, err := ask(ctx, f.Broker(1), "GET "+records+"?format=ndjson", nil)
		if err != nil {
			return 0, err
		}
		status, _, err := ask(ctx, f.Broker(1), "POST "+values, body)
		return status, err
	})

	// Check that the brokers have released the memory reserved for the floods.
	for _, b := range f.Brokers {
		if page, err := connect(t, b.URL).FetchTopic(f.ctx, "large", client.Query{}); err != nil || len(page.Records) == 0 {
			t.Errorf("a fetch through broker %d gave %d records and %v", b.ID, len(page.Records), err)
		}
	}
	f.verify()
}

func startFlood(t *testing.T) *flood {
	f := &flood{clients: 12, bodyBytes: 1 << 20}
	options := testbed.Options{Brokers: 3, Dir: t.TempDir(), Flags: []string{"--max-request-bytes", "1MiB", "--max-in-flight-bytes", "6MiB"}}
	if *fullLimits {
		f.clients, f.bodyBytes, options.Flags = 200, 16<<20, nil
		f.image, options.Millrace = containerize(t, options.Dir)
	}
	f.loadedCluster = putUnderLoad(t, startCluster(t, options), 10*time.Minute)
	for name, settings := range map[string]openapi.TopicSettings{
		"flood": {Partitions: new(3), SegmentBytes: new(int64(64 << 20)), RetentionBytes: new(int64(128 << 20))},
		"large": {Partitions: new(3)},
	} {
		_, err := f.api.CreateTopic(f.ctx, name, settings)
		must(t, err)
	}
	return f
}

// containerize returns a script that runs "millrace serve --id N" in the container
// IMAGE-N, with 1 GB of memory and no swap. The script raises the container's CPU
// shares, because by default the whole container would get no more CPU than a
// single thread outside it.
func containerize(t *testing.T, dir string) (image, script string) {
	needProgram(t, "docker")
	t.Setenv("CGO_ENABLED", "0")
	must(t, testbed.Build(t.Context(), testbed.Millrace, filepath.Join(dir, "millrace")))
	image, script = fmt.Sprintf("millrace-flood-%d", os.Getpid()), filepath.Join(dir, "capped")
	shell(t, `tar -C "$1" -c millrace | docker import - "$2"`, dir, image)
	t.Cleanup(func() { shell(t, `docker rm -f "$1-1" "$1-2" "$1-3"; docker rmi "$1"`, image) })
	must(t, os.WriteFile(script, fmt.Appendf(nil, `#!/bin/sh
exec docker run --name "%[1]s-$3" --memory 1000000000 --memory-swap 1000000000 --cpu-shares 8192 \
	--network host --user %[3]d -v '%[2]s:%[2]s' %[1]s /millrace "$@"
`, image, dir, os.Getuid()), 0o700))
	return image, script
}

func shell(t *testing.T, script string, args ...string) string {
	t.Helper()
	output, err := exec.Command("sh", append([]string{"-c", script, "sh"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// ask writes a whole request before it reads, as simple clients do, and leaves
// the connection open until ctx ends. call is a method, a path and any headers,
// separated by spaces.
func ask(ctx context.Context, b *testbed.Broker, call string, body []byte) (status int, reply io.Reader, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(b.URL, "http://"))
	if err != nil {
		return 0, nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	fields := append(strings.Fields(call), "Content-Length:"+strconv.Itoa(len(body)))
	head := fmt.Sprintf("%s %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n", fields[0], fields[1], strings.Join(fields[2:], "\r\n"))
	if _, err := (&net.Buffers{[]byte(head), body}).WriteTo(conn); err != nil {
		return 0, nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // the connection is closed instead
	if err != nil {
		return 0, nil, err
	}
	return response.StatusCode, response.Body, nil
}

// burst makes the same call from every client at once, and reads the replies.
// Every status must be one of want.
func (f *flood) burst(name, call string, body []byte, want ...int) {
	f.round(name, want, func(ctx context.Context, _ int) (int, error) {
		status, reply, err := ask(ctx, f.Broker(1), call, body)
		if err == nil {
			_, err = io.Copy(io.Discard, reply)
		}
		return status, err
	})
}

// neverRead makes a call from every client at once, and reads only the status and
// headers of each reply. A # in the call is replaced by the client's number.
func (f *flood) neverRead(name, call, body string) {
	f.round("unread "+name, []int{200, 429}, func(ctx context.Context, i int) (int, error) {
		status, _, err := ask(ctx, f.Broker(1), strings.ReplaceAll(call, "#", strconv.Itoa(i)), []byte(body))
		return status, err
	})
}

// round runs attempt on every client at once, and fails the test on a status that
// is not in want. The clients call broker 1, which forwards for two of the three
// partitions. Their connections stay open until the background load has made
// further progress.
func (f *flood) round(name string, want []int, attempt func(ctx context.Context, client int) (status int, err error)) {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	var mu sync.Mutex
	var clients sync.WaitGroup
	var failure error
	outcomes, since := map[int]int{}, time.Now()
	for i := range f.clients {
		clients.Go(func() {
			status, err := attempt(ctx, i)
			mu.Lock()
			defer mu.Unlock()
			outcomes[status]++
			failure = cmp.Or(failure, err)
		})
	}
	slowest := f.checkHealthUntil(clients.Wait)
	must(f.t, f.load.AwaitProgress(3))
	f.t.Logf("%s: %v in %v; slowest health check %v, slowest small write %v%s", name, outcomes, time.Since(since).Round(time.Millisecond),
		slowest.Round(time.Millisecond), f.load.MaxLatencySince(since).Round(time.Millisecond), f.peakMemory())
	maps.DeleteFunc(outcomes, func(status, _ int) bool { return slices.Contains(want, status) })
	if len(outcomes) > 0 || failure != nil {
		f.t.Errorf("%s: got %v and the error %v, want only %v", name, outcomes, failure, want)
	}
}

func (f *flood) checkHealthUntil(wait func()) (slowest time.Duration) {
	over := make(chan struct{})
	go func() {
		wait()
		close(over)
	}()
	for {
		for _, b := range f.Brokers {
			asked := time.Now()
			if err := connect(f.t, b.URL).Ready(f.ctx, false); err != nil {
				f.t.Fatalf("broker %d failed a health check: %v", b.ID, err)
			}
			slowest = max(slowest, time.Since(asked))
		}
		select {
		case <-over:
			return slowest
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// peakMemory returns each container's highest resident size since the last call.
func (f *flood) peakMemory() string {
	if f.image == "" {
		return ""
	}
	return "; peak MB" + shell(f.t, `for pid in $(docker inspect -f '{{.State.Pid}}' "$1-1" "$1-2" "$1-3"); do
		awk '/VmHWM/ { printf " %d", $2 * 1.024 / 1000 }' /proc/$pid/status; echo 5 > /proc/$pid/clear_refs; done`, f.image)
}
