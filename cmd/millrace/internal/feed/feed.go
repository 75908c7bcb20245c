// Package feed sends files and pipes of any length to a topic, in constant memory.
//
// It only finds where each record starts and ends. The broker interprets the records, so the
// result is the same as if the whole input were posted at once. Only one batch is posted at a
// time, which keeps the records in order, and the next batch is read meanwhile. If a batch
// contains an invalid record, none of that batch is stored.
package feed

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// Format says how an input is split into records.
type Format string

// These are the ways in which an input can be split into records.
const (
	JSON    Format = "json"    // one record for each JSON value
	Lines   Format = "lines"   // one string for each line that is not empty
	Binary  Format = "binary"  // the whole input as one record, byte for byte
	Records Format = "records" // one record for each JSON object, which holds its value, key and other fields
)

// Options configure a Feed. Every limit must be positive.
type Options struct {
	Topic  string
	Format Format
	// Split makes a record of each element if the input is a single JSON array.
	Split bool
	// Values holds the options of each produce request, such as the record key and the partition.
	// Its Format field is ignored.
	Values client.ValuesOptions
	// A batch is sent before it would exceed BatchBytes or BatchRecords.
	BatchBytes, BatchRecords int
	// MaxValueBytes is the largest size that one value may have in the input.
	MaxValueBytes int
}

// Input is a file or a pipe.
type Input struct {
	// Name identifies the input in error messages.
	Name   string
	Reader io.Reader
	// MayBlock is true if a read can block for a long time, as on a pipe. A batch is then sent
	// after a short wait even if it is not full.
	MayBlock bool
}

// Feed sends inputs to one topic, one after another.
type Feed struct {
	client *client.Client
	opts   Options
	stored int
}

// New returns a Feed that has stored nothing yet.
func New(c *client.Client, o Options) *Feed {
	o.Values.Format = client.FormatNDJSON
	switch o.Format {
	case Lines:
		o.Values.Format = client.FormatLines
	case Binary:
		o.Values.Format = client.FormatBinary
	}
	return &Feed{client: c, opts: o}
}

// StoredRecords returns the number of records that brokers have acknowledged.
func (f *Feed) StoredRecords() int { return f.stored }

// Send stores the input's records. Its error names the input and the line that caused it, and
// says which records were stored.
func (f *Feed) Send(ctx context.Context, in Input) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	batches := newBatcher(f.opts, func(b *batch) error {
		err := f.produceBatch(ctx, b)
		if err != nil {
			stop(err)
		}
		return err
	})
	reader := &flushOnLingerReader{ctx: ctx, input: in, batches: batches}
	err := splitIntoRecords(reader, f.opts, batches.add)
	if err == nil {
		err = batches.postLastBatch()
	}
	if failed := batches.awaitPost(); failed != nil {
		return f.withInputNameAndStoredCount(in, batches.sent.withInputPosition(failed), batches.sent)
	}
	if err != nil {
		return f.withInputNameAndStoredCount(in, err, batches.open)
	}
	return nil
}

func (f *Feed) produceBatch(ctx context.Context, b *batch) (err error) {
	var reply openapi.ProduceReply
	values := &f.opts.Values
	if f.opts.Format == Records {
		reply, err = f.client.ProduceNDJSON(ctx, f.opts.Topic, b.body, values.ProduceOptions)
	} else {
		reply, err = f.client.ProduceValues(ctx, f.opts.Topic, b.body, *values)
	}
	f.stored += reply.Count
	// The broker puts one request's keyless values in one partition, which keeps them in
	// order. Send the later batches to that same partition, so that the whole input stays in
	// order.
	keyless := f.opts.Format != Records && values.Key == nil && values.KeyField == ""
	if keyless && len(reply.Partitions) > 0 {
		values.Partition = &reply.Partitions[0].Partition
	}
	return err
}

// withInputNameAndStoredCount returns cause with the input's name and a note on which records were
// stored. firstUnacked is the first batch that was not acknowledged.
func (f *Feed) withInputNameAndStoredCount(in Input, cause error, firstUnacked *batch) error {
	outcome := FormatRecordCount(f.stored) + " stored"
	switch {
	case len(firstUnacked.positions) == 0:
	case errors.Is(cause, client.ErrUncertain):
		outcome += fmt.Sprintf(", and perhaps some from %v to %v", firstUnacked.positions[0], firstUnacked.positions[len(firstUnacked.positions)-1])
	case f.stored > 0:
		outcome += fmt.Sprintf(", and none from %v on", firstUnacked.positions[0])
	}
	return fmt.Errorf("%s: %w (%s)", in.Name, cause, outcome)
}

// FormatRecordCount formats a number of records, as in "1 record" or "5 records".
func FormatRecordCount(records int) string {
	if records == 1 {
		return "1 record"
	}
	return fmt.Sprintf("%d records", records)
}
