package main_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

// Neither shipper has a Debian package, so this test sends their requests itself. Both repeat a
// request that gets no reply, a 429 or a 5xx, and drop the batch after any other error.
func TestTheShipperSettingsLoseNothingInARestart(t *testing.T) {
	e := newExample(t)
	configs := manual.CodeBlocksUnder(t, examplesPage, "With a log shipper", 2)
	vector, fluentBit := configs[0], configs[1]
	for config, settings := range map[string][]string{
		vector:    {`acknowledgements.enabled = true`, `framing.method = "newline_delimited"`, `\[sources.access_log\]`},
		fluentBit: {`Retry_Limit +no_limits`, `storage.type +filesystem`, `storage.path +/`, `Format +json_lines`},
	} {
		for _, setting := range settings {
			if !regexp.MustCompile(`(?m)^ *` + setting).MatchString(config) {
				t.Errorf("%s is missing from:\n%s", setting, config)
			}
		}
	}

	broker := e.Broker(1)
	ship := func(config, line string) {
		t.Helper()
		path := regexp.MustCompile(`/v1/topics/[^"\s]+`).FindString(config)
		must(t, testbed.PollUntilOK(e.ctx, func() error {
			resp, err := http.Post(broker.URL+path, "application/x-ndjson", strings.NewReader(line+"\n"))
			if err != nil {
				return err
			}
			must(t, resp.Body.Close())
			if resp.StatusCode >= http.StatusInternalServerError || resp.StatusCode == http.StatusTooManyRequests {
				return fmt.Errorf("%s answers %s", path, resp.Status)
			} else if resp.StatusCode != http.StatusOK {
				t.Fatalf("%s answers %s, so the shipper drops its batch", path, resp.Status)
			}
			return nil
		}))
	}
	var want []string
	for round := range 2 {
		if round > 0 {
			broker.Kill()
			must(t, broker.Start())
		}
		want = append(want,
			fmt.Sprintf(`{"file":"/var/log/nginx/access.log","host":"web1","message":"line %d","timestamp":"2026-12-25T10:00:00.123456789Z"}`, round),
			fmt.Sprintf(`{"date":1798192800.123456,"log":"line %d"}`, round))
		ship(vector, want[2*round])
		ship(fluentBit, want[2*round+1])
	}
	if got := runBlock(t, e.shell, "millrace consume access-raw --filter 'key == \"web1\"'"); got != strings.Join(want, "\n")+"\n" {
		t.Errorf("the topic holds:\n%s", got)
	}
}
