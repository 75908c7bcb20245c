package main_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

func TestABodyThatCannotBeSplitIsRefusedUnderSkipAndByProduce(t *testing.T) {
	broker := startBrokers(t, 1).Broker(1)
	ctx, api := within(t, testTimeout), connect(t, broker.URL)
	_, err := api.CreateTopic(ctx, "logs", openapi.TopicSettings{})
	must(t, err)
	for body, want := range map[string]string{
		`[{"v":1},{"v":nan},{"v":3}]`:                 "byte 16",
		"[{\"tags\": [\n  \"a\",\n  \"b\"\n]}, oops]": "line 4",
		"name=Ada&city=London":                        "looks like a form",
	} {
		reply, err := api.ProduceValues(ctx, "logs", []byte(body), client.ValuesOptions{SkipInvalid: true})
		if !apierr.Is(err, apierr.InvalidRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %d stored and error %v, want a refusal with %q", body, reply.Count, err, want)
		}
		produce := exec.CommandContext(ctx, millraceBinary(t), "produce", "logs", "--url", broker.URL)
		produce.Stdin = strings.NewReader(body)
		if output, err := produce.CombinedOutput(); err == nil || !strings.Contains(string(output), "(0 records stored)") {
			t.Errorf("produce of %q: %v: %s", body, err, output)
		}
	}
	for _, record := range readTopic(ctx, t, api, "logs") {
		t.Errorf("%s was stored", record.Value)
	}
}
