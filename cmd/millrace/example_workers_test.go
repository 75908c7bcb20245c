package main_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
)

// Each of these statements reports that it was reached, and then waits, if the working folder has a file named "slow".
const (
	pauseInShell      = `if [ -e slow ]; then echo working; while [ -e slow ]; do sleep 0.1; done; fi; `
	pauseInPython     = `exec("import os, time\nif os.path.exists('slow'): print('working', flush=True)\nwhile os.path.exists('slow'): time.sleep(0.1)", {}); `
	pauseInJavaScript = `const fs = await import("fs"); if (fs.existsSync("slow")) console.log("working");
		while (fs.existsSync("slow")) await new Promise((resolve) => setTimeout(resolve, 100)); `
)

// exampleWorker is a worker from the docs or from examples/.
type exampleWorker struct {
	// command runs the worker in a folder that holds the files, which are given by name.
	command string
	files   map[string]string
	// work is the start of a statement that handles a record, and pause is put before it.
	work, pause string
}

// start runs the worker on a topic of its own, behind an nginx whose first replies are failures. Its
// session timeout or lease is 3 s instead of 30 s. It returns the process, and a function that pauses or resumes the work.
func (w exampleWorker) start(t *testing.T, g groupTopic) (_ *testbed.Process, setSlow func(bool)) {
	proxy := startFailingProxy(t, g.Broker(1).URL, dropRequest, answerWithHTML(503), answerWithHTML(504), cutReply)
	shell := newShell(t, "MILLRACE_URL="+proxy)
	for name, text := range w.files {
		text = regexp.MustCompile(`(?i)(seconds ?= ?)30\b`).ReplaceAllString(text, "${1}3")
		text = regexp.MustCompile(`(orders|transactions|jobs)/`).ReplaceAllString(text, g.name+"/")
		must(t, os.WriteFile(filepath.Join(shell.Dir, name), []byte(strings.Replace(text, w.work, w.pause+w.work, 1)), 0o600))
	}
	return startBlock(t, shell, w.command), func(slow bool) {
		if file := filepath.Join(shell.Dir, "slow"); slow {
			must(t, os.WriteFile(file, nil, 0o600))
		} else {
			must(t, os.Remove(file))
		}
	}
}

func TestTheExampleWorkersOutlastAProxyKeepSlowWorkAndStopCleanly(t *testing.T) {
	manual.SkipIfShort(t, "waits for retries, session timeouts and leases")
	manual.SkipUnlessInstalled(t, "nginx", "curl", "jq", "python3", "node")
	t.Parallel()
	c := startGroupCluster(t, 1)
	c.topic(t, "totals", 1)
	c.topic(t, "alerts", 1)
	documented := func(heading string) map[string]string {
		text := manual.CodeBlocksUnder(t, "../../docs/guides/group-workers.md", heading, 1)[0]
		return map[string]string{"worker": text, "worker.mjs": text}
	}
	file := func(name string) map[string]string {
		text, err := os.ReadFile("../../examples/" + name)
		must(t, err)
		return map[string]string{"worker": string(text)}
	}
	flagger := map[string]string{
		"api.py": manual.CodeBlocksUnder(t, examplesPage, "A helper", 1)[0],
		"worker": manual.CodeBlocksUnder(t, examplesPage, "Flagging large transactions", 2)[1],
	}

	// The workers mostly wait, so all of them run at once, whatever the limit on parallel tests.
	var running sync.WaitGroup
	defer running.Wait()
	run := func(name string, test func(groupTopic, *testing.T)) {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(c.topic(t, name, 1), t) }) })
	}
	for name, w := range map[string]struct {
		group string
		exampleWorker
	}{
		"group-shell":  {"billing", exampleWorker{"sh worker", documented("Shell"), `printf '%s\n' "$1"`, pauseInShell}},
		"group-python": {"billing", exampleWorker{"python3 worker", documented("Python"), "print(json.dumps", pauseInPython}},
		"group-js":     {"billing", exampleWorker{"node worker.mjs", documented("JavaScript"), "console.log(JSON", pauseInJavaScript}},
		"pipeline":     {"totaller", exampleWorker{"python3 worker worker-1", file("pipeline.py"), "cents = sum", pauseInPython}},
		"flagger":      {"flagger", exampleWorker{"python3 worker worker-1 10", flagger, "partition = str", pauseInPython}},
	} {
		run(name, func(g groupTopic, t *testing.T) { checkGroupWorker(t, g, w.group, w.exampleWorker) })
	}
	for name, w := range map[string]exampleWorker{
		"queue-shell":  {"sh worker", file("worker.sh"), "printf 'sending", pauseInShell},
		"queue-python": {"python3 worker", file("worker.py"), `print("sending`, pauseInPython},
	} {
		run(name, func(g groupTopic, t *testing.T) { checkQueueWorker(t, g, w) })
	}
}

func checkGroupWorker(t *testing.T, g groupTopic, group string, w exampleWorker) {
	const record = `{"prices":[1]}`
	pollAs := func(member, wait string) openapi.PollReply {
		t.Helper()
		reply, err := g.api.Poll(g.ctx, g.name, group, openapi.PollRequest{Member: member, Wait: wait})
		must(t, err)
		return reply
	}
	expectMembership := func(when string, want bool) {
		t.Helper()
		described, err := g.api.Group(g.ctx, g.name, group)
		must(t, err)
		if slices.ContainsFunc(described.Members, func(m openapi.GroupMember) bool { return m.Member == "worker-1" }) != want {
			t.Errorf("%s, the members are %+v", when, described.Members)
		}
	}
	g.send(record)
	worker, setSlow := w.start(t, g)
	must(t, testbed.PollUntilOK(g.ctx, func() error {
		if !worker.Running() {
			t.Fatalf("the worker has exited:\n%s", worker.LogTail())
		}
		if described, err := g.api.Group(g.ctx, g.name, group); err != nil || !caughtUp(described) {
			return errors.Join(errors.New("the worker has not caught up"), err)
		}
		return nil
	}))

	setSlow(true)
	g.send(record)
	awaitOutput(g.ctx, t, worker, "working")
	g.expect(pollAs("rival", "4s"), 0, 0)
	must(t, worker.Signal(syscall.SIGTERM))
	_ = worker.Wait(g.ctx) // The exit status differs between the languages.
	expectMembership("after SIGTERM", false)
	g.expect(pollAs("rival", "0s"), 1, 2)
	must(t, g.api.LeaveGroup(g.ctx, g.name, group, "rival"))

	must(t, worker.Start())
	awaitOutput(g.ctx, t, worker, "(?s)working.*working")
	pollAs("worker-1", "0s")
	awaitOutput(g.ctx, t, worker, "member_replaced")
	if worker.Wait(g.ctx) == nil {
		t.Error("a worker that was replaced exits with 0")
	}
	expectMembership("after the replaced worker has exited", true)

	setSlow(false)
	must(t, worker.Start())
	g.awaitGroup(group, caughtUp)
	must(t, worker.Signal(os.Interrupt))
	_ = worker.Wait(g.ctx)
	expectMembership("after SIGINT", false)
}

func checkQueueWorker(t *testing.T, g groupTopic, w exampleWorker) {
	_, err := g.api.CreateQueue(g.ctx, g.name, "mail", openapi.QueueSettings{Lease: new("3s"), BackoffMin: new("0s")})
	must(t, err)
	g.send(`{"to":"ada"}`)
	worker, setSlow := w.start(t, g)
	setSlow(true)
	awaitOutput(g.ctx, t, worker, "working")
	if rival, err := g.api.Receive(g.ctx, g.name, "mail", openapi.ReceiveRequest{Wait: "4s"}); err != nil || len(rival.Records) > 0 {
		t.Errorf("during slow work, another worker got %+v and %v", rival.Records, err)
	}

	must(t, worker.Signal(syscall.SIGTERM))
	g.send(`{"to":"bob"}`)
	setSlow(false)
	must(t, worker.Wait(g.ctx))
	if q, err := g.api.Queue(g.ctx, g.name, "mail"); err != nil || *q.Done != 1 || *q.Leased != 0 {
		t.Errorf("after SIGTERM, got %+v and %v, want 1 done and none leased", q, err)
	}
}
