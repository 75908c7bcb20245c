package main_test

import (
	"regexp"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
)

func TestTheTableGuideRunsAsPasted(t *testing.T) {
	manual.SkipUnlessInstalled(t, "curl", "jq")
	t.Parallel()
	url := startBrokers(t, 1).Broker(1).URL
	shell := manual.CurlShell(t, url)
	for _, section := range []struct {
		heading string
		// outputs has a pattern for the output of each block, or "" for a block that holds no commands.
		outputs []string
	}{
		{"A first table", []string{`"offset":1,"timestamp":\d+,"key":"u7","value":\{"plan":"pro"\}\}\n$`, "", `"count":3`}},
		{"Writing on a condition", []string{`^(\{"partition":\d,"offset":\d\}\n){2}$`}},
		{"Waiting for a change", []string{`"key":"u7","value":\{"plan":"team"\}`}},
		{"Reading the whole table", []string{`^\{("u7":\{"plan":"team"\},?|"visits":1,?){2}\}\n$`}},
		{"Copying a table", []string{`"count":9`}},
		{"Erasing data", []string{`"compact_within":"1h"`}},
		{"Compression", []string{`"compression":"zstd"`}},
	} {
		for i, block := range manual.CodeBlocksUnder(t, "../../docs/guides/tables.md", section.heading, len(section.outputs)) {
			if want := section.outputs[i]; want == "" {
				continue
			} else if output := runBlock(t, shell, block); !regexp.MustCompile(want).MatchString(output) {
				t.Fatalf("%s\ngives\n%s\nwant %s", block, output, want)
			}
		}
	}
	if record, err := connect(t, url).GetKey(t.Context(), "users-2", "visits"); err != nil || string(record.Value) != "1" {
		t.Errorf("the copy has %+v, with the error %v", record, err)
	}
}
