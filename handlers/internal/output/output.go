// Package output writes records into an HTTP reply as they are read. A reply of
// any length takes constant memory, which is charged to the server's reply budget.
package output

import (
	"net/http"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/handlers/internal/render"
	"github.com/millrace-mq/millrace/handlers/internal/reply"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/store"
)

const (
	// FlushBytes is how much of a reply is gathered before it is sent on, so
	// that a reply of any length takes constant memory.
	FlushBytes = 256 << 10
	// unbudgetedBytes is what a reply may hold without being charged for it.
	unbudgetedBytes = 64 << 10
)

var replyBuffers memory.Pool

// Format is how a format sets records apart.
type Format struct {
	ContentType string
	Opening     string // before everything else
	Commas      bool   // between two records
	After       string // each record
}

var (
	JSON   = Format{ContentType: endpoint.TypeJSON, Opening: `{"records":[`, Commas: true}
	NDJSON = Format{ContentType: endpoint.TypeNDJSON, After: "\n"}
)

// Writer is the cluster.Sink that writes records to a client. It holds a buffer
// only while it has something to send.
type Writer struct {
	Format
	// label, if set, appends what is to precede each record.
	Label func(dst []byte) []byte
	// withheld keeps the whole reply in memory until finish. It is charged for
	// as it grows, so that finish is never refused.
	Withheld bool

	env         *endpoint.Env
	request     *http.Request
	writer      reply.Writer
	reservation memory.Reservation
	topic       cluster.Topic
	batches     *memory.Buffer // what a Reader reads into; nil between reads
	buf         *memory.Buffer
	renderer    render.Records
	records     int
	err         error // of the first send that failed

	pendingRecords, pendingBytes int // counted as traffic once they are sent
}

// New returns an output that has sent nothing, to be given back with free.
func New(env *endpoint.Env, w http.ResponseWriter, r *http.Request, t cluster.Topic, f Format, live bool) *Writer {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	if live {
		header.Set("X-Accel-Buffering", "no") // or nginx holds records back
	}
	options := reply.Options{Status: http.StatusOK, ContentType: f.ContentType, Live: live, Stall: endpoint.WriteStallTimeout}
	return &Writer{Format: f, topic: t, env: env, request: r, writer: reply.New(w, r, options), reservation: env.ReplyBudget.NewReservation()}
}

// pending returns the bytes that wait to be sent, to be appended to.
func (o *Writer) Pending() *[]byte {
	if o.buf == nil {
		o.buf = replyBuffers.Get()
		o.buf.B, o.Opening = append(o.buf.B, o.Opening...), ""
	}
	return &o.buf.B
}

// Put implements cluster.Sink. A record's size is that of its JSON and one separator.
func (o *Writer) Put(partition int, r *store.Record, roomBytes int) (int, error) {
	pending := o.Pending()
	dst := *pending
	if o.Commas && o.records > 0 {
		dst = append(dst, ',')
	}
	if o.Label != nil {
		dst = o.Label(dst)
	}
	start := len(dst)
	dst = o.renderer.Append(dst, partition, r)
	size := len(dst) - start + 1
	if size > roomBytes {
		return 0, nil
	}
	if o.After != "" {
		dst = append(dst, o.After...)
	}
	*pending = dst
	o.records++
	o.pendingRecords, o.pendingBytes = o.pendingRecords+1, o.pendingBytes+size
	switch {
	case o.Withheld && len(dst) > unbudgetedBytes:
		return size, o.reservation.GrowTo(o.request.Context(), len(dst)+o.batchBytes())
	case len(dst) >= FlushBytes:
		return size, o.Flush()
	}
	return size, nil
}

// Discard drops records of which none has been sent.
func (o *Writer) Discard() {
	o.Free()
	o.records, o.Opening = 0, JSON.Opening
}

// finishDocument ends a JSON reply with the other fields of a document that
// begins with its records.
func (o *Writer) FinishDocument(rest any) error {
	document, err := endpoint.AppendDocument(nil, rest)
	if err != nil {
		return err
	}
	pending := o.Pending()
	*pending = append(append(*pending, document[len(JSON.Opening):]...), '\n')
	return o.Finish()
}

// flush sends what is pending, with more to follow.
func (o *Writer) Flush() error { return o.send(o.writer.Send) }

// finish sends what is pending as the end of the reply.
func (o *Writer) Finish() error { return o.send(o.writer.Finish) }

// send charges the budget for as long as the client takes to read.
func (o *Writer) send(write func([]byte) error) error {
	pending := *o.Pending()
	defer o.freePending()
	if o.batchBytes() == 0 { // or else the reader is still using the reservation
		defer o.reservation.Release()
	}
	if held := len(pending) + o.batchBytes(); o.err == nil && !o.Withheld && held > unbudgetedBytes {
		o.err = o.reservation.GrowTo(o.request.Context(), held)
	}
	if o.err == nil && write(pending) != nil {
		o.err = endpoint.ErrClientGone
	}
	if o.err == nil && o.pendingRecords > 0 {
		o.env.Broker.CountSent(o.topic, o.pendingRecords, o.pendingBytes)
	}
	return o.err
}

func (o *Writer) Free() {
	o.freePending()
	o.reservation.Release()
}

func (o *Writer) freePending() {
	o.pendingRecords, o.pendingBytes = 0, 0
	if o.buf != nil {
		o.buf.Free()
		o.buf = nil
	}
}

// Fail ends a reply that cannot be completed: with the error if nothing has
// been sent, and else by aborting it.
func (o *Writer) Fail(err error) error {
	if err != nil && o.Started() {
		o.env.Abort(o.request, err)
	}
	return err
}

// Started reports whether the reply's status has been sent.
func (o *Writer) Started() bool { return o.writer.Started() }

// Records returns the number of records that have been put into the reply.
func (o *Writer) Records() int { return o.records }

func PartitionError(f cluster.ReadFailure) openapi.PartitionError {
	return openapi.PartitionError{Partition: f.Partition, Code: f.Err.Code, Message: f.Err.Message}
}

func SkippedRange(s cluster.SkippedRange) openapi.SkippedRange { return openapi.SkippedRange(s) }
