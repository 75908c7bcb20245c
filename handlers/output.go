package handlers

import (
	"errors"
	"net/http"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/handlers/internal/render"
	"github.com/millrace-mq/millrace/handlers/internal/reply"
	"github.com/millrace-mq/millrace/store"
)

const (
	// spillBytes is how much of a reply is gathered before it is sent on, so
	// that a reply of any length takes constant memory.
	spillBytes = 256 << 10
	// unbudgetedBytes is what a reply may hold without being charged for it.
	unbudgetedBytes = 64 << 10
)

var (
	replyBuffers  memory.Pool
	errClientGone = errors.New("the client stopped reading")
)

// framing is how a format sets records apart.
type framing struct {
	contentType string
	opening     string // before everything else
	commas      bool   // between two records
	after       string // each record
}

var (
	jsonFraming   = framing{contentType: typeJSON, opening: `{"records":[`, commas: true}
	ndjsonFraming = framing{contentType: typeNDJSON, after: "\n"}
)

// output is the cluster.Sink that writes records to a client. It holds a buffer
// only while it has something to send.
type output struct {
	framing
	// label, if set, appends what is to precede each record.
	label func(dst []byte) []byte
	// withheld keeps the whole reply in memory until finish. It is charged for
	// as it grows, so that finish is never refused.
	withheld bool

	broker   *cluster.Broker
	request  *http.Request
	writer   reply.Writer
	lease    memory.Lease
	topic    cluster.Topic
	batches  *memory.Buffer // what a Reader reads into; nil between reads
	buf      *memory.Buffer
	renderer render.Records
	records  int
	err      error // of the first send that failed

	pendingRecords, pendingBytes int // counted as traffic once they are sent
}

// newOutput returns an output that has sent nothing, to be given back with free.
func (s *Server) newOutput(w http.ResponseWriter, r *http.Request, t cluster.Topic, f framing, live bool) *output {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	if live {
		header.Set("X-Accel-Buffering", "no") // or nginx holds records back
	}
	options := reply.Options{Status: http.StatusOK, ContentType: f.contentType, Live: live, Stall: readerStall}
	return &output{framing: f, topic: t, broker: s.broker, request: r, writer: reply.New(w, r, options), lease: s.replyBudget.Lease()}
}

// pending returns the bytes that wait to be sent, to be appended to.
func (o *output) pending() *[]byte {
	if o.buf == nil {
		o.buf = replyBuffers.Get()
		o.buf.B, o.opening = append(o.buf.B, o.opening...), ""
	}
	return &o.buf.B
}

// Put implements cluster.Sink. A record's size is that of its JSON and one separator.
func (o *output) Put(partition int, r *store.Record, roomBytes int) (int, error) {
	pending := o.pending()
	dst := *pending
	if o.commas && o.records > 0 {
		dst = append(dst, ',')
	}
	if o.label != nil {
		dst = o.label(dst)
	}
	start := len(dst)
	dst = o.renderer.Append(dst, partition, r)
	size := len(dst) - start + 1
	if size > roomBytes {
		return 0, nil
	}
	if o.after != "" {
		dst = append(dst, o.after...)
	}
	*pending = dst
	o.records++
	o.pendingRecords, o.pendingBytes = o.pendingRecords+1, o.pendingBytes+size
	switch {
	case o.withheld && len(dst) > unbudgetedBytes:
		return size, o.lease.Hold(o.request.Context(), len(dst)+o.batchBytes())
	case len(dst) >= spillBytes:
		return size, o.flush()
	}
	return size, nil
}

// Discard drops records of which none has been sent.
func (o *output) Discard() {
	o.free()
	o.records, o.opening = 0, jsonFraming.opening
}

// finishDocument ends a JSON reply with the other fields of a document that
// begins with its records.
func (o *output) finishDocument(rest any) error {
	document, err := appendDocument(nil, rest)
	if err != nil {
		return err
	}
	pending := o.pending()
	*pending = append(append(*pending, document[len(jsonFraming.opening):]...), '\n')
	return o.finish()
}

// flush sends what is pending, with more to follow.
func (o *output) flush() error { return o.send(o.writer.Send) }

// finish sends what is pending as the end of the reply.
func (o *output) finish() error { return o.send(o.writer.Finish) }

// send charges the budget for as long as the client takes to read.
func (o *output) send(write func([]byte) error) error {
	pending := *o.pending()
	defer o.freePending()
	if o.batchBytes() == 0 { // or else the reader is still using the lease
		defer o.lease.Release()
	}
	if held := len(pending) + o.batchBytes(); o.err == nil && !o.withheld && held > unbudgetedBytes {
		o.err = o.lease.Hold(o.request.Context(), held)
	}
	if o.err == nil && write(pending) != nil {
		o.err = errClientGone
	}
	if o.err == nil && o.pendingRecords > 0 {
		o.broker.CountSent(o.topic, o.pendingRecords, o.pendingBytes)
	}
	return o.err
}

func (o *output) free() {
	o.freePending()
	o.lease.Release()
}

func (o *output) freePending() {
	o.pendingRecords, o.pendingBytes = 0, 0
	if o.buf != nil {
		o.buf.Free()
		o.buf = nil
	}
}

// giveUp ends a reply that cannot be completed: with the error if nothing has
// been sent, and else by aborting it.
func (s *Server) giveUp(o *output, err error) error {
	if err != nil && o.writer.Started() {
		s.abort(o.request, err)
	}
	return err
}
