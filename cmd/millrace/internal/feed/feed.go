// Package feed sends files and pipes of any length to a topic, in constant
// memory.
//
// It only finds where each record starts and ends. What a record means is left
// to the broker, so the result is that of posting the whole input at once. One
// batch is in flight while the next is read, which keeps the order, and a batch
// with a fault in it is not stored at all.
package feed

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// Format says how an input is cut into records.
type Format string

// The formats.
const (
	JSON    Format = "json"    // one record for each JSON value
	Lines   Format = "lines"   // one string for each line that is not empty
	Binary  Format = "binary"  // one record, byte for byte
	Records Format = "records" // JSON values that are whole records
)

// Options say what is sent where. Every limit must be positive.
type Options struct {
	Topic  string
	Format Format
	// Split takes an input that is a single JSON array as its elements.
	Split bool
	// Values holds the keys and partition. Its Format is not used.
	Values client.ValuesOptions
	// A batch is sent before it would pass BatchBytes or BatchRecords.
	BatchBytes, BatchRecords int
	// MaxValueBytes bounds one value, as it stands in the input.
	MaxValueBytes int
}

// Input is a file or a pipe.
type Input struct {
	// Name stands in errors.
	Name   string
	Reader io.Reader
	// MayStall says that a read can block for long, as on a pipe, so that a
	// batch must not wait to be full.
	MayStall bool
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

// Stored counts the records that brokers have acknowledged.
func (f *Feed) Stored() int { return f.stored }

// Send stores the input's records. An error names the input and the line at
// fault, and says how far the records were stored.
func (f *Feed) Send(ctx context.Context, in Input) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	batches := newBatcher(f.opts, func(b *batch) error {
		err := f.post(ctx, b)
		if err != nil {
			stop(err)
		}
		return err
	})
	reader := &patientReader{ctx: ctx, input: in, batches: batches}
	err := split(reader, f.opts, batches.add)
	if err == nil {
		err = batches.finish()
	}
	if failed := batches.wait(); failed != nil {
		return f.explain(in, batches.sent.locate(failed), batches.sent)
	}
	if err != nil {
		return f.explain(in, err, batches.open)
	}
	return nil
}

func (f *Feed) post(ctx context.Context, b *batch) (err error) {
	var reply openapi.ProduceReply
	values := &f.opts.Values
	if f.opts.Format == Records {
		reply, err = f.client.ProduceNDJSON(ctx, f.opts.Topic, b.body, values.ProduceOptions)
	} else {
		reply, err = f.client.ProduceValues(ctx, f.opts.Topic, b.body, *values)
	}
	f.stored += reply.Count
	// One request's keyless values share a partition, and so keep their order.
	// The later batches follow the first for the same result.
	keyless := f.opts.Format != Records && values.Key == nil && values.KeyField == ""
	if keyless && len(reply.Partitions) > 0 {
		values.Partition = &reply.Partitions[0].Partition
	}
	return err
}

// explain adds what became of the records, given the first batch that was not
// acknowledged.
func (f *Feed) explain(in Input, cause error, first *batch) error {
	outcome := Count(f.stored) + " stored"
	switch {
	case len(first.places) == 0:
	case errors.Is(cause, client.ErrUncertain):
		outcome += fmt.Sprintf(", and perhaps some from %v to %v", first.places[0], first.places[len(first.places)-1])
	case f.stored > 0:
		outcome += fmt.Sprintf(", and none from %v on", first.places[0])
	}
	return fmt.Errorf("%s: %w (%s)", in.Name, cause, outcome)
}

// Count words a number of records.
func Count(records int) string {
	if records == 1 {
		return "1 record"
	}
	return fmt.Sprintf("%d records", records)
}
