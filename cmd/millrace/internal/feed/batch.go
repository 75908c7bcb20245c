package feed

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/millrace-mq/millrace/internal/textenc"
	"github.com/millrace-mq/millrace/openapi/client"
)

// inputPosition is where a record starts in its input. Lines and elements count from 1.
type inputPosition struct {
	line     int
	element  int   // the index in an array that is split into records, or 0 if there is no such array
	sequence int64 // the record's sequence, if there is a source
	// With a source, these say whether the value lacks the key field or the timestamp field.
	lacksKey, lacksTimestamp bool
}

func (p inputPosition) String() string {
	if p.element > 0 {
		return fmt.Sprintf("line %d, element %d", p.line, p.element)
	}
	return fmt.Sprintf("line %d", p.line)
}

// batch is the body of one produce request. positions[n-1] is the input position of the body's
// line n.
type batch struct {
	body         []byte
	positions    []inputPosition
	firstAddedAt time.Time // when the first record was added
}

var lineInMessage = regexp.MustCompile(`^(?:record \d+ on )?line (\d+)`)

// withInputPosition rewrites a broker's error, which names a line of the batch, so that it
// names the corresponding position in the input.
func (b *batch) withInputPosition(err error) error {
	brokerErr, ok := errors.AsType[*client.Error](err)
	if !ok {
		return err
	}
	if match := lineInMessage.FindStringSubmatch(brokerErr.Message); match != nil {
		if n, _ := strconv.Atoi(match[1]); n >= 1 && n <= len(b.positions) {
			brokerErr.Message = b.positions[n-1].String() + brokerErr.Message[len(match[0]):]
		}
	}
	return err
}

// batcher collects records into one batch while the previous batch is being posted.
type batcher struct {
	opts       Options
	post       func(*batch) error
	open, sent *batch
	result     chan error // receives the result of the post in progress; nil if there is none
	failure    error      // the error of a failed post; once it is set, nothing more is posted
	posts      int
}

func newBatcher(o Options, post func(*batch) error) *batcher {
	if o.Source != "" { // the sequencer makes whole records of every format
		o.Format = Records
	}
	return &batcher{opts: o, post: post, open: &batch{}, sent: &batch{}}
}

// add copies a record into the open batch. If the batch is full, add posts it first. Except in
// the binary format, the record must be a single line.
func (b *batcher) add(record []byte, at inputPosition) error {
	if len(b.open.positions) >= b.opts.BatchRecords || len(b.open.body)+len(record) >= b.opts.BatchBytes {
		if err := b.startPostUnlessEmpty(); err != nil {
			return err
		}
	}
	open := b.open
	if len(open.positions) == 0 {
		open.firstAddedAt = time.Now()
		if b.opts.Format == Lines {
			// The mark says that this is UTF-8. Without it, the broker would look for the signature
			// of other data in whichever line happens to start the batch.
			open.body = append(open.body, textenc.ByteOrderMark...)
		}
	}
	open.body = append(open.body, record...)
	if b.opts.Format == JSON || b.opts.Format == Records {
		open.body = append(open.body, '\n')
	}
	open.positions = append(open.positions, at)
	return nil
}

// startPostUnlessEmpty starts posting the open batch, unless the batch is empty.
func (b *batcher) startPostUnlessEmpty() error {
	if len(b.open.positions) == 0 {
		return nil
	}
	return b.startPost()
}

// postLastBatch posts the last batch. If the input was empty it posts an empty batch, so that the
// broker still reports a wrong topic or option.
func (b *batcher) postLastBatch() error {
	if b.posts == 0 {
		return b.startPost()
	}
	return b.startPostUnlessEmpty()
}

func (b *batcher) startPost() error {
	if err := b.awaitPost(); err != nil {
		return err
	}
	// Each batch gets a new body buffer, because the HTTP transport may still read the old one
	// after the call has returned.
	sent, result := b.open, make(chan error, 1)
	b.open = &batch{body: make([]byte, 0, min(len(sent.body), b.opts.BatchBytes)), positions: b.sent.positions[:0]}
	b.sent, b.result = sent, result
	b.posts++
	go func() { result <- b.post(sent) }()
	return nil
}

// awaitPost waits for the post in progress, if there is one, and returns the error of any failed
// post.
func (b *batcher) awaitPost() error {
	if b.result != nil {
		b.failure, b.result = <-b.result, nil
	}
	return b.failure
}
