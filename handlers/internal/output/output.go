// Package output writes records into an HTTP reply as they are read. A reply of
// any length takes constant memory, which it reserves in the server's reply budget.
package output

import (
	"net/http"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/handlers/internal/reply"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/store"
	"github.com/millrace-mq/millrace/store/recordjson"
)

const (
	// FlushBytes is how much of a reply is buffered before it is sent, so that a reply of any
	// length takes constant memory.
	FlushBytes = 256 << 10
	// maxUnreservedBytes is how much memory a reply may use without reserving it in the
	// budget.
	maxUnreservedBytes = 64 << 10
)

var replyBuffers memory.Pool

// Format says what is written around the records of a reply.
type Format struct {
	ContentType string
	// Opening is written once, at the start of the reply.
	Opening string
	// Commas puts a comma between records.
	Commas bool
	// After is written after each record.
	After string
}

// These are the formats of a JSON document that starts with its records, of one record on each line, and
// of a reply that is a single record.
var (
	JSON      = Format{ContentType: endpoint.TypeJSON, Opening: `{"records":[`, Commas: true}
	NDJSON    = Format{ContentType: endpoint.TypeNDJSON, After: "\n"}
	OneRecord = Format{ContentType: endpoint.TypeJSON, After: "\n"}
)

// Writer is a cluster.Sink that renders records as JSON and sends them to a client. It holds a
// buffer only while it has something to send. It is not safe for concurrent use.
type Writer struct {
	Format
	// Label, if set, is called before each record to append a prefix for it.
	Label func(dst []byte) []byte
	// MoreFields, if set, is called with each record's index in the reply. It appends further
	// fields to the record's JSON object, each after a comma.
	MoreFields func(dst []byte, index int) []byte
	// Withheld keeps the whole reply in memory until Finish. The memory is reserved as the
	// reply grows, so Finish cannot fail because the budget is used up.
	Withheld bool

	env         *endpoint.Env
	request     *http.Request
	writer      reply.Writer
	reservation memory.Reservation
	topic       cluster.Topic
	// batches is the buffer that a cluster.Reader reads batches into. It is nil between reads.
	batches *memory.Buffer
	// buf holds the bytes that have not been sent yet. It is nil if there are none.
	buf      *memory.Buffer
	renderer recordjson.Renderer
	records  int
	// confirm is the function that was passed to HoldUntil, or nil.
	confirm func() error
	// err is the error of the first send that failed.
	err error

	// pendingRecords and pendingBytes count the records in buf. They are added to the topic's
	// traffic once they have been sent.
	pendingRecords, pendingBytes int
}

// New returns a Writer for a reply with records of topic t. Set live for a stream that may be
// idle for a long time. Nothing is sent yet. The caller must call Free or Discard when it is
// done.
func New(env *endpoint.Env, w http.ResponseWriter, r *http.Request, t cluster.Topic, f Format, live bool) *Writer {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	if live {
		header.Set("X-Accel-Buffering", "no") // Otherwise nginx would buffer the stream.
	}
	options := reply.Options{Status: http.StatusOK, ContentType: f.ContentType, Live: live, StallTimeout: endpoint.WriteStallTimeout}
	return &Writer{Format: f, topic: t, env: env, request: r, writer: reply.New(w, r, options), reservation: env.ReplyBudget.NewReservation()}
}

// Pending returns the buffer of bytes that have not been sent yet. The caller may append to
// it.
func (o *Writer) Pending() *[]byte {
	if o.buf == nil {
		o.buf = replyBuffers.Get()
		o.buf.B, o.Opening = append(o.buf.B, o.Opening...), ""
	}
	return &o.buf.B
}

// Put implements cluster.Sink. The size of a record is the length of its JSON plus one byte
// for a separator.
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
	if o.MoreFields != nil {
		dst = append(o.MoreFields(dst[:len(dst)-len("}")], o.records), '}')
	}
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
	case o.Withheld && len(dst) > maxUnreservedBytes:
		return size, o.reservation.GrowTo(o.request.Context(), len(dst)+o.readBufferBytes())
	case len(dst) >= FlushBytes:
		return size, o.Flush()
	}
	return size, nil
}

// PutRun renders many records in one loop. It leaves to Put each record that needs more than its JSON
// and a separator, or after which the buffer must be sent.
func (o *Writer) PutRun(run cluster.RecordRun) (next int64, records, bytes int) {
	if o.Label != nil || o.MoreFields != nil || o.Withheld {
		return 0, 0, 0
	}
	var dst []byte
	for r := range store.Records(run.Batches) {
		if r.Offset < run.From {
			continue
		}
		if r.Offset >= run.To || records == run.MaxRecords || len(dst)+len(r.Value) >= FlushBytes {
			break
		}
		if records == 0 { // A reply that gets no record must not hold a buffer while it waits.
			dst = *o.Pending()
		}
		more := dst
		if o.Commas && o.records+records > 0 {
			more = append(more, ',')
		}
		start := len(more)
		more = o.renderer.Append(more, run.Partition, r)
		size := len(more) - start + 1
		if o.After != "" {
			more = append(more, o.After...)
		}
		if bytes+size > run.RoomBytes || len(more) >= FlushBytes {
			break
		}
		dst, next, records, bytes = more, r.Offset+1, records+1, bytes+size
	}
	if records > 0 {
		*o.Pending() = dst
	}
	o.records, o.pendingRecords, o.pendingBytes = o.records+records, o.pendingRecords+records, o.pendingBytes+bytes
	return next, records, bytes
}

// Discard drops the buffered records and starts the JSON reply again. It is only useful before
// anything has been sent.
func (o *Writer) Discard() {
	o.Free()
	o.records, o.Opening, o.confirm = 0, JSON.Opening, nil
}

// HoldUntil makes each send wait for confirm, and fail if that fails. It applies until Discard.
// The Writer also waits before it takes memory that other requests may need.
func (o *Writer) HoldUntil(confirm func() error) { o.confirm = confirm }

func (o *Writer) awaitConfirmation() error {
	if o.confirm == nil {
		return nil
	}
	return o.confirm()
}

// FinishDocument ends a reply in the JSON format. rest is the reply's document, whose first
// field must be an empty list named records. Its other fields are written after the records
// that were put.
func (o *Writer) FinishDocument(rest any) error {
	document, err := endpoint.AppendDocument(nil, rest)
	if err != nil {
		return err
	}
	pending := o.Pending()
	*pending = append(append(*pending, document[len(JSON.Opening):]...), '\n')
	return o.Finish()
}

// Flush sends the buffered bytes and leaves the reply open.
func (o *Writer) Flush() error { return o.send(o.writer.Send) }

// Finish sends the buffered bytes and ends the reply.
func (o *Writer) Finish() error { return o.send(o.writer.Finish) }

// send passes the buffered bytes to write. Their memory stays reserved for as long as the
// client takes to receive them.
func (o *Writer) send(write func([]byte) error) error {
	if err := o.awaitConfirmation(); err != nil {
		return err
	}
	pending := *o.Pending()
	defer o.freePending()
	if o.readBufferBytes() == 0 { // During a read, the reservation must stay because it also covers the read buffer.
		defer o.reservation.Release()
	}
	if held := len(pending) + o.readBufferBytes(); o.err == nil && !o.Withheld && held > maxUnreservedBytes {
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

// Free releases the Writer's buffer and its memory reservation.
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

// AbortIfStarted ends a reply that failed with err. If nothing has been sent, it returns err so
// that the client gets an error reply. Otherwise it aborts the reply and does not return. If err is
// nil, it only returns nil.
func (o *Writer) AbortIfStarted(err error) error {
	if err != nil && o.Started() {
		o.env.LogAndAbort(o.request, err)
	}
	return err
}

// Started reports whether the reply's status has been sent.
func (o *Writer) Started() bool { return o.writer.Started() }

// RecordCount returns the number of records that have been put into the reply.
func (o *Writer) RecordCount() int { return o.records }

// PartitionError returns the API's form of a partition that could not be read.
func PartitionError(f cluster.ReadFailure) openapi.PartitionError {
	return openapi.PartitionError{Partition: f.Partition, Code: f.Err.Code, Message: f.Err.Message}
}

// SkippedRange returns the API's form of a range of offsets that a read skipped.
func SkippedRange(s cluster.SkippedRange) openapi.SkippedRange { return openapi.SkippedRange(s) }
