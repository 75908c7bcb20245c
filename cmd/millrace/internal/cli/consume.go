package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

type consumeCmd struct {
	topicArg
	Partition *int                   `placeholder:"N" help:"Read this partition alone."`
	Offset    startOffsetFlag        `default:"earliest" help:"Where to begin: an offset, earliest, latest, or -N for the last N of each partition."`
	Since     absoluteOrRelativeTime `placeholder:"TIME" help:"Only records stamped at or after this: RFC 3339, epoch milliseconds, or a duration ago."`
	Until     absoluteOrRelativeTime `placeholder:"TIME" help:"Only records stamped before this."`
	Filter    *string                `placeholder:"CEL" help:"Only records of which this is true, such as 'value.amount > 100'. Not with --group."`
	Limit     positiveInt            `placeholder:"N" help:"Stop after this many records."`
	Follow    bool                   `short:"f" help:"Go on printing records as they arrive."`
	Raw       bool                   `help:"Print strings without quotes, and binary values byte for byte."`
	groupMemberFlags

	out     *bufio.Writer
	printed positiveInt
}

// Validate rejects invalid flags. The command-line parser, kong, calls it before Run.
func (c *consumeCmd) Validate() error {
	if c.Raw && c.JSON {
		return errRawAndJSON
	}
	if c.Filter != nil && *c.Filter == "" {
		return errors.New("the filter is empty")
	}
	return cmp.Or(c.topicArg.Validate(), c.checkGroupFlags())
}

func (c *consumeCmd) Run(ctx context.Context) error {
	if err := c.requirePartitionForOffset(ctx); err != nil {
		return err
	}
	c.out = bufio.NewWriterSize(os.Stdout, 64<<10)
	read := c.printExistingRecords
	if c.Group != nil {
		read = c.consumeAsMember
	} else if c.Follow {
		read = c.followRecords
	}
	q := client.Query{Start: c.Offset.Start, Since: time.Time(c.Since), Until: time.Time(c.Until)}
	if c.Filter != nil {
		q.Filter = *c.Filter
	}
	err := read(ctx, q)
	if flushErr := c.out.Flush(); err == nil {
		return flushErr
	}
	return printFilterErrorContext(err)
}

// printFilterErrorContext prints all but the last line of an invalid filter's message, and returns
// the last line as the error. Printed as one message, the line breaks would be escaped, and
// the "^" would not line up with the expression above it. Other errors are returned unchanged.
func printFilterErrorContext(err error) error {
	brokerErr, ok := errors.AsType[*client.Error](err)
	if !ok || brokerErr.Code != apierr.InvalidFilter {
		return err
	}
	lines := strings.Split(brokerErr.Message, "\n")
	for _, line := range lines[:len(lines)-1] {
		printToStderr("%s", line)
	}
	return errors.New(lines[len(lines)-1])
}

// requirePartitionForOffset handles a numeric --offset without --partition. It selects partition 0
// if that is the topic's only partition, and otherwise returns an error.
func (c *consumeCmd) requirePartitionForOffset(ctx context.Context) error {
	if !c.Offset.absolute || c.Partition != nil {
		return nil
	}
	topic, err := c.client.Topic(ctx, c.Topic)
	if err != nil {
		return err
	}
	if topic.Partitions > 1 {
		return fmt.Errorf("topic %q has %d partitions, each with its own offsets; add --partition", c.Topic, topic.Partitions)
	}
	c.Partition = new(0)
	return nil
}

func (c *consumeCmd) printExistingRecords(ctx context.Context, q client.Query) error {
	for record, err := range c.client.Stream(ctx, c.Topic, c.Partition, q) {
		if err != nil {
			return err
		}
		if done, err := c.printRecord(record); done || err != nil {
			return err
		}
		if c.Filter != nil && stdoutIsTerminal { // show this match now, because the next one may take a long time
			if err := c.out.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *consumeCmd) followRecords(ctx context.Context, q client.Query) error {
	for page, err := range c.client.Follow(ctx, c.Topic, c.Partition, q) {
		if errors.Is(ctx.Err(), context.Canceled) {
			break // a signal is the ordinary way to stop following
		}
		if err != nil {
			return err
		}
		if err := warnOfSkipsAndCheckErrors(page); err != nil {
			return err
		}
		for _, record := range page.Records {
			if done, err := c.printRecord(record); done || err != nil {
				return err
			}
		}
		if err := c.out.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// warnOfSkipsAndCheckErrors prints a warning for records that retention removed, and tombstones that
// compaction removed, before they were read. It returns an error if a partition failed for a reason
// that a retry cannot fix.
func warnOfSkipsAndCheckErrors(page openapi.TopicRecords) error {
	for _, skipped := range page.Skipped {
		printToStderr("warning: retention removed offsets %d to %d of partition %d before they were read", skipped.From, skipped.To-1, skipped.Partition)
	}
	for _, partition := range page.MissedDeletes {
		printToStderr("warning: compaction removed tombstones of partition %d before they were read, so keys printed earlier may have been deleted", partition)
	}
	for _, partitionErr := range page.Errors {
		if !partitionErr.Code.Retryable() {
			return fmt.Errorf("partition %d: %s", partitionErr.Partition, partitionErr.Message)
		}
	}
	return nil
}

// printRecord writes one record, and reports whether it was the last one wanted.
func (c *consumeCmd) printRecord(record openapi.Record) (limitReached bool, err error) {
	err = recordPrinter{out: c.out, whole: c.JSON, raw: c.Raw}.print(client.KeyRecord{Record: record})
	c.printed++
	return c.printed == c.Limit, err
}
