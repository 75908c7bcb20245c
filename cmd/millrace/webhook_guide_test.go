package main_test

import (
	"fmt"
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
	blocks := manual.CodeBlocksUnder(t, "../../docs/webhooks.md", "A first webhook", 4)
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
