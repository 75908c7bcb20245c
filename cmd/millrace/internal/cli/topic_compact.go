package cli

import (
	"context"
	"time"

	"github.com/millrace-mq/millrace/openapi"
)

const compactionPollInterval = 100 * time.Millisecond

type topicCompactCmd struct {
	NoWait bool `help:"Return before the topic has been compacted."`
	topicArg
}

func (c *topicCompactCmd) Run(ctx context.Context) error {
	topic, err := c.client.Topic(ctx, c.Topic)
	if err != nil {
		return err
	}
	state := "started"
	if c.NoWait || !topic.Compact { // Only compaction reports how far it is.
		err = c.client.CompactTopic(ctx, c.Topic)
	} else {
		state, err = "finished", c.compactAndWait(ctx)
	}
	if err != nil {
		return err
	}
	return c.printJSONOrTable(map[string]string{state: c.Topic}, func(t *table) { t.addRow(state + " compacting topic " + c.Topic) })
}

// compactAndWait returns once each partition's leader has compacted the records that it had at first.
func (c *topicCompactCmd) compactAndWait(ctx context.Context) error {
	// asked holds each partition as it was when compaction was last asked for.
	asked := map[int]openapi.Partition{}
	for {
		partitions, err := c.client.Partitions(ctx, c.Topic)
		if err != nil {
			return err
		}
		mustAsk, done := false, true
		for _, p := range partitions {
			before, known := asked[p.Partition]
			if p.EndOffset == nil || !known || p.LeaderEpoch != before.LeaderEpoch { // A new leader may have missed the request.
				mustAsk, done = true, false
				if p.EndOffset != nil {
					asked[p.Partition] = p
				}
			} else if p.CompactedOffset == nil || *p.CompactedOffset < *before.EndOffset {
				done = false
			}
		}
		if done {
			return nil
		}
		if mustAsk {
			if err := c.client.CompactTopic(ctx, c.Topic); err != nil {
				return err
			}
		}
		select {
		case <-time.After(compactionPollInterval):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// addCompaction adds the settings for compaction and compression, if the topic uses either.
func (t *table) addCompaction(topic openapi.Topic) {
	switch {
	case topic.Compact:
		t.addRow()
		t.addRow("COMPACT WITHIN", "TOMBSTONE RETENTION", "COMPRESSION")
		t.addRow(topic.CompactWithin, topic.TombstoneRetention, topic.Compression)
	case topic.Compression == openapi.CompressionZstd:
		t.addRow()
		t.addRow("COMPRESSION", topic.Compression)
	}
}
