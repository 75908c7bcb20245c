package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/millrace-mq/millrace/openapi"
)

type topicCmd struct {
	Create   topicCreateCmd   `cmd:"" help:"Create a topic."`
	List     topicListCmd     `cmd:"" help:"List the topics."`
	Describe topicDescribeCmd `cmd:"" help:"Show a topic's settings and partitions."`
	Alter    topicAlterCmd    `cmd:"" help:"Change a topic's settings."`
	Compact  topicCompactCmd  `cmd:"" help:"Compact and compress a topic now."`
	Delete   topicDeleteCmd   `cmd:"" help:"Delete a topic and its records."`

	Sources      topicSourcesCmd      `cmd:"" help:"List the highest sequence that each partition has stored for each source."`
	ForgetSource topicForgetSourceCmd `cmd:"" help:"Forget a source, so that its records are stored again whatever their sequence."`
}

// topicArg holds the topic name and the connection flags of the commands that act
// on a single topic.
type topicArg struct {
	Topic string `arg:"" help:"Name of the topic."`
	clientFlags
}

// Validate rejects invalid arguments. The command-line parser, kong, calls it before Run.
func (a *topicArg) Validate() error {
	if a.Topic == "" {
		return errors.New("the topic's name is missing")
	}
	return nil
}

// topicFlags are the flags for a topic's settings. A nil field is not sent. The
// broker validates the values and supplies the defaults.
type topicFlags struct {
	Partitions     *int      `placeholder:"N" help:"Number of partitions. Raising it sends keys to other partitions, so first stop cleanly any senders that use a source."`
	Replicas       *int      `placeholder:"N" help:"Copies kept of each partition."`
	MinInSync      *int      `placeholder:"N" help:"Fewest copies behind an acknowledgement."`
	Retention      *string   `placeholder:"DURATION" help:"How long records are kept, such as 12h or 7d, or forever."`
	RetentionBytes *byteSize `placeholder:"SIZE" help:"Bytes kept in each partition; 0 is no limit."`
	SegmentBytes   *byteSize `placeholder:"SIZE" help:"Size at which a partition starts a new file."`
	MaxRecordBytes *byteSize `placeholder:"SIZE" help:"Largest record."`

	Require           *string `placeholder:"EXPR" help:"CEL expression that every new record must satisfy, such as 'has(value.id)'; '' removes the check."`
	IdempotencyWindow *string `placeholder:"DURATION" help:"How long an Idempotency-Key is remembered; at most 168h."`

	CompactWithin      *string `placeholder:"DURATION" help:"For a compacted topic: how soon a replaced or deleted value should be gone from the files."`
	TombstoneRetention *string `placeholder:"DURATION" help:"For a compacted topic: how long a deletion stays readable after it was compacted."`
	Compression        *string `placeholder:"CODEC" help:"How closed segments are compressed: none or zstd."`
}

func (f topicFlags) settings() openapi.TopicSettings {
	s := openapi.TopicSettings{
		Partitions:     f.Partitions,
		Replicas:       f.Replicas,
		MinInSync:      f.MinInSync,
		Retention:      f.Retention,
		RetentionBytes: (*int64)(f.RetentionBytes),
		SegmentBytes:   (*int64)(f.SegmentBytes),

		Require:           f.Require,
		IdempotencyWindow: f.IdempotencyWindow,

		CompactWithin:      f.CompactWithin,
		TombstoneRetention: f.TombstoneRetention,
		Compression:        f.Compression,
	}
	if f.MaxRecordBytes != nil {
		s.MaxRecordBytes = new(int(*f.MaxRecordBytes))
	}
	return s
}

// addTopics adds a heading, and a row for each topic.
func (t *table) addTopics(topics ...openapi.Topic) {
	t.addRow("TOPIC", "PARTITIONS", "REPLICAS", "MIN IN SYNC", "RETENTION", "RETENTION BYTES", "SEGMENT", "MAX RECORD", "IDEMPOTENCY WINDOW")
	for _, topic := range topics {
		retained := "no limit"
		if topic.RetentionBytes > 0 {
			retained = bytesCell(topic.RetentionBytes)
		}
		retention := topic.Retention
		if topic.Compact {
			retention += ", compacted"
		}
		t.addRow(topic.Name, topic.Partitions, topic.Replicas, topic.MinInSync, retention,
			retained, bytesCell(topic.SegmentBytes), bytesCell(topic.MaxRecordBytes), cmp.Or(topic.IdempotencyWindow, "-"))
	}
}

// addTopic adds one topic's settings, including those that a list has no room for.
func (t *table) addTopic(topic openapi.Topic) {
	t.addTopics(topic)
	t.addCompaction(topic)
	if topic.Require != "" {
		t.addRow()
		t.addRow("REQUIRE", topic.Require)
	}
}

type topicCreateCmd struct {
	Compact bool `help:"Keep only the latest record of each key. Neither this nor the number of partitions can be changed later."`
	topicFlags
	topicArg
}

func (c *topicCreateCmd) Run(ctx context.Context) error {
	settings := c.settings()
	if c.Compact { // A broker of an earlier release refuses the field, even if it is false.
		settings.Compact = &c.Compact
	}
	topic, err := c.client.CreateTopic(ctx, c.Topic, settings)
	if err != nil {
		return err
	}
	return c.printJSONOrTable(topic, func(t *table) { t.addTopic(topic) })
}

type topicListCmd struct{ clientFlags }

func (c *topicListCmd) Run(ctx context.Context) error {
	topics, err := c.client.Topics(ctx)
	if err != nil {
		return err
	}
	return c.printJSONOrTable(openapi.TopicList{Topics: topics}, func(t *table) { t.addTopics(topics...) })
}

type topicDescribeCmd struct{ topicArg }

func (c *topicDescribeCmd) Run(ctx context.Context) error {
	topic, err := c.client.Topic(ctx, c.Topic)
	if err != nil {
		return err
	}
	partitions, err := c.client.Partitions(ctx, c.Topic)
	if err != nil {
		return err
	}
	return c.printJSONOrTable(map[string]any{"topic": topic, "partitions": partitions}, func(t *table) {
		t.addTopic(topic)
		t.addRow()
		t.addPartitions(topic, partitions)
	})
}

// addPartitions adds a heading, and a row for each partition. Only a topic that is compacted or
// compressed gets the columns about that.
func (t *table) addPartitions(topic openapi.Topic, partitions []openapi.Partition) {
	heading := []any{"PARTITION", "LEADER", "EPOCH", "REPLICAS", "IN SYNC", "START", "END", "SIZE", "GENERATION", "SAVED", "COMPACTED TO"}
	columns := len(heading)
	if !topic.Compact {
		if columns--; topic.Compression != openapi.CompressionZstd {
			columns--
		}
	}
	t.addRow(heading[:columns]...)
	for _, p := range partitions {
		size, saved := "-", "-"
		if p.SizeBytes != nil {
			size, saved = bytesCell(*p.SizeBytes), bytesCell(p.SavedBytes)
		}
		row := []any{
			p.Partition, orDash(p.Leader), p.LeaderEpoch, brokerIDsCell(p.Replicas), brokerIDsCell(p.ISR),
			orDash(p.StartOffset), orDash(p.EndOffset), size, p.Generation, saved, orDash(p.CompactedOffset),
		}
		t.addRow(row[:columns]...)
	}
}

type topicAlterCmd struct {
	topicFlags
	NoWait bool `help:"Return before a change of --replicas has been carried out."`
	topicArg
}

func (c *topicAlterCmd) Run(ctx context.Context) error {
	if c.topicFlags == (topicFlags{}) {
		return errors.New("name a setting to change, such as --retention 24h")
	}
	before, err := c.client.Topic(ctx, c.Topic)
	if err != nil {
		return err
	}
	topic, err := c.client.AlterTopic(ctx, c.Topic, c.settings())
	if err != nil {
		return err
	}
	if topic.Partitions > before.Partitions {
		c.warnOfMorePartitions(ctx)
	}
	if err := c.printJSONOrTable(topic, func(t *table) { t.addTopic(topic) }); err != nil || c.Replicas == nil || c.NoWait {
		return err
	}
	if err := c.awaitMoves(ctx, func(m openapi.Move) bool { return m.Topic == c.Topic }); err != nil {
		return err
	}
	if topic, err = c.client.Topic(ctx, c.Topic); err == nil && topic.Replicas != *c.Replicas {
		return fmt.Errorf("the moves were cancelled or overtaken; replicas is now %d", topic.Replicas)
	}
	return err
}

type topicDeleteCmd struct{ topicArg }

func (c *topicDeleteCmd) Run(ctx context.Context) error {
	if err := c.client.DeleteTopic(ctx, c.Topic); err != nil {
		return err
	}
	return c.printJSONOrTable(map[string]string{"deleted": c.Topic}, func(t *table) { t.addRow("deleted topic " + c.Topic) })
}
