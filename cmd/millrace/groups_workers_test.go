package main_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

func (g groupTopic) send(values string) {
	g.t.Helper()
	_, err := g.api.ProduceValues(g.ctx, g.name, []byte(values), client.ValuesOptions{})
	must(g.t, err)
}

func TestTheDocumentedWorkersRunAsPasted(t *testing.T) {
	manual.SkipIfShort(t, "waits for retries and session timeouts")
	page, err := os.ReadFile("../../docs/guides/group-workers.md")
	must(t, err)
	for heading, w := range map[string]struct {
		file     string
		programs []string
	}{
		"Shell":      {"worker.sh", []string{"sh", "curl", "jq"}},
		"Python":     {"worker.py", []string{"python3"}},
		"JavaScript": {"worker.mjs", []string{"node"}},
	} {
		t.Run(heading, func(t *testing.T) {
			for _, program := range append(w.programs, "env") {
				needProgram(t, program)
			}
			t.Parallel()
			block := regexp.MustCompile("(?s)## " + heading + "\n.*?```\\w+\n(.*?)```").FindSubmatch(page)
			if block == nil {
				t.Fatal("the page has no such worker")
			}
			script := filepath.Join(t.TempDir(), w.file)
			must(t, os.WriteFile(script, block[1], 0o600))

			g := startGroupCluster(t, 1).topic(t, "orders", 1)
			broker := g.Broker(1)
			g.send(`1 "a \\n $b"`)
			worker := testbed.NewProcess(script+".log", "env", "MILLRACE_URL="+broker.URL, "no_proxy=127.0.0.1", w.programs[0], script)
			must(t, worker.Start())
			t.Cleanup(worker.Kill)
			g.awaitGroup("billing", caughtUp)

			broker.Kill()
			must(t, broker.Start())
			g.send("3")
			g.awaitGroup("billing", caughtUp)
			awaitOutput(g.ctx, t, worker, `^1\n"a \\\\n \$b"\n(curl: .*\n|the poll failed.*\n)*3\n$`)

			_, err := g.api.Poll(g.ctx, g.name, "billing", openapi.PollRequest{Member: "worker-1"})
			must(t, err)
			awaitOutput(g.ctx, t, worker, "has taken over the name")
			if worker.Wait(g.ctx) == nil {
				t.Error("a worker that was replaced exits with 0")
			}
		})
	}
}

func TestConsumeLeavesItsGroupOnInterrupt(t *testing.T) {
	g := startGroupCluster(t, 1).topic(t, "orders", 1)
	g.send("1 2")
	member := background(t, "consume", g.name, "--group", "g", "--follow", "--session-timeout", "1h", "--url", g.Broker(1).URL)
	awaitOutput(g.ctx, t, member, "^1\n2\n$")
	must(t, member.Signal(os.Interrupt))
	must(t, member.Wait(g.ctx))
	g.send("3")
	g.expect(g.poll(openapi.PollRequest{}), 2, 3)
}

func TestTheClientsLoopKeepsItsPartitionsThroughSlowWork(t *testing.T) {
	manual.SkipIfShort(t, "waits for retries and session timeouts")
	g := startGroupCluster(t, 1).topic(t, "orders", 1)
	g.send("1")
	options := client.ConsumeOptions{Member: "slow", SessionTimeout: 2 * time.Second, Limit: 1}
	must(t, g.api.Consume(g.ctx, g.name, "g", options, func(openapi.PollReply) error {
		g.expect(g.poll(openapi.PollRequest{Member: "rival", Wait: "4s"}), 0, 0)
		return nil
	}))
	g.expectCommitted(1)
}
