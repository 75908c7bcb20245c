package main_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
)

func TestASignedWebhookIsStoredOnceAndVerifiedFromItsRecord(t *testing.T) {
	manual.SkipUnlessInstalled(t, "curl", "openssl", "python3")
	t.Parallel()
	ctx, url := within(t, testTimeout), startBrokers(t, 1).Broker(1).URL
	api, curl := connect(t, url), manual.CurlShell(t, url)
	blocks := manual.CodeBlocksUnder(t, "../../docs/guides/webhooks.md", "A first webhook", 4)
	setUp, send, work := blocks[0], blocks[1], blocks[3]

	runBlock(t, curl, setUp)
	const reply = `{"count":1,"partitions":[{"partition":0,"first_offset":0,"count":1}]}` + "\n"
	if got := runBlock(t, curl, send); got != reply+reply {
		t.Fatalf("the two attempts got\n%s", got)
	}
	// The second delivery has a body that is easily altered, and the third is signed with another secret.
	runBlock(t, curl, strings.NewReplacer("72d3162e", "2", `'{ "ref": "refs/heads/main" }'`, "'\ufeff{\"ref\":\t\"v\\u0031\", \"by\": \"é<\"}\r\n'").Replace(send))
	runBlock(t, curl, strings.NewReplacer("72d3162e", "3", "my-secret", "guessed").Replace(send))
	_, err := api.AlterQueue(ctx, "github", "deploy", openapi.QueueSettings{MaxAttempts: new(1)})
	must(t, err)

	shell := newShell(t, "MILLRACE_URL="+url)
	shell.Dir, err = filepath.Abs("../..")
	must(t, err)
	worker := startBlock(t, shell, work)
	awaitOutput(ctx, t, worker, "(?s)verified push of refs/heads/main\nverified push of v1\n.*the signature is wrong")
	must(t, testbed.PollUntilOK(ctx, func() error {
		q, err := api.Queue(ctx, "github", "deploy")
		if err == nil && (q.Done == nil || *q.Done != 2 || *q.Dead != 1 || *q.Backlog != 0) {
			err = fmt.Errorf("the queue does not have 2 done records and 1 dead one: %s", worker.LogTail())
		}
		return err
	}))
}

// The push guide's test runs the example receiver, so a plain endpoint takes its place here.
func TestTheWebhookRelayRunsAsPasted(t *testing.T) {
	manual.SkipUnlessInstalled(t, "curl", "jq")
	t.Parallel()
	bodies := make(chan string, 1)
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		select {
		case bodies <- string(body):
		default:
		}
	}))
	t.Cleanup(endpoint.Close)
	blocks := manual.CodeBlocksUnder(t, "../../docs/guides/webhooks.md", "Relaying webhooks", 3)
	withEndpoint := strings.NewReplacer("127.0.0.1:9000", endpoint.Listener.Addr().String()).Replace
	broker := startCluster(t, testbed.Options{Brokers: 1, Flags: strings.Fields(withEndpoint(blocks[0]))[2:]}).Broker(1)
	runBlock(t, manual.CurlShell(t, broker.URL), withEndpoint(blocks[1]))
	select {
	case body := <-bodies:
		if !strings.Contains(body, `"value":{"amount":120}`) {
			t.Errorf("the endpoint got %s", body)
		}
	case <-within(t, testTimeout).Done():
		t.Error("the endpoint got no request")
	}
}
