package main_test

import (
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
)

func TestGettingStartedPrintsWhatThePageShows(t *testing.T) {
	manual.SkipUnlessInstalled(t, "curl", "jq")
	t.Parallel()
	shell := manual.CurlShell(t, startBrokers(t, 1).Broker(1).URL)
	for _, heading := range []string{"Write to a log", "Read the log", "Take a job from a queue", "Acknowledge the job"} {
		blocks := manual.CodeBlocksUnder(t, "../../docs/getting-started.md", heading, 2)
		if output := runBlock(t, shell, blocks[0]); !strings.HasSuffix(output, blocks[1]) {
			t.Fatalf("%s\ngives\n%s\nwant it to end with\n%s", blocks[0], output, blocks[1])
		}
	}
}

func TestTheGroupAndFilterGuidesRunAsPasted(t *testing.T) {
	const groups = "../../docs/guides/groups.md"
	manual.SkipUnlessInstalled(t, "curl", "jq")
	t.Parallel()
	url := startBrokers(t, 1).Broker(1).URL
	shell := manual.CurlShell(t, url)
	shell.Env = append(shell.Env, newShell(t, "MILLRACE_URL="+url).Env...)
	first := manual.CodeBlocksUnder(t, groups, "A first member", 2)
	// The guide's tokens are placeholders, so a real one takes their place.
	withAck := strings.NewReplacer("ATk3…", `'"$(jq -r .ack reply.json)"'`).Replace
	filters := strings.Replace(manual.CodeBlocksUnder(t, "../../docs/guides/filters.md", "Filters", 1)[0], " --follow", "", 1)
	const large = `{"amount":20000,"user":{"country":"NZ"}}`
	for _, step := range [][2]string{
		{first[0], `"key":"u7","value":{"amount":120}`},
		{withAck(manual.CodeBlocksUnder(t, groups, "Slow work", 1)[0]), ""},
		{first[1], `"records":[]`},
		{manual.CodeBlocksUnder(t, groups, "Is a group keeping up?", 1)[0], "worker-1"},
		{manual.CodeBlocksUnder(t, groups, "Adding members", 1)[0], ""},
		{manual.CodeBlocksUnder(t, groups, "Reading records again", 1)[0], `"replayed":1`},
		{"curl localhost:8470/v1/topics/orders/values -d '" + large + "'", `"count":1`},
		{filters, `"value":` + large + "}\n" + large + "\n"},
	} {
		if output := runBlock(t, shell, step[0]); !strings.Contains(output, step[1]) {
			t.Fatalf("%s\ngives\n%s\nwant %s", step[0], output, step[1])
		}
	}
}
