package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-mq/millrace/cmd/millrace/internal/feed"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
)

type produceCmd struct {
	topicArg
	Files []string `arg:"" optional:"" name:"file" help:"Files to send, in order, which may be compressed with gzip or zstd. Default, and -: standard input."`

	Format         feed.Format      `default:"json" enum:"json,lines,binary,records" help:"json: a record for each JSON value; lines: for each line; binary: for each file; records: whole records, as consume --json prints them."`
	Encoding       charsetFlag      `placeholder:"CHARSET" help:"Encoding of text that has no byte order mark, such as utf-16le or iso-8859-1. Default: utf-8."`
	Repartition    bool             `help:"With --format records: let each record's key pick its partition, in place of the one that it names."`
	NoSplit        bool             `help:"Keep an input that is a single JSON array as one record."`
	Key            *string          `placeholder:"KEY" help:"Key of every record."`
	KeyField       string           `placeholder:"PATH" help:"Field of each value that is its key, such as user.id."`
	TimestampField string           `placeholder:"PATH" help:"Field of each value that is its timestamp."`
	Partition      *int             `placeholder:"N" help:"Partition of every record."`
	Delay          positiveDuration `placeholder:"DURATION" help:"Queues hold each record for this long after it is stored."`
	DeliverAt      absoluteTime     `placeholder:"TIME" help:"Queues hold each record until this time: RFC 3339 or epoch milliseconds."`

	Source     *string `placeholder:"NAME" help:"Number the records under this name, so that running the command again stores only the rest. Each input needs its own name."`
	WholeLines bool    `help:"Leave out a last line that has no line break, for a file that is still being written."`

	BatchBytes    positiveByteSize `default:"1MiB" help:"Size at which a batch is sent."`
	BatchRecords  positiveInt      `default:"10000" help:"Most records in a batch."`
	MaxValueBytes positiveByteSize `default:"16MiB" help:"Longest value that is read into memory."`
}

// Validate rejects invalid flags. The command-line parser, kong, calls it before Run.
func (c *produceCmd) Validate() error {
	fields := c.KeyField != "" || c.TimestampField != ""
	switch {
	case c.Key != nil && c.KeyField != "":
		return errors.New("give --key or --key-field, not both")
	case c.Delay != 0 && !time.Time(c.DeliverAt).IsZero():
		return errors.New("give --delay or --deliver-at, not both")
	case c.Format == feed.Records && (c.Key != nil || fields):
		return errors.New("--format records takes keys and timestamps from the records")
	case c.Format != feed.JSON && fields:
		return errors.New("--key-field and --timestamp-field need --format json")
	case c.Repartition && c.Format != feed.Records:
		return errors.New("--repartition needs --format records")
	case c.Repartition && c.Partition != nil:
		return errors.New("give --partition or --repartition, not both")
	case c.Encoding.charset != nil && c.Format == feed.Binary:
		return errors.New("--format binary keeps the bytes as they are, so it cannot have --encoding")
	case c.Source != nil && *c.Source == "":
		return errors.New("--source needs a name")
	case c.WholeLines && c.Format == feed.Binary:
		return errors.New("--format binary has no lines, so it cannot have --whole-lines")
	}
	return c.topicArg.Validate()
}

func (c *produceCmd) Run(ctx context.Context) error {
	if len(c.Files) == 0 {
		c.Files = []string{feed.StdinPath}
	}
	progress, err := newFileProgressBar(c.Files)
	if err != nil {
		return err
	}
	options := feed.Options{
		Topic:       c.Topic,
		Format:      c.Format,
		Charset:     c.Encoding.charset,
		Repartition: c.Repartition,
		Warn:        progress.warn,
		Split:       !c.NoSplit,
		WholeLines:  c.WholeLines,
		Values: client.ValuesOptions{
			ProduceOptions: client.ProduceOptions{Partition: c.Partition, Delay: time.Duration(c.Delay), DeliverAt: time.Time(c.DeliverAt)},
			Key:            c.Key,
			KeyField:       c.KeyField,
			TimestampField: c.TimestampField,
		},
		BatchBytes:    int(c.BatchBytes),
		BatchRecords:  int(c.BatchRecords),
		MaxValueBytes: int(c.MaxValueBytes),
	}
	if c.Source != nil {
		options.Source = *c.Source
	}
	counts, err := feed.SendFiles(ctx, c.client, options, c.Files, progress)
	progress.erase()
	if c.Format == feed.Records && c.Partition == nil && apierr.Is(err, apierr.PartitionNotFound) {
		return fmt.Errorf("%w; give --repartition to let the keys pick the partitions", err)
	}
	if err != nil {
		return err
	}
	return c.printJSONOrTable(counts, func(t *table) {
		line := fmt.Sprintf("%s stored in %s", feed.FormatRecordCount(counts.Stored), c.Topic)
		if c.Source != nil {
			line += fmt.Sprintf(", %d already stored", counts.AlreadyStored)
		}
		t.addRow(line)
	})
}
