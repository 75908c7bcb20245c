package fetch

import (
	"cmp"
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
	// partitionsPerEvent spaces ids out, since an id grows with the partitions:
	// there is one event from id to id for each so many of them.
	partitionsPerEvent = 32
	// siftInterval spaces the ids that tell how far a filter has got without a match.
	siftInterval = time.Second
)

// streamEvents follows the log as server-sent events, whose ids are cursors.
func (a *API) streamEvents(w http.ResponseWriter, r *http.Request, f *fetch) error {
	ctx, stop := a.UntilStopping(r.Context())
	defer stop()
	f.cursor = cmp.Or(r.Header.Get("Last-Event-ID"), f.cursor)
	f.reading.EndAtSkip = true // or a client could resume past a skip that it has not heard of
	rd, err := a.openReader(ctx, f)
	if err != nil {
		return RefuseEvents(w, r, err)
	}
	events := eventStream{fetch: f, reader: rd, ids: cursor.For(f.topic)}
	opening := string(events.appendID([]byte(retryField))) + "\n"
	events.out = output.New(a.Env, w, r, f.topic, output.Format{ContentType: endpoint.TypeEvents, Opening: opening, After: "\n\n"}, true)
	defer events.out.Free()
	events.out.Label = events.label

	err = pump(ctx, rd, events.out, events.afterRead)
	if err != nil && !events.out.Started() && !apierr.From(err).Code.Retryable() {
		return err
	}
	// The client reconnects whatever the cause, and is then told of one that lasts.
	if err != nil {
		a.LogFailure(r, err)
	}
	if err := events.out.Finish(); err != nil {
		return RefuseEvents(w, r, events.out.Fail(err))
	}
	return nil
}

// RefuseEvents answers a passing failure with an empty stream, since an
// EventSource gives up on any error status. It returns any other failure.
func RefuseEvents(w http.ResponseWriter, r *http.Request, err error) error {
	code := apierr.From(err).Code
	if !code.Retryable() {
		return err
	}
	w.Header().Set("Cache-Control", "no-store")
	endpoint.WriteBody(w, r, http.StatusOK, endpoint.TypeEvents, []byte(retryField+": "+string(code)+"\n\n"))
	return nil
}

type eventStream struct {
	fetch    *fetch
	reader   *cluster.Reader
	ids      *cursor.Codec
	out      *output.Writer
	lastSent time.Time
	idOwed   bool // the filter has left out records since the last id that afterRead sent
}

// appendID appends the field that lets a client resume where the reader is.
func (e *eventStream) appendID(dst []byte) []byte {
	return append(e.ids.Append(append(dst, "id: "...), e.fetch.placeOf(e.reader)), '\n')
}

// eventsPerID is 1 if every record's event has an id.
func (e *eventStream) eventsPerID() int {
	return (len(e.reader.Positions()) + partitionsPerEvent - 1) / partitionsPerEvent
}

// label opens the next record's event, with an id if one is due.
func (e *eventStream) label(dst []byte) []byte {
	if (e.out.Records()+1)%e.eventsPerID() == 0 {
		dst = e.appendID(dst)
	}
	return append(dst, "data: "...)
}

// afterRead tells of skips and of the place reached, or keeps an idle stream open.
func (e *eventStream) afterRead(result cluster.ReadResult) (err error) {
	pending := e.out.Pending()
	for _, skipped := range result.Skipped {
		if *pending, err = endpoint.AppendDocument(append(*pending, "event: skipped\ndata: "...), output.SkippedRange(skipped)); err != nil {
			return err
		}
		*pending = append(*pending, "\n\n"...)
	}
	e.idOwed = e.idOwed || result.Unmatched > 0
	if len(result.Skipped) > 0 || result.Records > 0 && e.eventsPerID() > 1 || e.idOwed && time.Since(e.lastSent) >= siftInterval {
		*pending, e.idOwed = append(e.appendID(*pending), '\n'), false
	}
	if len(*pending) == 0 && time.Since(e.lastSent) >= idleInterval {
		*pending = append(*pending, ": idle\n\n"...)
	}
	if len(*pending) > 0 {
		e.lastSent = time.Now()
	}
	return nil
}
