package fetch

import (
	"context"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/cursor"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/handlers/internal/reply"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

var typeOfFormat = map[string]string{"json": endpoint.TypeJSON, "ndjson": endpoint.TypeNDJSON, "sse": endpoint.TypeEvents}

// fetch is a request on one of the two routes that list records.
type fetch struct {
	topic     cluster.Topic
	partition int // unless reading.WholeTopic
	replyType string
	follow    bool
	wait      time.Duration
	reading   cluster.ReadOptions

	expression *string         // the filter's text, if there is one,
	filter     *cluster.Filter // and what compileFilter has made of it

	// Where to start: at the cursor if there is one, else at offsets for the
	// partitions that it lists, and at offset for the others.
	cursor  string
	offsets map[int64]int64
	offset  startOffset
}

// startOffset is an offset, cluster.Earliest, or a count back from the end.
type startOffset struct {
	n       int64
	fromEnd bool
}

var earliest = startOffset{n: cluster.Earliest}

// fetchOf reads the options that both routes take.
func (a *API) fetchOf(r *http.Request, q *query.Query) *fetch {
	limits := &a.Limits
	f := &fetch{offset: offsetOption(q), replyType: ReplyType(r, q)}
	if f.replyType == endpoint.TypeEvents {
		q.String(endpoint.TokenParameter) // it has been checked, if tokens are on
	}
	maxRecords, maxBytes := int64(math.MaxInt64), int64(math.MaxInt64)
	records, bytes := maxRecords, maxBytes
	if !f.isStream() {
		maxRecords, maxBytes = int64(limits.FetchRecords), limits.FetchBytes
		records, bytes = min(endpoint.DefaultFetchRecords, maxRecords), min(endpoint.DefaultFetchBytes, maxBytes)
	}
	f.reading = cluster.ReadOptions{
		MaxRecords: int(q.Int("limit", records, 1, maxRecords)),
		MaxBytes:   int(q.Int("max_bytes", bytes, 1, maxBytes)),
		Window:     store.Window{Since: q.Time("since", store.AllTime.Since), Until: q.Time("until", store.AllTime.Until)},
		Hold:       endpoint.LeaderWait,
	}
	if window := f.reading.Window; window.Since > window.Until {
		q.Failf("since (%d) is later than until (%d)", window.Since, window.Until)
	}
	if text, given := q.Lookup("filter"); given {
		f.expression = new(text)
	}
	f.wait = q.Duration("wait", 0, 0, limits.Wait)
	switch f.follow = q.Bool("follow", f.replyType == endpoint.TypeEvents); {
	case f.follow && !f.isStream():
		q.Failf("follow needs a stream; add format=ndjson or format=sse, or use wait")
	case !f.follow && f.replyType == endpoint.TypeEvents:
		q.Failf("an event stream always follows the log; use format=ndjson to stop at the end")
	}
	return f
}

func (f *fetch) compileFilter() (err error) {
	if f.expression != nil {
		f.filter, err = cluster.CompileFilter(*f.expression)
		f.reading.Filter = f.filter
	}
	return err
}

// filterErrors returns nil for a fetch without a filter.
func (f *fetch) filterErrors() *int {
	if f.filter == nil {
		return nil
	}
	return new(f.filter.Errors())
}

func ReplyType(r *http.Request, q *query.Query) string {
	if format := q.OneOf("format", "json", "ndjson", "sse"); format != "" {
		return typeOfFormat[format]
	}
	return reply.Preferred(r.Header["Accept"], endpoint.TypeJSON, endpoint.TypeNDJSON, endpoint.TypeEvents)
}

func (f *fetch) isStream() bool {
	return f.replyType == endpoint.TypeNDJSON || f.replyType == endpoint.TypeEvents
}

func offsetOption(q *query.Query) startOffset {
	switch text, given := q.Lookup("offset"); {
	case !given || text == "earliest":
		return earliest
	case text == "latest":
		return startOffset{fromEnd: true}
	default:
		digits, fromEnd := strings.CutPrefix(text, "-")
		n, err := strconv.ParseUint(digits, 10, 63)
		if err != nil {
			q.Failf("offset must be a number, earliest, latest, or -N for the last N, not %.40q", text)
		}
		return startOffset{int64(n), fromEnd}
	}
}

// readTopicOptions reads the options that only the route for a whole topic takes.
func (f *fetch) readTopicOptions(q *query.Query) {
	f.reading.WholeTopic = true
	f.cursor, f.offsets = q.String("cursor"), offsetsOption(q)
	if !f.offset.fromEnd && f.offset != earliest {
		q.Failf("an offset belongs to one partition; here use earliest, latest or -N, or offsets=0:%d", f.offset.n)
	}
	if f.cursor != "" && (f.offsets != nil || f.offset != earliest) {
		q.Failf("cursor says where to go on, so leave out offset and offsets")
	}
}

func offsetsOption(q *query.Query) map[int64]int64 {
	text := q.String("offsets")
	if text == "" {
		return nil
	}
	offsets := map[int64]int64{}
	for pair := range strings.SplitSeq(text, ",") {
		left, right, _ := strings.Cut(pair, ":")
		partition, partitionErr := strconv.ParseUint(left, 10, 63)
		offset, offsetErr := strconv.ParseUint(right, 10, 63)
		if _, repeated := offsets[int64(partition)]; repeated || partitionErr != nil || offsetErr != nil {
			q.Failf("offsets must list each partition once, as in 0:41,2:9, and %.40q does not", pair)
			return nil
		}
		offsets[int64(partition)] = int64(offset)
	}
	return offsets
}

// openReader returns a reader at the place where the fetch starts.
func (a *API) openReader(ctx context.Context, f *fetch) (*cluster.Reader, error) {
	// A client that names its offsets is told if they are gone, and NDJSON has no way to tell of a skip.
	named := f.offsets != nil || !f.offset.fromEnd && f.offset != earliest
	f.reading.Strict = f.replyType == endpoint.TypeNDJSON || named && f.cursor == ""
	if f.cursor != "" {
		positions, err := f.resume()
		if err != nil {
			return nil, err
		}
		return a.Broker.NewReader(f.topic, positions, f.reading), nil
	}
	positions := []cluster.Position{{Partition: f.partition, Offset: f.offset.n}}
	for p := 1; f.reading.WholeTopic && p < f.topic.Partitions; p++ {
		positions = append(positions, cluster.Position{Partition: p, Offset: f.offset.n})
	}
	rd := a.Broker.NewReader(f.topic, positions, f.reading)
	if f.offset.fromEnd {
		if err := rd.SeekFromEnd(ctx, f.offset.n); err != nil {
			return nil, err
		}
	}
	for partition, offset := range f.offsets {
		if err := endpoint.CheckPartition(f.topic, partition); err != nil {
			return nil, err
		}
		rd.Positions()[partition].Offset = offset
	}
	return rd, nil
}

// resume returns the cursor's positions, and takes over its turn and those
// bounds of its window that the request does not set.
func (f *fetch) resume() ([]cluster.Position, error) {
	c, err := cursor.For(f.topic).Parse(f.cursor)
	if err != nil {
		return nil, err
	}
	if c.Positions[0].Partition != f.partition || !f.reading.WholeTopic && len(c.Positions) > 1 {
		return nil, apierr.New(apierr.InvalidRequest, "the cursor was given out by another route of topic %q", f.topic.Name)
	}
	f.reading.Turn = c.Turn
	if f.reading.Window.Since == store.AllTime.Since {
		f.reading.Window.Since = c.Window.Since
	}
	if f.reading.Window.Until == store.AllTime.Until {
		f.reading.Window.Until = c.Window.Until
	}
	return c.Positions, nil
}

// placeOf returns the cursor from which a later fetch carries on.
func (f *fetch) placeOf(rd *cluster.Reader) cursor.Cursor {
	return cursor.Cursor{Positions: rd.Positions(), Turn: rd.Turn(), Window: f.reading.Window}
}
