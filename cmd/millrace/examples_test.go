package main_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const examplesPage = "../../docs/guides/examples.md"

// newShell returns a shell that has millrace on its PATH and an empty working
// folder.
func newShell(t *testing.T, env ...string) manual.Shell {
	path := "PATH=" + filepath.Dir(millraceBinary(t)) + string(os.PathListSeparator) + os.Getenv("PATH")
	return manual.Shell{Dir: t.TempDir(), Env: append(env, path, "no_proxy=127.0.0.1")}
}

func runBlock(t *testing.T, shell manual.Shell, block string, env ...string) string {
	t.Helper()
	output, err := shell.Run(within(t, testTimeout), block, env...)
	must(t, err)
	return output
}

// startBlock starts a code block that holds a single command, and kills the
// command when the test ends.
func startBlock(t *testing.T, shell manual.Shell, block string, env ...string) *testbed.Process {
	t.Helper()
	args := slices.Concat(shell.Env, env, []string{"sh", "-c", `cd "$0" && exec ` + block, shell.Dir})
	p := testbed.NewProcess(filepath.Join(t.TempDir(), "output"), "env", args...)
	must(t, p.Start())
	t.Cleanup(p.Kill)
	return p
}

func readTopic(ctx context.Context, t *testing.T, api *client.Client, topic string) (records []openapi.Record) {
	t.Helper()
	for record, err := range api.Stream(ctx, topic, nil, client.Query{}) {
		must(t, err)
		records = append(records, record)
	}
	slices.SortStableFunc(records, func(a, b openapi.Record) int { return a.Partition - b.Partition })
	return records
}

// example is the setup for docs/guides/examples.md: a broker with the page's topics, and
// a shell whose working folder has the page's api.py.
type example struct {
	*groupCluster
	t     *testing.T
	shell manual.Shell
}

func newExample(t *testing.T) example {
	manual.SkipIfShort(t, "runs and restarts Python programs")
	needProgram(t, "python3", "env")
	t.Parallel()
	c := startGroupCluster(t, 1)
	e := example{c, t, newShell(t, "MILLRACE_URL="+c.Broker(1).URL)}
	runBlock(t, e.shell, manual.CodeBlocksUnder(t, examplesPage, "Worked examples", 1)[0])
	e.save("api.py", manual.CodeBlocksUnder(t, examplesPage, "A helper", 1)[0])
	return e
}

func (e example) save(name, text string) {
	must(e.t, os.WriteFile(filepath.Join(e.shell.Dir, name), []byte(text), 0o600))
}

// viaProxy starts a proxy to the broker, and returns the MILLRACE_URL setting that
// points a program at it. The proxy passes each reply to tamper. If tamper returns
// an error, the proxy drops the connection without replying.
func (e example) viaProxy(tamper func(*http.Response) error) string {
	target, err := url.Parse(e.Broker(1).URL)
	must(e.t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ModifyResponse: tamper,
		ErrorHandler:   func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ErrorLog:       log.New(e.t.Output(), "", 0),
	})
	e.t.Cleanup(proxy.Close)
	return "MILLRACE_URL=" + proxy.URL
}

// startWithFailures starts a program and drops the reply to its first produce
// request. It then kills the program after its third produce is stored but before
// the reply arrives. It restarts the program and returns the process.
func (e example) startWithFailures(block string) *testbed.Process {
	var writes atomic.Int64
	written := make(chan struct{})
	p := startBlock(e.t, e.shell, block, e.viaProxy(func(reply *http.Response) error {
		if r := reply.Request; r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/records") {
			switch writes.Add(1) {
			case 1:
				return errKilled
			case 3:
				close(written)
				<-r.Context().Done()
			}
		}
		return nil
	}))
	select {
	case <-written:
	case <-within(e.t, testTimeout).Done():
		e.t.Fatalf("no third write:\n%s", p.LogTail())
	}
	p.Kill()
	must(e.t, p.Start())
	return p
}

func (e example) awaitRecords(topic string, n int) {
	must(e.t, testbed.PollUntilOK(within(e.t, testTimeout), func() error {
		if records := readTopic(e.ctx, e.t, e.api, topic); len(records) < n {
			return fmt.Errorf("%s has %d records, want %d", topic, len(records), n)
		}
		return nil
	}))
}

// accessLog returns an access log with one request for each minute in [from, to),
// counted from 2026-01-02T00:00:00Z. Every third request is for /a and the others
// are for /b. Every tenth has the status 404.
func accessLog(from, to int) (text string) {
	for m := from; m < to; m++ {
		path, status := []string{"/a", "/b?q=1", "/b"}[(m+60)%3], 200
		if m%10 == 0 {
			status = 404
		}
		text += fmt.Sprintf("192.0.2.1 - - [%02d/Jan/2026:%02d:%02d:00 +0100] \"GET %s HTTP/1.1\" %d 5\n", 2+(m+60)/1440, (m+60)/60%24, m%60, path, status)
	}
	return text
}

func TestTheAccessLogExamplesCountEachLineOnce(t *testing.T) {
	needProgram(t, "bash", "awk")
	e := newExample(t)
	shipper := manual.CodeBlocksUnder(t, examplesPage, "Gathering access logs", 2)
	e.save("ship.py", shipper[1])
	ship := func(server string) string {
		return strings.NewReplacer("web1 0", server, "/var/log/nginx/", server[:4]+"-").Replace(shipper[0])
	}
	e.save("web1-access.log", accessLog(0, 1200)+accessLog(1200, 1201)[:20])
	e.save("web2-access.log.1", "not a request\n"+accessLog(-30, 0))
	e.save("web2-access.log", accessLog(0, 30))
	startBlock(t, e.shell, ship("web2 1"))
	startBlock(t, e.shell, ship("web2 1"))
	web1 := e.startWithFailures(ship("web1 0"))
	e.awaitRecords("access", 1200+61)

	web1.Kill()
	e.save("web1-access.log.1", accessLog(0, 1300))
	e.save("web1-access.log", accessLog(1300, 1500))
	must(t, web1.Start())
	e.awaitRecords("access", 1500+61)
	for partition, want := range []string{accessLog(0, 1500), "not a request\n" + accessLog(-30, 30)} {
		if diff := cmp.Diff(want, runBlock(t, e.shell, fmt.Sprint("millrace consume access --raw --partition ", partition))); diff != "" {
			t.Errorf("partition %d (-want +got):\n%s", partition, diff)
		}
	}

	job := manual.CodeBlocksUnder(t, examplesPage, "Page views for a time range", 2)
	e.save("views.sh", job[1])
	_, err := e.shell.Run(e.ctx, job[0], e.viaProxy(func(reply *http.Response) error {
		reply.Body = http.MaxBytesReader(nil, reply.Body, 4096)
		return nil
	}))
	if _, absent := os.Stat(filepath.Join(e.shell.Dir, "views.tsv")); err == nil || absent == nil {
		t.Errorf("a broken stream gives %v, and a result", err)
	}
	// The day has 1,440 + 30 requests, of which nine in ten succeed.
	if got, want := runBlock(t, e.shell, job[0]+"cat views.tsv"), "882\t/b\n441\t/a\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheAlertsExampleFlagsEachTransactionOnce(t *testing.T) {
	e := newExample(t)
	worker := manual.CodeBlocksUnder(t, examplesPage, "Flagging large transactions", 2)
	e.save("flag.py", strings.Replace(worker[1], "limit=100", "limit=2", 1)) // so that there are several batches
	e.save("transactions.json", `{"user":{"id":7},"amount":10000}
		{"user":{"id":7},"amount":10000.000000000000001} {"user":{"id":"7"},"amount":20000} {"user":{"id":7},"amount":20000}
		{"user":{"id":"ann"},"amount":3} {"user":{"id":90071992547409931},"amount":1e5} {"amount":"99999"}`)
	runBlock(t, e.shell, "millrace produce transactions transactions.json --key-field user.id")
	e.startWithFailures(worker[0])
	groupTopic{e.groupCluster, "transactions"}.awaitGroup("flagger", caughtUp)

	got := map[string][]string{}
	for _, r := range readTopic(e.ctx, t, e.api, "alerts") {
		user := ""
		if r.Key != nil {
			user = *r.Key
		}
		got[user] = append(got[user], string(r.Value))
	}
	want := map[string][]string{
		"7":                 {`{"amount":"10000.000000000000001"}`, `{"amount":"20000"}`, `{"amount":"20000"}`},
		"90071992547409931": {`{"amount":"1E+5"}`},
		"":                  {`{"unreadable":true}`},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("alerts by key (-want +got):\n%s", diff)
	}
}
