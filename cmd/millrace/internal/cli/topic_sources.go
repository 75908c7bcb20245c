package cli

import (
	"context"
	"errors"
	"time"

	"github.com/millrace-mq/millrace/openapi"
)

type topicSourcesCmd struct{ topicArg }

func (c *topicSourcesCmd) Run(ctx context.Context) error {
	sources, err := c.client.Sources(ctx, c.Topic)
	if err != nil {
		return err
	}
	return c.printJSONOrTable(openapi.SourceList{Sources: sources}, func(t *table) {
		t.addRow("SOURCE", "PARTITION", "SEQUENCE", "UPDATED")
		for _, s := range sources {
			t.addRow(s.Source, s.Partition, s.Sequence, time.UnixMilli(s.Updated).Format(time.RFC3339))
		}
	})
}

type topicForgetSourceCmd struct {
	topicArg
	Source string `arg:"" help:"Name of the source."`
}

func (c *topicForgetSourceCmd) Run(ctx context.Context) error {
	if c.Source == "" {
		return errors.New("the source's name is missing")
	}
	if err := c.client.ForgetSource(ctx, c.Topic, c.Source); err != nil {
		return err
	}
	return c.printJSONOrTable(map[string]string{"forgotten": c.Source}, func(t *table) { t.addRow("forgot source " + c.Source) })
}

// warnOfMorePartitions tells the user what raising the topic's number of partitions does to keys, and
// to sources if the topic has any. It leaves the sources out if the broker cannot list them.
func (c *topicAlterCmd) warnOfMorePartitions(ctx context.Context) {
	printToStderr("warning: keys now go to other partitions, so a key's new records may be read before its old ones")
	if page, err := c.client.SourcesPage(ctx, c.Topic, "", 1); err == nil && len(page.Sources) > 0 {
		printToStderr("warning: the topic has sources, such as %s, and a record that is sent again to another partition can be stored twice or dropped; "+
			"check the output of any sender that was not stopped cleanly first", page.Sources[0].Source)
	}
}
