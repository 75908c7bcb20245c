package feed

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/millrace-mq/millrace/openapi/client"
)

// place is where a record starts in its input. Both numbers count from 1.
type place struct {
	line    int
	element int // 0 outside an array that is being split
}

func (p place) String() string {
	if p.element > 0 {
		return fmt.Sprintf("line %d, element %d", p.line, p.element)
	}
	return fmt.Sprintf("line %d", p.line)
}

// batch is the body of one request. Its line n came from places[n-1].
type batch struct {
	body   []byte
	places []place
	opened time.Time // when the first record was added
}

var lineInMessage = regexp.MustCompile(`^(?:record \d+ on )?line (\d+)`)

// locate makes a broker's refusal name the input's line, not the batch's.
func (b *batch) locate(err error) error {
	refusal, ok := errors.AsType[*client.Error](err)
	if !ok {
		return err
	}
	if match := lineInMessage.FindStringSubmatch(refusal.Message); match != nil {
		if n, _ := strconv.Atoi(match[1]); n >= 1 && n <= len(b.places) {
			refusal.Message = b.places[n-1].String() + refusal.Message[len(match[0]):]
		}
	}
	return err
}

// batcher fills one batch while another is being posted.
type batcher struct {
	opts       Options
	post       func(*batch) error
	open, sent *batch
	result     chan error // of the post in flight; nil without one
	failure    error      // of sent; nothing is posted after it
	posts      int
}

func newBatcher(o Options, post func(*batch) error) *batcher {
	return &batcher{opts: o, post: post, open: &batch{}, sent: &batch{}}
}

// add copies one record, which has no line break inside unless it is binary.
func (b *batcher) add(record []byte, at place) error {
	if len(b.open.places) >= b.opts.BatchRecords || len(b.open.body)+len(record) >= b.opts.BatchBytes {
		if err := b.flush(); err != nil {
			return err
		}
	}
	open := b.open
	if len(open.places) == 0 {
		open.opened = time.Now()
		if b.opts.Format == Lines {
			// The broker would take a line's first bytes for the mark.
			open.body = append(open.body, "\uFEFF"...)
		}
	}
	open.body = append(open.body, record...)
	if b.opts.Format == JSON || b.opts.Format == Records {
		open.body = append(open.body, '\n')
	}
	open.places = append(open.places, at)
	return nil
}

// flush starts to post the open batch, if it holds anything.
func (b *batcher) flush() error {
	if len(b.open.places) == 0 {
		return nil
	}
	return b.start()
}

// finish is the last flush. An empty input is posted too, so that a wrong
// topic or option is reported for it.
func (b *batcher) finish() error {
	if b.posts == 0 {
		return b.start()
	}
	return b.flush()
}

func (b *batcher) start() error {
	if err := b.wait(); err != nil {
		return err
	}
	// The HTTP transport may read a body after the call has returned, so each
	// batch has a new one.
	sent, result := b.open, make(chan error, 1)
	b.open = &batch{body: make([]byte, 0, min(len(sent.body), b.opts.BatchBytes)), places: b.sent.places[:0]}
	b.sent, b.result = sent, result
	b.posts++
	go func() { result <- b.post(sent) }()
	return nil
}

// wait returns once nothing is in flight, with the error of a post that failed.
func (b *batcher) wait() error {
	if b.result != nil {
		b.failure, b.result = <-b.result, nil
	}
	return b.failure
}
