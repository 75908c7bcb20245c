package main_test

import (
	"path/filepath"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
)

// The sample is the data folder of a single broker, without etcd's files. The topic "orders" has the
// records 1, 2 and 3, and the queue "mail".
func TestTheSampleWithACopyOfTheMetadataIsRecovered(t *testing.T) {
	t.Parallel()
	o := opened{T: t, dir: filepath.Join(samplesDir, "v2", "metadata-copy"), data: t.TempDir()}
	o.unpack()
	ctx, shell := within(t, testTimeout), newShell(t, "DATA="+o.data)
	refusal, _ := shell.Run(ctx, `millrace serve --listen 127.0.0.1:0 --data "$DATA"`)
	wantText(t, refusal, recoveryCommand)

	runBlock(t, shell, manual.CodeBlocksUnder(t, recoveryPage, "Recovering", 2)[1])
	url := awaitOutput(ctx, t, background(t, "serve", "--listen", "127.0.0.1:0", "--data", o.data), `msg=serving url=(\S+)`)
	api := connect(t, url)
	if topic, err := api.Topic(ctx, "orders"); err != nil || topic.Partitions != 2 || topic.RetentionBytes != 1<<30 || len(readTopic(ctx, t, api, "orders")) != 3 {
		t.Errorf("got %+v, %v, want 2 partitions, a retention of 1 GiB and 3 records", topic, err)
	}
	wantText(t, runBlock(t, shell, "millrace queue describe orders mail --json", "MILLRACE_URL="+url), `"max_attempts":7`)
}
