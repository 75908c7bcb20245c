package main_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const queueGuide = "../../docs/guides/queues.md"

func TestTheQueueGuideRunsAsPasted(t *testing.T) {
	manual.SkipUnlessInstalled(t, "curl", "jq")
	t.Parallel()
	ctx, url := within(t, testTimeout), startBrokers(t, 1).Broker(1).URL
	shell, first, failures := manual.CurlShell(t, url), manual.CodeBlocksUnder(t, queueGuide, "A first worker", 3), manual.CodeBlocksUnder(t, queueGuide, "Failures and dead records", 2)
	retries := manual.CodeBlocksUnder(t, queueGuide, "Retrying a job", 2)
	for _, step := range [][2]string{
		{first[0], `"count":2`},
		// The shell's curl has --fail-with-body, which it does not take together with -f.
		{strings.ReplaceAll(first[1], "-fsS", "-sS"), "sending mail to ada@example.com\nsending mail to bob@example.com\n"},
		{retries[0], `"attempt":2`},
		{retries[1], `"max_attempts":5`},
		{failures[0], `"value":{"to":"nobody"},"attempt":1,"error":"not an address"`},
		{failures[1], `{"count":1}`},
		{manual.CodeBlocksUnder(t, queueGuide, "Delays", 1)[0], `"count":1`},
	} {
		if output, err := shell.Run(ctx, step[0]); err != nil || !strings.Contains(output, step[1]) {
			t.Fatalf("%s\ngives %v and\n%s\nwant %s", step[0], err, output, step[1])
		}
	}
	if q, err := connect(t, url).Queue(ctx, "jobs", "mail"); err != nil || *q.Done != 3 || *q.Backlog != 2 {
		t.Fatalf("got %+v and %v, want 3 done and a backlog of 2", q, err)
	}
}

func TestTheExampleWorkersFinishJobsReportFailuresAndOutlastARestart(t *testing.T) {
	manual.SkipIfShort(t, "builds a program and restarts brokers")
	for language, command := range map[string]func(*testing.T) []string{
		"shell": func(t *testing.T) []string {
			manual.SkipUnlessInstalled(t, "curl", "jq")
			return []string{"sh", "../../examples/worker.sh"}
		},
		"Python": func(t *testing.T) []string {
			manual.SkipUnlessInstalled(t, "python3")
			return []string{"python3", "../../examples/worker.py"}
		},
		"Go": func(t *testing.T) []string {
			binary := filepath.Join(t.TempDir(), "worker")
			must(t, testbed.Build(t.Context(), "github.com/millrace-mq/millrace/examples/worker", binary))
			return []string{binary}
		},
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			runExampleWorker(t, command(t))
		})
	}
}

func runExampleWorker(t *testing.T, command []string) {
	ctx, broker := within(t, testTimeout), startBrokers(t, 1).Broker(1)
	api := connect(t, broker.URL)
	_, err := api.CreateTopic(ctx, "jobs", openapi.TopicSettings{})
	must(t, err)
	_, err = api.CreateQueue(ctx, "jobs", "mail", openapi.QueueSettings{MaxAttempts: new(2), BackoffMin: new("0s")})
	must(t, err)
	runJob := func(job string, wantDone, wantDead int64) {
		t.Helper()
		_, err := api.Produce(ctx, "jobs", []openapi.NewRecord{{Value: []byte(job)}}, client.ProduceOptions{})
		must(t, err)
		must(t, testbed.PollUntilOK(ctx, func() error {
			q, err := api.Queue(ctx, "jobs", "mail")
			if err == nil && (q.Done == nil || *q.Done != wantDone || *q.Dead != wantDead) {
				err = fmt.Errorf("the queue does not have %d done and %d dead records", wantDone, wantDead)
			}
			return err
		}))
	}
	worker := testbed.NewProcess(filepath.Join(t.TempDir(), "log"), "env", append([]string{"MILLRACE_URL=" + broker.URL, "no_proxy=127.0.0.1"}, command...)...)
	must(t, worker.Start())
	t.Cleanup(worker.Kill)

	runJob(`{"to":"a \\n $(b) %s"}`, 1, 0)
	runJob(`{}`, 1, 1)
	broker.Kill()
	must(t, broker.Start())
	runJob(`{"to":"c"}`, 2, 1)
	awaitOutput(ctx, t, worker, `(?s)^sending mail to a \\n \$\(b\) %s\n.*sending mail to c\n$`)
	dead, err := api.QueueRecords(ctx, "jobs", "mail", client.QueueRecordsQuery{})
	if err != nil || dead.Records[0].Attempt != 2 || *dead.Records[0].Error != "the job has no recipient" {
		t.Fatalf("the dead records are %+v, with the error %v", dead, err)
	}

	must(t, api.DeleteQueue(ctx, "jobs", "mail"))
	awaitOutput(ctx, t, worker, "has no queue")
	if worker.Wait(ctx) == nil {
		t.Error("a worker whose queue was deleted exits with 0")
	}
}
