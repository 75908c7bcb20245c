package main_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// The test writes lines to the open standard input of "produce". Each line must be
// printed by "consume --follow" before the next line is written.
func TestAPipeIsFollowedThroughRestartsWithoutLossOrRepeats(t *testing.T) {
	manual.SkipIfShort(t, "restarts a broker twice")
	broker := startBrokers(t, 1).Broker(1)
	ctx := within(t, testTimeout)
	api := connect(t, broker.URL)
	_, err := api.CreateTopic(ctx, "pipe", openapi.TopicSettings{Partitions: new(2)})
	must(t, err)
	_, err = api.ProduceValues(ctx, "pipe", []byte("0"), client.ValuesOptions{ProduceOptions: client.ProduceOptions{Partition: new(1)}})
	must(t, err)

	produce := exec.CommandContext(ctx, millraceBinary(t), "produce", "pipe", "--partition", "1", "--url", broker.URL)
	var result strings.Builder
	produce.Stdout, produce.Stderr = &result, &result
	pipe, err := produce.StdinPipe()
	must(t, err)
	must(t, produce.Start())
	whole := background(t, "consume", "pipe", "--follow", "--url", broker.URL)
	one := background(t, "consume", "pipe", "--follow", "--partition", "1", "--limit", "4", "--url", broker.URL)

	want := "0\n"
	for i, interrupt := range []func(){func() {}, broker.Kill, func() { must(t, broker.Stop(ctx)) }} {
		interrupt()
		_, err := fmt.Fprintln(pipe, i+1)
		must(t, err)
		if !broker.Running() {
			must(t, broker.Start())
		}
		want += fmt.Sprintln(i + 1)
		awaitOutput(ctx, t, whole, "^"+want+"$")
		awaitOutput(ctx, t, one, "^"+want+"$")
	}

	must(t, pipe.Close())
	if err := produce.Wait(); err != nil || result.String() != "3 records stored in pipe\n" {
		t.Errorf("produce: %v: %s", err, &result)
	}
	must(t, one.Wait(ctx))
	must(t, whole.Signal(os.Interrupt))
	must(t, whole.Wait(ctx))
}
