// Package feed sends files and pipes of any length to a topic, in constant memory.
//
// It only finds where each record starts and ends. The broker interprets the records, so the
// result is the same as if the whole input were posted at once. Only one batch is posted at a
// time, which keeps the records in order, and the next batch is read meanwhile. If a batch
// contains an invalid record, none of that batch is stored.
//
// With a source, it gives each record a sequence, so that the topic drops what an earlier run stored.
package feed

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"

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

// Options configure SendFiles. Every limit must be positive.
type Options struct {
	Topic  string
	Format Format
	// Charset is the encoding of text that has no byte order mark, or nil for UTF-8.
	Charset encoding.Encoding
	// Repartition ignores the partitions that whole records name, so that their keys decide.
	Repartition bool
	// Split makes a record of each element if the input is a single JSON array.
	Split bool
	// Source, unless it is empty, is the source of every record. The inputs are numbered as one.
	Source string
	// Warn is told if values lack the key field or the timestamp field, or if records may be dropped
	// before they have been compared with the source's marks. It must be set.
	Warn func(text string)
	// WholeLines leaves out whatever follows the last line break of each input.
	WholeLines bool
	// Values holds the options of each produce request, such as the record key and the partition.
	// Its Format field is ignored.
	Values client.ValuesOptions
	// A batch is sent before it would exceed BatchBytes or BatchRecords.
	BatchBytes, BatchRecords int
	// MaxValueBytes is the largest size that one value may have in the input.
	MaxValueBytes int
}

// Counts says what became of the records that brokers have acknowledged.
type Counts struct {
	Stored int `json:"count"`
	// AlreadyStored counts the records that an earlier run with the same source had stored.
	AlreadyStored int `json:"duplicates,omitzero"`
	// These count the records of both kinds whose value lacks the key field or the timestamp field.
	MissingKeyField       int `json:"missing_key_field,omitzero"`
	MissingTimestampField int `json:"missing_timestamp_field,omitzero"`
}

func (c Counts) String() string {
	if c.AlreadyStored > 0 {
		return fmt.Sprintf("%s stored, %d already stored", FormatRecordCount(c.Stored), c.AlreadyStored)
	}
	return FormatRecordCount(c.Stored) + " stored"
}

// input is a file or a pipe.
type input struct {
	name   string // identifies the input in error messages
	reader io.Reader
	// mayBlock is true if a read can block for a long time, as on a pipe. A batch is then sent
	// after a short wait even if it is not full.
	mayBlock bool
	last     bool // whether no other input follows
}

type postFunc func(context.Context, *batch) error

// feed sends inputs to one topic, one after another.
type feed struct {
	client *client.Client
	opts   Options
	counts Counts
	// sequencer and marks are nil unless there is a source.
	sequencer *sequencer
	marks     *markChecker

	warnedOfKeys, warnedOfTimestamps bool
}

func newFeed(c *client.Client, o Options) *feed {
	o.Values.Format = client.FormatNDJSON
	switch o.Format {
	case Lines:
		o.Values.Format = client.FormatLines
	case Binary:
		o.Values.Format = client.FormatBinary
	}
	return &feed{client: c, opts: o}
}

// readInput splits an input into batches, and calls post with each in turn.
func (f *feed) readInput(ctx context.Context, in input, post postFunc) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	batches := newBatcher(f.opts, func(b *batch) error {
		err := post(ctx, b)
		if err != nil {
			stop(err)
		} else if in.mayBlock { // A pipe may never end.
			f.warnOfMissingFields(false)
		}
		return err
	})
	emit := batches.add
	if f.sequencer != nil {
		emit = f.sequencer.emitTo(emit)
	}
	if f.opts.Repartition {
		emit = withoutPartition(emit)
	}
	err := splitIntoRecords(&flushOnLingerReader{ctx: ctx, input: in, batches: batches}, f.opts, emit)
	if err == nil {
		err = f.finishInput(in, batches)
	}
	if failed := batches.awaitPost(); failed != nil {
		return f.withInputNameAndCounts(in, batches.sent.withInputPosition(failed), batches.sent)
	}
	if err != nil {
		return f.withInputNameAndCounts(in, err, batches.open)
	}
	return nil
}

// finishInput posts an input's last batch. With a source, it checks that the whole input reaches the
// marks. It does so before the post, and again afterwards, when more marks may be known.
func (f *feed) finishInput(in input, batches *batcher) error {
	checkLength := func() error {
		if err := batches.awaitPost(); err != nil || f.marks == nil || !in.last {
			return err
		}
		return f.marks.checkLength(f.sequencer.count)
	}
	if err := checkLength(); err != nil {
		return err
	}
	if err := batches.postLastBatch(); err != nil {
		return err
	}
	return checkLength()
}

func (f *feed) produceBatch(ctx context.Context, b *batch) (err error) {
	var reply openapi.ProduceReply
	values := &f.opts.Values
	switch {
	case f.marks != nil:
		return f.produceBatchWithSource(ctx, b)
	case f.opts.Format == Records:
		reply, err = f.client.ProduceNDJSON(ctx, f.opts.Topic, b.body, values.ProduceOptions)
	default:
		reply, err = f.client.ProduceValues(ctx, f.opts.Topic, b.body, *values)
	}
	f.counts.Stored += reply.Count
	f.counts.MissingKeyField += reply.MissingKeyField
	f.counts.MissingTimestampField += reply.MissingTimestampField
	// The broker puts one request's keyless values in one partition, which keeps them in
	// order. Send the later batches to that same partition, so that the whole input stays in
	// order.
	keyless := f.opts.Format != Records && values.Key == nil && values.KeyField == ""
	if keyless && len(reply.Partitions) > 0 {
		values.Partition = &reply.Partitions[0].Partition
	}
	return err
}

// produceBatchWithSource also sends the records that are below the marks. Each partition has its
// own mark, and only the broker knows which partition a record goes to.
func (f *feed) produceBatchWithSource(ctx context.Context, b *batch) error {
	if err := f.marks.checkBatch(b); err != nil {
		return err
	}
	reply, err := f.client.ProduceNDJSON(ctx, f.opts.Topic, b.body, f.opts.Values.ProduceOptions)
	if err != nil {
		return err
	}
	f.counts.Stored += reply.Count
	if err := f.marks.checkReply(ctx, b, reply); err != nil {
		return err
	}
	f.counts.AlreadyStored += reply.Duplicates
	for _, at := range b.positions {
		if at.lacksKey {
			f.counts.MissingKeyField++
		}
		if at.lacksTimestamp {
			f.counts.MissingTimestampField++
		}
	}
	return nil
}

// withInputNameAndCounts returns cause with the input's name and a note on which records were
// stored. firstUnacked is the first batch that was not acknowledged.
func (f *feed) withInputNameAndCounts(in input, cause error, firstUnacked *batch) error {
	outcome := f.counts.String()
	switch {
	case len(firstUnacked.positions) == 0:
	case errors.Is(cause, client.ErrUncertain):
		outcome += fmt.Sprintf(", and perhaps some from %v to %v", firstUnacked.positions[0], firstUnacked.positions[len(firstUnacked.positions)-1])
	case f.counts.Stored > 0 && f.marks == nil:
		outcome += fmt.Sprintf(", and none from %v on", firstUnacked.positions[0])
	}
	return fmt.Errorf("%s: %w (%s)", in.name, cause, outcome)
}

// FormatRecordCount formats a number of records, as in "1 record" or "5 records".
func FormatRecordCount(records int) string {
	if records == 1 {
		return "1 record"
	}
	return fmt.Sprintf("%d records", records)
}
