//go:build unix

package main_test

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

var (
	exactlyOnceRecords = flag.Int("exactly-once-records", 8000, "how many records the tests of pipelines and of produce --source send")
	pipeWorkerBinary   = builtOnce("./testdata/pipeworker", "pipeworker")
)

const numberKeys = 101

// expectNumbers checks that a topic has each of the numbers below count once, and that those with
// the same key are in order. A number's key is its remainder by numberKeys.
func (g groupTopic) expectNumbers(count int, numberOf func(value string) string) {
	g.t.Helper()
	var seen [numberKeys]int
	total := 0
	for r, err := range g.api.Stream(g.ctx, g.name, nil, client.Query{}) {
		must(g.t, err)
		key, err := strconv.Atoi(*r.Key)
		must(g.t, err)
		if want := strconv.Itoa(key + seen[key]*numberKeys); numberOf(string(r.Value)) != want {
			g.t.Fatalf("%s has %s at %d:%d, want the number %s", g.name, r.Value, r.Partition, r.Offset, want)
		}
		seen[key]++
		total++
	}
	if total != count {
		g.t.Fatalf("%s has %d records, want %d", g.name, total, count)
	}
}

func (g groupTopic) startPipeWorker(to groupTopic, member string, flags ...string) *testbed.Process {
	args := append([]string{"-urls", strings.Join(g.URLs(), ","), "-from", g.name, "-to", to.name, "-member", member}, flags...)
	worker := testbed.NewProcess(filepath.Join(g.t.TempDir(), "log"), pipeWorkerBinary(g.t), args...)
	must(g.t, worker.Start())
	g.t.Cleanup(func() {
		if worker.Kill(); g.t.Failed() {
			g.t.Logf("worker %s of %s:\n%s", member, g.name, worker.LogTail())
		}
	})
	return worker
}

// The input is written by a batching producer, so that is tested through the brokers' deaths too.
func TestTwoStagesStoreEachRecordOnceThroughKillsAndAPause(t *testing.T) {
	manual.SkipIfShort(t, "kills brokers and waits for session timeouts")
	t.Parallel()
	c := startGroupCluster(t, 3)
	first, second, last := c.topic(t, "first", 6), c.topic(t, "second", 4), c.topic(t, "last", 5)
	killed := []*testbed.Process{
		first.startPipeWorker(second, "a"), second.startPipeWorker(last, "a"),
		first.startPipeWorker(second, "b"), second.startPipeWorker(last, "b"),
	}
	paused := first.startPipeWorker(second, "paused", "-pause-at", "10")
	first.awaitGroup("g", sharedBy(3))

	producer, sent := c.api.NewProducer(first.name, client.ProducerOptions{}), 0
	sendUpTo := func(count int) (last client.PendingRecord) {
		for ; sent < count; sent++ {
			var err error
			last, err = producer.Send(c.ctx, openapi.NewRecord{Key: new(strconv.Itoa(sent % numberKeys)), Value: []byte(strconv.Itoa(sent))})
			must(t, err)
		}
		return last
	}
	await := func(r client.PendingRecord) {
		_, err := r.Wait(c.ctx)
		must(t, err)
	}
	total := *exactlyOnceRecords
	rounds := max(4, total/50_000)
	for round := range rounds {
		await(sendUpTo(total * (2*round + 1) / (2 * rounds)))
		pending := sendUpTo(total * (round + 1) / rounds)
		for _, worker := range killed[round%2*2:][:2] {
			if !worker.Running() {
				t.Fatal("a worker has exited")
			}
			worker.Kill()
			must(t, worker.Start())
		}
		if broker := c.Broker(round/4%3 + 1); round%4 == 1 {
			broker.Kill()
			await(pending)
			must(t, broker.Start())
			must(t, c.AwaitInSync(c.ctx))
		}
		if round == rounds/2 {
			await(pending)
			first.awaitGroup("g", caughtUp) // so the others have done the paused worker's records
			must(t, paused.Signal(syscall.SIGCONT))
			awaitOutput(c.ctx, t, paused, "resumed")
		}
	}
	must(t, producer.Close(c.ctx))
	first.awaitGroup("g", caughtUp)
	must(t, paused.Stop(c.ctx))
	second.awaitGroup("g", caughtUp)
	for _, topic := range []groupTopic{first, second, last} {
		topic.expectNumbers(total, func(value string) string { return value })
	}
}

func (g groupTopic) recordCount() (count int) {
	partitions, _ := g.api.Partitions(g.ctx, g.name) // after a failure, the count is 0
	for _, p := range partitions {
		if p.EndOffset != nil {
			count += int(*p.EndOffset)
		}
	}
	return count
}

func TestProduceWithASourceIsKilledThreeTimesAndStoresTheFileOnce(t *testing.T) {
	t.Parallel()
	total := *exactlyOnceRecords
	topic := startGroupCluster(t, 1).topic(t, "imported", 4)
	e := example{topic.groupCluster, t, newShell(t, "MILLRACE_URL="+topic.Broker(1).URL)}
	var file strings.Builder
	for n := range total {
		fmt.Fprintf(&file, "{\"user\":%d,\"pad\":%q,\"n\":%d}\n", n%numberKeys, strings.Repeat("x", 80), n)
	}
	e.save("file.json", file.String())
	const command = "millrace produce imported file.json --key-field user --source file"

	for kill := 1; kill <= 3; kill++ {
		reached := make(chan struct{})
		run := startBlock(t, e.shell, fmt.Sprint(command, " --batch-records ", total/(10+kill)), e.viaProxy(func(reply *http.Response) error {
			if topic.recordCount() >= total*kill/4 {
				close(reached)
				<-reply.Request.Context().Done()
			}
			return nil
		}))
		select {
		case <-reached:
		case <-topic.ctx.Done():
			t.Fatalf("run %d got no further:\n%s", kill, run.LogTail())
		}
		run.Kill()
	}
	before := topic.recordCount()
	if got, want := runBlock(t, e.shell, command), fmt.Sprintf("%d records stored in imported, %d already stored\n", total-before, before); got != want || before == total {
		t.Errorf("got %q, want %q", got, want)
	}
	topic.expectNumbers(total, func(value string) string {
		return strings.TrimSuffix(value[strings.LastIndexByte(value, ':')+1:], "}")
	})
}

func TestThePipelineGuideRunsAsPasted(t *testing.T) {
	const guide = "../../docs/guides/pipelines.md"
	manual.SkipIfShort(t, "runs and restarts a Python program")
	manual.SkipUnlessInstalled(t, "python3")
	t.Parallel()
	c := startGroupCluster(t, 1)
	e := example{c, t, newShell(t, "MILLRACE_URL="+c.Broker(1).URL)}
	blocks := manual.CodeBlocksUnder(t, guide, "A pipeline in Python", 3)
	program, err := os.ReadFile("../../examples/pipeline.py")
	must(t, err)
	if "#!/usr/bin/env python3\n"+blocks[2] != string(program) {
		t.Error("the guide's program differs from examples/pipeline.py")
	}
	must(t, os.Mkdir(filepath.Join(e.shell.Dir, "examples"), 0o700))
	e.save("examples/pipeline.py", string(program))
	runBlock(t, e.shell, blocks[0])

	orders, want := "", `{"total":120}`+"\n"
	for n := range 1200 { // three polls' worth; the first order has no output
		orders += fmt.Sprintf(`{"user":"u7","prices":[%d]}`, n)
		if n > 0 {
			want += fmt.Sprintf(`{"total":%d}`+"\n", n)
		}
	}
	e.save("orders.json", orders)
	importFile := manual.CodeBlocksUnder(t, guide, "From a file", 1)[0]
	runBlock(t, e.shell, importFile+importFile)
	expect := func(want string) {
		t.Helper()
		groupTopic{c, "orders"}.awaitGroup("totaller", caughtUp)
		if got := runBlock(t, e.shell, "millrace consume totals"); got != want {
			t.Fatalf("got %d totals, want %d in order", strings.Count(got, "\n"), strings.Count(want, "\n"))
		}
	}
	worker := e.startWithFailures(blocks[1])
	expect(want)

	worker.Kill()
	runBlock(t, e.shell, manual.CodeBlocksUnder(t, guide, "Processing inputs again", 1)[0])
	must(t, worker.Start())
	expect(want + want)
}

// Another run stores its input after this one has read the marks, and before its first batch.
func TestProduceNoticesAnotherRunUnderItsSource(t *testing.T) {
	t.Parallel()
	c := startGroupCluster(t, 1)
	c.topic(t, "t", 1)
	e := example{c, t, newShell(t, "MILLRACE_URL="+c.Broker(1).URL)}
	e.save("ours.json", "1 2 3")
	for source, other := range map[string]struct{ input, want string }{
		"same":      {"1 2 3", "0 records stored in t, 3 already stored"},
		"different": {"1 68 3", "is not what source different has stored"},
		"longer":    {"7 7 7 7", "the input has 3 records, but source longer has got as far as record 4"},
		"shorter":   {"7 7", "another run is using source shorter"},
	} {
		runOther := sync.OnceValue(func() error {
			_, err := e.shell.Run(c.ctx, fmt.Sprintf("echo %s | millrace produce t --source %s", other.input, source))
			return err
		})
		output, err := e.shell.Run(c.ctx, "millrace produce t ours.json --source "+source+" 2>&1", e.viaProxy(func(reply *http.Response) error {
			if strings.HasSuffix(reply.Request.URL.Path, "/sources") {
				return runOther()
			}
			return nil
		}))
		if !strings.Contains(fmt.Sprint(output, err), other.want) || (err == nil) != (source == "same") {
			t.Errorf("%s: got %q and %v, want %q", source, output, err, other.want)
		}
	}
}
