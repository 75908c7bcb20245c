package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/millrace-mq/millrace/cmd/millrace/internal/feed"
	"github.com/millrace-mq/millrace/openapi/client"
)

const stdinPath = "-"

type produceCmd struct {
	topicArg
	Files []string `arg:"" optional:"" name:"file" help:"Files to send, in order. Default, and -: standard input."`

	Format         feed.Format      `default:"json" enum:"json,lines,binary,records" help:"json: a record for each JSON value; lines: for each line; binary: for each file; records: whole records, as consume --json prints them."`
	NoSplit        bool             `help:"Keep an input that is a single JSON array as one record."`
	Key            *string          `placeholder:"KEY" help:"Key of every record."`
	KeyField       string           `placeholder:"PATH" help:"Field of each value that is its key, such as user.id."`
	TimestampField string           `placeholder:"PATH" help:"Field of each value that is its timestamp."`
	Partition      *int             `placeholder:"N" help:"Partition of every record."`
	Delay          positiveDuration `placeholder:"DURATION" help:"Queues hold each record for this long after it is stored."`
	DeliverAt      absoluteTime     `placeholder:"TIME" help:"Queues hold each record until this time: RFC 3339 or epoch milliseconds."`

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
	}
	return c.topicArg.Validate()
}

func (c *produceCmd) Run(ctx context.Context) error {
	if len(c.Files) == 0 {
		c.Files = []string{stdinPath}
	}
	progress, err := newFileProgressBar(c.Files)
	if err != nil {
		return err
	}
	records := feed.New(c.client, feed.Options{
		Topic:  c.Topic,
		Format: c.Format,
		Split:  !c.NoSplit,
		Values: client.ValuesOptions{
			ProduceOptions: client.ProduceOptions{Partition: c.Partition, Delay: time.Duration(c.Delay), DeliverAt: time.Time(c.DeliverAt)},
			Key:            c.Key,
			KeyField:       c.KeyField,
			TimestampField: c.TimestampField,
		},
		BatchBytes:    int(c.BatchBytes),
		BatchRecords:  int(c.BatchRecords),
		MaxValueBytes: int(c.MaxValueBytes),
	})
	for _, path := range c.Files {
		if err = sendFile(ctx, records, path, progress); err != nil {
			break
		}
	}
	progress.erase()
	if err != nil {
		return err
	}
	return c.printJSONOrTable(map[string]int{"count": records.StoredRecords()}, func(t *table) {
		t.addRow(fmt.Sprintf("%s stored in %s", feed.FormatRecordCount(records.StoredRecords()), c.Topic))
	})
}

func sendFile(ctx context.Context, records *feed.Feed, path string, progress io.Writer) (err error) {
	file, name := os.Stdin, "standard input"
	if path != stdinPath {
		if file, err = os.Open(path); err != nil {
			return fmt.Errorf("%w (%s stored)", err, feed.FormatRecordCount(records.StoredRecords()))
		}
		defer file.Close() //nolint:errcheck // a failed close cannot lose data that was only read
		name = path
	}
	info, err := file.Stat()
	mayBlock := err != nil || !info.Mode().IsRegular()
	return records.Send(ctx, feed.Input{Name: name, Reader: io.TeeReader(file, progress), MayBlock: mayBlock})
}
