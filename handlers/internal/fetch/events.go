package fetch

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/cursor"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/output"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// retryField tells an EventSource to reconnect after a second.
	retryField = "retry: 1000\n"
	// partitionsPerEvent limits how many bytes of a stream are event ids. An id holds an
	// offset for every partition, so with up to 32 partitions every event has an id, with up
	// to 64 every second event has one, and so on.
	partitionsPerEvent = 32
	// progressInterval is the least time between two ids that are sent only to report that the
	// filter has passed over records.
	progressInterval = time.Second
)

// streamEvents sends records as server-sent events, and keeps waiting for new ones. The id of
// an event is a cursor from which the client can resume.
func (a *API) streamEvents(w http.ResponseWriter, r *http.Request, f *request) error {
	ctx, stop := a.UntilStopping(r.Context())
	defer stop()
	f.cursor = cmp.Or(r.Header.Get("Last-Event-ID"), f.cursor)
	rd, err := a.openReader(ctx, f)
	if err != nil {
		return EmptyStreamIfRetryable(w, r, err)
	}
	events := eventStream{request: f, reader: rd, ids: cursor.NewCodec(f.topic), idleInterval: a.idleInterval()}
	opening := string(events.appendID([]byte(retryField))) + "\n"
	events.out = output.New(a.Env, w, r, f.topic, output.Format{ContentType: endpoint.TypeEvents, Opening: opening, After: "\n\n"}, true)
	defer events.out.Free()
	events.out.Label = events.appendEventPrefix

	err = a.streamRecords(ctx, rd, events.out, events.appendEventsAfterRead)
	if err != nil && !events.out.Started() && !apierr.From(err).Code.Retryable() {
		return err
	}
	// The stream ends normally even after an error. The client reconnects, and gets an error
	// reply then if the cause is permanent.
	if err != nil {
		a.LogIfInternalError(r, err)
	}
	if err := events.out.Finish(); err != nil {
		return EmptyStreamIfRetryable(w, r, events.out.AbortIfStarted(err))
	}
	return nil
}

// EmptyStreamIfRetryable answers a retryable error with an empty event stream, because an EventSource
// reconnects after an empty stream but gives up after an error status. It returns any other
// error unchanged.
func EmptyStreamIfRetryable(w http.ResponseWriter, r *http.Request, err error) error {
	code := apierr.From(err).Code
	if !code.Retryable() {
		return err
	}
	w.Header().Set("Cache-Control", "no-store")
	endpoint.WriteBody(w, r, http.StatusOK, endpoint.TypeEvents, []byte(retryField+": "+string(code)+"\n\n"))
	return nil
}

// eventStream is the state of one reply of server-sent events.
type eventStream struct {
	request  *request
	reader   *cluster.Reader
	ids      *cursor.Codec
	out      *output.Writer
	lastSent time.Time
	// idleInterval is how long after lastSent a keep-alive comment is due.
	idleInterval time.Duration
	// progressUnsent is true if the filter has passed over records since appendEventsAfterRead last
	// sent an id.
	progressUnsent bool
}

// appendID appends an id field with a cursor for the reader's current positions.
func (e *eventStream) appendID(dst []byte) []byte {
	return append(e.ids.Append(append(dst, "id: "...), e.request.cursorOf(e.reader)), '\n')
}

// eventsPerID returns n if every nth record's event has an id.
func (e *eventStream) eventsPerID() int {
	return (len(e.reader.Positions()) + partitionsPerEvent - 1) / partitionsPerEvent
}

// appendEventPrefix appends the start of the next record's event, including an id if that
// event gets one.
func (e *eventStream) appendEventPrefix(dst []byte) []byte {
	if (e.out.RecordCount()+1)%e.eventsPerID() == 0 {
		dst = e.appendID(dst)
	}
	return append(dst, "data: "...)
}

// appendEventsAfterRead adds what follows the records of one read: an event for each range of skipped
// offsets and for each partition with missed deletes, an id if the client needs a new one, and a comment
// line to keep an idle connection open.
func (e *eventStream) appendEventsAfterRead(result cluster.ReadResult) (err error) {
	pending := e.out.Pending()
	for _, skipped := range result.Skipped {
		if *pending, err = endpoint.AppendDocument(append(*pending, "event: skipped\ndata: "...), output.SkippedRange(skipped)); err != nil {
			return err
		}
		*pending = append(*pending, "\n\n"...)
	}
	for _, partition := range result.MissedDeletes {
		*pending = fmt.Appendf(*pending, "event: missed_deletes\ndata: {\"partition\":%d}\n\n", partition)
	}
	e.progressUnsent = e.progressUnsent || result.Unmatched > 0
	if len(result.Skipped)+len(result.MissedDeletes) > 0 || result.Records > 0 && e.eventsPerID() > 1 || e.progressUnsent && time.Since(e.lastSent) >= progressInterval {
		*pending, e.progressUnsent = append(e.appendID(*pending), '\n'), false
	}
	if len(*pending) == 0 && time.Since(e.lastSent) >= e.idleInterval {
		*pending = append(*pending, ": idle\n\n"...)
	}
	if len(*pending) > 0 {
		e.lastSent = time.Now()
	}
	return nil
}
