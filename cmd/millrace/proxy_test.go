package main_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/internal/nginx"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const (
	// headRecords are enough to pass through the buffers of nginx and the CLI.
	headRecords = 1500
	// fillerRecords follow the head, and one last record follows them.
	fillerRecords = 100_000
)

// slowFilter matches the head and the last record, and takes many seconds over
// the filler. A broker that is killed meanwhile has sent only whole lines, so
// the lines alone do not show that the export is incomplete.
var slowFilter = fmt.Sprintf("offset < %d || offset == %d || [%[3]s].exists(a, [%[3]s].exists(b, a + b + offset < 0))",
	headRecords, headRecords+fillerRecords, strings.Repeat("1,", 24)+"1")

func TestAnExportThatIsCutOffBehindNginxFails(t *testing.T) {
	if testing.Short() {
		t.Skip("restarts a broker several times")
	}
	manual.SkipUnlessInstalled(t, "nginx", "curl")
	broker := startBrokers(t, 1).Broker(1)
	ctx, api := within(t, testTimeout), connect(t, broker.URL)
	_, err := api.CreateTopic(ctx, "orders", openapi.TopicSettings{})
	must(t, err)
	var head strings.Builder
	for range headRecords {
		fmt.Fprintf(&head, "%q\n", rand.Text()+rand.Text()+rand.Text())
	}
	for _, body := range []string{head.String(), strings.Repeat("0\n", fillerRecords), "1"} {
		_, err = api.ProduceValues(ctx, "orders", []byte(body), client.ValuesOptions{})
		must(t, err)
	}
	proxy := nginx.Start(t, nginx.DefaultSite, broker.URL)
	run := func(name string, test func(t *testing.T)) {
		if !broker.Running() {
			must(t, broker.Start())
			must(t, broker.AwaitReady(ctx, true))
		}
		t.Run(name, test)
	}

	run("consume with gzip", func(t *testing.T) { checkConsumeReportsCut(ctx, t, broker, proxy) })
	// Without the trailer of gzip, only the end marker can reveal that a reply is incomplete.
	run("consume without gzip", func(t *testing.T) { checkConsumeReportsCut(ctx, t, broker, proxy+"/plain") })

	for name, transport := range map[string]*http.Transport{"client with gzip": {}, "client without gzip": {DisableCompression: true}} {
		run(name, func(t *testing.T) {
			api := connectWith(t, client.Config{URLs: []string{proxy}, HTTPClient: &http.Client{Transport: transport}})
			records := 0
			for _, err := range api.Stream(ctx, "orders", nil, client.Query{Filter: slowFilter}) {
				if err != nil && records > 0 {
					return
				}
				must(t, err)
				records++
				broker.Kill()
			}
			t.Errorf("the stream ended without an error after %d of %d records", records, headRecords+1)
		})
	}

	run("curl as documented", func(t *testing.T) {
		block := manual.CodeBlocksUnder(t, "../../docs/reference/api.md", "Checking that an export is complete", 1)[0]
		block = strings.Replace(block, "localhost:8470", proxy, 1)
		shell := newShell(t)
		runBlock(t, shell, block)
		export, err := os.ReadFile(filepath.Join(shell.Dir, "orders.ndjson"))
		must(t, err)
		// A request without the header gets exactly the records.
		resp, err := http.Get(proxy + "/v1/topics/orders/records?format=ndjson")
		must(t, err)
		defer resp.Body.Close() //nolint:errcheck // only read from
		if plain, err := io.ReadAll(resp.Body); err != nil || string(plain) != string(export) {
			t.Errorf("the checked export has %d bytes, and the plain export %d: %v", len(export), len(plain), err)
		}

		shell, failed := newShell(t, "FILTER="+slowFilter), make(chan error, 1)
		go func() {
			_, err := shell.Run(ctx, strings.Replace(block, "curl ", `curl -G --data-urlencode "filter=$FILTER" `, 1))
			failed <- err
		}()
		must(t, testbed.PollUntilOK(ctx, func() error {
			if part, err := os.Stat(filepath.Join(shell.Dir, "orders.part")); err != nil || part.Size() == 0 {
				return io.ErrNoProgress
			}
			return nil
		}))
		broker.Kill()
		if <-failed == nil {
			t.Error("the command took a cut export for a whole one")
		}
	})
}

// checkConsumeReportsCut checks that "millrace consume" exports every record through the proxy,
// and that it fails if the broker is killed during the export.
func checkConsumeReportsCut(ctx context.Context, t *testing.T, broker *testbed.Broker, proxy string) {
	t.Helper()
	whole, err := exec.CommandContext(ctx, millraceBinary(t), "consume", "orders", "--url", proxy).Output()
	if lines := strings.Count(string(whole), "\n"); err != nil || lines != headRecords+fillerRecords+1 {
		t.Fatalf("a whole export gave %d lines and %v", lines, err)
	}
	consume := exec.CommandContext(ctx, millraceBinary(t), "consume", "orders", "--filter", slowFilter, "--url", proxy)
	var stderr strings.Builder
	consume.Stderr = &stderr
	stdout, err := consume.StdoutPipe()
	must(t, err)
	must(t, consume.Start())
	lines := 0
	for scanner := bufio.NewScanner(stdout); scanner.Scan(); lines++ {
		broker.Kill()
	}
	if err := consume.Wait(); err == nil || !strings.Contains(stderr.String(), "cut short") {
		t.Errorf("after %d of %d records: got exit error %v and message %q", lines, headRecords+1, err, &stderr)
	}
}
